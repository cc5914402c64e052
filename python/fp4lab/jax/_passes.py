"""One product of a layer, for each of a stack of matrices, on the devices that hold them."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._passes import AXES, SUMMED, amax_counts, shard_steps
from ._calls import call, has_handlers, is_manual
from ._tracing import SPREAD

_Cuts: TypeAlias = Mapping[str, tuple[Any, ...]]
"""For each of M, N, K and the groups G, the mesh's axes that it is sharded over."""


@dataclass(frozen=True)
class Pass:
    kind: str
    recipe: str
    seed: int
    accumulate: str | None
    dtype: Any
    over: tuple[str, ...] = ()  # the axes of a shard_map that share one tensor scale


def _maxima(
    spec: Pass, arguments: list[Any], cuts: _Cuts, attributes: Mapping[str, Any]
) -> list[Any]:
    """Each operand's over all its shards, or none where the core can find them by itself."""
    left, right, draws, _ = arguments
    counts = amax_counts(spec.kind, left.shape[1:], right.shape[1:], spec.recipe)
    by_row = [count > 1 for count in amax_counts(spec.kind, (32, 32), (32, 32), spec.recipe)]
    shared = [
        cuts[SUMMED[spec.kind]] if rows else (*cuts[axes[0]], *cuts[axes[1]], *spec.over)
        for axes, rows in zip(AXES[spec.kind], by_row, strict=False)
    ]
    none = jnp.zeros((len(draws), 0), jnp.float32)
    if not any(count and names for count, names in zip(counts, shared, strict=True)):
        return [none, none]
    shapes = [jax.ShapeDtypeStruct((len(draws), count), jnp.float32) for count in counts]
    # As integers, because XLA flushes small floats to zero.
    return [
        jax.lax.pmax(found.view(jnp.int32), names).view(jnp.float32)
        if names and found.size
        else none
        for found, names in zip(
            call("maxima", arguments, shapes, **attributes), shared, strict=True
        )
    ]


def _on_device(
    spec: Pass, cuts: _Cuts, left: Any, right: Any, draws: Any, sizes: Any = None
) -> Any:
    cuts = dict.fromkeys("GMNK", ()) | dict(cuts)
    left_axes, right_axes, result_axes = AXES[spec.kind]
    both = left_axes + right_axes
    size = dict(zip(both, left.shape[1:] + right.shape[1:], strict=True))
    arguments = [left, right, draws, jnp.zeros(0, jnp.int32) if sizes is None else sizes]
    attributes: dict[str, Any] = {
        "pass": spec.kind,
        "recipe": spec.recipe,
        "seed": spec.seed,
        "accumulate": spec.accumulate or "",
    }
    places, wholes = jnp.zeros((2, 0), jnp.int32), [0] * 4
    if any(cuts[axis] for axis in both):
        firsts = [jax.lax.axis_index(cuts[a]) * size[a] if cuts[a] else 0 for a in both]
        places = jnp.array(firsts, jnp.int32).reshape(2, 2)
        wholes = [size[a] * math.prod(map(jax.lax.axis_size, cuts[a])) for a in both]
    is_whole = not cuts[SUMMED[spec.kind]]
    result = jax.ShapeDtypeStruct(
        (len(draws) if spec.kind == "wgrad" else len(left), *(size[a] for a in result_axes)),
        jnp.bfloat16 if is_whole and spec.dtype == jnp.bfloat16 else jnp.float32,
    )
    (product,) = call(
        "product",
        [*arguments, *_maxima(spec, arguments, cuts, attributes), places],
        [result],
        zeroed=sizes is not None and spec.kind != "wgrad",
        wholes=wholes,
        **attributes,
    )
    return (product if is_whole else jax.lax.psum(product, cuts[SUMMED[spec.kind]])).astype(
        spec.dtype
    )


def _mesh_axes(mesh: Any, sharding: Any) -> list[list[Any]]:
    """Those that cut each of a stack's axes, the coarsest first.

    JAX's own decoding fails where a reshape has spread one of them over two axes.
    """
    pieces = sharding.devices_indices_map((mesh.size,) * 3)
    starts = np.array([[part.start or 0 for part in pieces[each]] for each in mesh.devices.flat])
    found = []
    for column in starts.T:
        grid = column.reshape(mesh.devices.shape)
        spans = {name: np.ptp(grid, at).max() for at, name in enumerate(mesh.axis_names)}
        found.append(sorted(filter(spans.get, spans), key=lambda name: -spans[name]))
    return found


