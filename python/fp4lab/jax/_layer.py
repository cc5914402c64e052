"""A linear layer's three products, on stacks of matrices: x [G, M, K] and w [G, N, K]."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import _core
from .._names import recipe_of
from .._passes import NUMBERS, layer_number
from ._calls import varying_alike
from ._observers import checksum, observed
from ._passes import Pass, multiply
from ._sites import Place, Site
from ._tracing import SPREAD

# A converted layer replaces these while it runs.
lax_dot_general, lax_ragged_dot, jnp_einsum = jax.lax.dot_general, jax.lax.ragged_dot, jnp.einsum


def _draws(site: Site, recipe: str, kinds: list[str], place: Place, *operands: Any) -> Any:
    """Each group's layer number and step, as four words. The first operand is w."""
    groups = len(operands[0])
    if not any(_core.pass_is_random(recipe_of(recipe), NUMBERS[kind]) for kind in kinds):
        return jnp.zeros((groups, 4), jnp.uint32)
    names = [
        [site.name_of(index, group) for group in range(site.experts or groups)]
        for index in range(len(site.names))
    ]
    table = np.array([[*map(layer_number, row)] for row in names], np.uint64)[..., None]
    numbers = jnp.asarray(table.view(np.uint32))[place.index]
    numbers = jax.lax.dynamic_slice_in_dim(numbers, place.first_group, groups)
    turn = place.turn
    if turn is None or (groups > 1 and not site.experts):
        # Nothing else tells these products apart.
        turn = jnp.uint32(0)
        for operand in operands:
            turn = turn * jnp.uint32(SPREAD) + jax.vmap(checksum)(operand)
    step = jnp.uint32(0) if place.step is None else place.step
    return jnp.column_stack([numbers, *(jnp.broadcast_to(each, groups) for each in (step, turn))])


def _pass(site: Site, recipe: str, kind: str, dtype: Any) -> Pass:
    return Pass(kind, recipe, site.seed, site.accumulate, jnp.dtype(dtype), site.over)


def _forward(site: Site, recipe: str, dtype: Any, x: Any, w: Any, place: Place, sizes: Any) -> Any:
    draws = _draws(site, recipe, ["fprop"], place, w, x)
    return multiply(_pass(site, recipe, "fprop", dtype), x, w, draws, sizes)


def _backward(site: Site, recipe: str, _dtype: Any, saved: Any, dy: Any) -> tuple[Any, ...]:
    x, w, place, sizes = saved
    draws = _draws(site, recipe, ["dgrad", "wgrad"], place, w, x, dy)
    dx = multiply(_pass(site, recipe, "dgrad", x.dtype), dy, w, draws, sizes)
    dw = multiply(_pass(site, recipe, "wgrad", w.dtype), dy, x, draws, sizes)
    return dx, dw, None, None


_emulated = jax.custom_vjp(_forward, nondiff_argnums=(0, 1, 2))
_emulated.defvjp(lambda *given: (_emulated(*given), given[3:]), _backward)


def linear(
    site: Site, dtype: Any, precision: Any, x: Any, w: Any, place: Place, sizes: Any = None
) -> Any:
    """y [G, M, N]. With `sizes`, x and y have one matrix, whose rows the groups share out."""

    def under(recipe: str | None, x: Any, w: Any) -> Any:
        if recipe is not None:
            y = _emulated(site, recipe, dtype, x, w, place, sizes)
        elif sizes is None:
            y = lax_dot_general(x, w, (((2,), (2,)), ((0,), (0,))), precision, dtype)
        else:
            y = lax_ragged_dot(x[0], w.mT, sizes, precision, dtype)[None]
        return observed(site, recipe, x, w, place, sizes, y)

    x, w, *_ = varying_alike(x, w, *jax.tree.leaves((place, sizes)))
    recipes = list(dict.fromkeys(site.recipes))
    if len(recipes) == 1:
        return under(recipes[0], x, w)
    choice = jnp.array([recipes.index(each) for each in site.recipes])[place.index]
    return jax.lax.switch(choice, [functools.partial(under, each) for each in recipes], x, w)