def _choose_cuts(spec: Pass, mesh: Any, arrays: list[Any]) -> _Cuts:
    """Keeps what it can of the arrays' shardings: a mesh axis cuts one axis, and never a block.

    Groups and tokens come first, and then the weights, so that FSDP gathers the weights.
    """
    steps = {"G": 1, "M": 1, "N": 1, "K": 1}
    for axes, pair in zip(AXES[spec.kind], shard_steps(spec.kind, spec.recipe), strict=False):
        steps |= {axis: math.lcm(steps[axis], step) for axis, step in zip(axes, pair, strict=True)}
    offers = [
        ((axis != "G", axis != "M", axes != "NK"), axis, size, names)
        for axes, array in zip(AXES[spec.kind], arrays, strict=True)
        for axis, size, names in zip(
            "G" + axes, array.shape, _mesh_axes(mesh, array.sharding), strict=True
        )
    ]
    cuts: dict[str, tuple[Any, ...]] = dict.fromkeys("GMNK", ())
    for _, axis, size, names in sorted(offers, key=lambda offer: offer[0]):
        if cuts[axis] or not steps[axis]:
            continue
        for name in names:
            pieces = math.prod(mesh.shape[each] for each in (*cuts[axis], name))
            is_free = not any(name in taken for taken in cuts.values())
            if is_free and size % (pieces * steps[axis]) == 0:
                cuts[axis] += (name,)
    return cuts


def _partition(spec: Pass, mesh: Any, arguments: Any, result: Any) -> tuple[Any, ...]:
    if mesh.empty:
        size = result.sharding.num_devices
        mesh = Mesh(list(result.sharding.devices_indices_map((size,) * 3)), "devices")
    cuts = _choose_cuts(spec, mesh, [*arguments[:2], result])

    def sharding(axes: str) -> Any:
        return NamedSharding(mesh, PartitionSpec(*(cuts[axis] or None for axis in "G" + axes)))

    def on_device(*arrays: Any) -> Any:
        # This is traced while XLA compiles, under the caller's mesh, whose axes may be explicit.
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return _on_device(spec, cuts, *arrays)

    left, right, product = map(sharding, AXES[spec.kind])
    return mesh, on_device, product, (left, right, sharding(""))


def _rule(spec: Pass, *_: Any) -> tuple[str, dict[str, Any]]:
    left, right, result = (" ".join("G" + axes) for axes in AXES[spec.kind])
    return f"{left}, {right}, G d -> {result}", {"need_replication_factors": ("d",)}


_sharded = custom_partitioning(
    lambda spec, left, right, draws: _on_device(spec, {}, left, right, draws), static_argnums=(0,)
)
_sharded.def_partition(_partition, sharding_rule=_rule, decode_shardings=False)


@functools.partial(jax.jit, static_argnums=0)
def multiply(spec: Pass, left: Any, right: Any, draws: Any, sizes: Any) -> Any:
    """`draws` has four words for each group: its layer's number, and its step.

    With `sizes`, the groups share out the rows of one matrix of tokens.
    """
    if sizes is not None or is_manual() or not has_handlers():
        return _on_device(spec, {}, left, right, draws, sizes)
    product = jax.custom_batching.custom_vmap(lambda *arrays: _sharded(spec, *arrays))

    def as_more_groups(count: int, are_mapped: list[bool], *arrays: Any) -> tuple[Any, bool]:
        stacks = [
            jax.lax.collapse(each if is_mapped else jax.lax.broadcast(each, (count,)), 0, 2)
            for each, is_mapped in zip(arrays, are_mapped, strict=True)
        ]
        if not are_mapped[2]:
            # A function under jit may have been traced before, outside this vmap.
            indices = jnp.arange(count, dtype=jnp.uint32).repeat(len(draws))
            stacks[2] = stacks[2].at[:, 0].add(indices * jnp.uint32(SPREAD))
        result = multiply(spec, *stacks, None)
        return result.reshape(count, len(draws), *result.shape[1:]), True

    product.def_vmap(as_more_groups)
    return product(left, right, draws)
