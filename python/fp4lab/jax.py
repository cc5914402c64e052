"""A `dot_general` for JAX and Flax that computes as Blackwell does, and a recorder."""

import contextlib
import functools
import math
import os
import sys
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _core
from ._arrays import FLOAT_NAMES, Array, as_floats
from ._names import counter_of, recipe_of
from ._recording import Recording

__all__ = ["dot_general", "record"]

_Axes = tuple[Sequence[int], Sequence[int]]


def _checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


class _Recorder:
    """Layers that share a name, as under `scan`, are told apart by their weights."""

    def __init__(self, recording: Recording, weights: bool) -> None:
        self._recording = recording
        self._weights = weights
        self._variants: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, x: Array, w: Array, dy: Array | None) -> None:
        checksum = _checksum(w)
        with self._lock:
            variants = self._variants.setdefault(name, [])
            if checksum not in variants:
                variants.append(checksum)
            layer = self._recording.layer(f"{name}.{variants.index(checksum)}")
            if self._weights and layer.w is None:
                layer.w = w.copy()
            for run in layer.sample(len(x), dy is not None):
                run.x = x[run.rows].copy()
                run.dy = None if dy is None else dy[run.rows].copy()

    def save(self) -> None:
        self._recording.save(
            {f"{name}.0": name for name, variants in self._variants.items() if len(variants) == 1}
        )


_recorders: list[_Recorder] = []


@dataclass(frozen=True)
class _Layer:
    """What is fixed when a product is traced. Its methods run on the host."""

    recipe: str
    name: str
    seed: int
    has_step: bool
    accumulate: str | None

    def _pass(self, step: Any, drawn_from: tuple[Array, Array], output: Any) -> _core.Pass:
        number = (
            int(np.asarray(step))
            if self.has_step
            else _checksum(drawn_from[0]) << 32 | _checksum(drawn_from[1])
        )
        settings = _core.GemmSettings(self.accumulate, 1, 0, output == jnp.bfloat16)
        return _core.Pass(self.seed, self.name, number, settings)

    def forward(self, dtype: Any, x: Any, w: Any, step: Any) -> Array:
        x, w = as_floats(x, "lhs"), as_floats(w, "rhs")
        for recorder in _recorders:
            recorder.add(self.name or "dot_general", x, w, None)
        return _as_type(
            _core.forward(x, w, None, recipe_of(self.recipe), self._pass(step, (x, w), dtype), 0),
            dtype,
        )

    def backward(self, x: Any, w: Any, dy: Any, step: Any) -> tuple[Array, ...]:
        dtypes = (x.dtype, w.dtype)
        x, w, dy = as_floats(x, "lhs"), as_floats(w, "rhs"), as_floats(dy, "the gradient")
        for recorder in _recorders:
            recorder.add(self.name or "dot_general", x, w, dy)
        recipe = recipe_of(self.recipe)
        return tuple(
            _as_type(
                _core.backward(x, w, dy, of_weight, recipe, self._pass(step, (x, dy), dtype), 0),
                dtype,
            )
            for of_weight, dtype in zip((False, True), dtypes, strict=True)
        )


def _as_type(values: Array, dtype: Any) -> Array:
    return values.view(dtype) if values.dtype == np.uint16 else values.astype(dtype, copy=False)


def _forward(layer: _Layer, dtype: Any, x: Any, w: Any, step: Any) -> Any:
    shape = jax.ShapeDtypeStruct((x.shape[0], w.shape[0]), dtype)
    return jax.pure_callback(
        functools.partial(layer.forward, dtype), shape, x, w, step, vmap_method="sequential"
    )


def _forward_for_gradient(layer: _Layer, dtype: Any, x: Any, w: Any, step: Any) -> tuple[Any, Any]:
    return _product(layer, dtype, x, w, step), (x, w, step)


def _backward(layer: _Layer, _dtype: Any, saved: Any, dy: Any) -> tuple[Any, Any, None]:
    x, w, step = saved
    shapes = tuple(jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in (x, w))
    dx, dw = jax.pure_callback(layer.backward, shapes, x, w, dy, step, vmap_method="sequential")
    return dx, dw, None


_product = jax.custom_vjp(_forward, nondiff_argnums=(0, 1))
_product.defvjp(_forward_for_gradient, _backward)


def _as_matrices(operand: Any, summed: Sequence[int], batch: Sequence[int]) -> Any:
    """[batch, free, summed]."""
    free = [axis for axis in range(operand.ndim) if axis not in (*summed, *batch)]
    sizes = [math.prod(operand.shape[axis] for axis in axes) for axes in (batch, free, summed)]
    return jnp.transpose(operand, (*batch, *free, *summed)).reshape(sizes)


def _flax_path() -> str:
    """The path of the Flax Linen module that is being applied, or nothing."""
    context = getattr(sys.modules.get("flax.linen.module"), "_context", None)
    module = getattr(context, "module_stack", [None])[-1]
    return "" if module is None else ".".join(module.path)


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: tuple[_Axes, _Axes],
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    recipe: str = "te_nvfp4",
    name: str | None = None,
    seed: int = 0,
    step: Any = None,
    accumulate: str | None = None,
    out_sharding: Any = None,
) -> Any:
    """`jax.lax.dot_general` with `lhs` as the activations and `rhs` as the weights, whose product
    and gradients follow the recipe. It runs on the host, and ignores `precision` and
    `out_sharding`.

    `seed`, `name` and `step` choose the random bits. The name is by default the path of the Flax
    module. `step` may be a traced integer; without it a checksum of the operands stands in, so that
    each step has fresh bits with no state. Each index of a batch axis, or under `vmap`, is a
    product of its own, with its own tensor scales.
    """
    lhs, rhs = jnp.asarray(lhs), jnp.asarray(rhs)
    for what, operand in (("lhs", lhs), ("rhs", rhs)):
        if operand.dtype.name not in FLOAT_NAMES:
            raise TypeError(f"{what}: its type is {operand.dtype.name}, not F32, BF16, F16 or F64")
    dtype = jnp.dtype(preferred_element_type or jnp.result_type(lhs, rhs))
    # JAX checks the axes, and words what is wrong with them.
    shape = jax.eval_shape(
        lambda a, b: jax.lax.dot_general(a.astype(dtype), b.astype(dtype), dimension_numbers),
        lhs,
        rhs,
    ).shape
    layer = _Layer(
        recipe_of(recipe).name,
        _flax_path() if name is None else name,
        counter_of(seed, "seed"),
        step is not None,
        accumulate,
    )
    # An error on the host would reach the caller only as XLA's, so a bad model is found here.
    nothing = np.zeros((0, 0), np.float32)
    _core.forward(
        nothing, nothing, None, recipe_of(recipe), layer._pass(0, (nothing, nothing), dtype), 1
    )

    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    x, w = _as_matrices(lhs, lhs_summed, lhs_batch), _as_matrices(rhs, rhs_summed, rhs_batch)
    product = functools.partial(_product, layer, dtype)
    number = jnp.asarray(0 if step is None else step).astype(jnp.uint32)
    if not lhs_batch:
        return product(x[0], w[0], number).reshape(shape)
    return jax.vmap(product, in_axes=(0, 0, None))(x, w, number).reshape(shape)


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str],
    *,
    max_rows: int | None = 4096,
    weights: bool = True,
    seed: int = 0,
    force: bool = False,
) -> Iterator[None]:
    """Saves x, w and dy of every `dot_general` of this module that runs inside, compiled or not.

    The safetensors file is for `fp4lab analyze`, `layer` and `plan`, and appears only if the block
    ends without an error. Record one step: other weights under one name become NAME.0, NAME.1 and
    so on. `max_rows` caps each layer's rows, sampled in runs of 16. `force` replaces even a file
    that fp4lab did not write.
    """
    recorder = _Recorder(Recording(path, max_rows, seed, force), weights)
    # JAX returns before its work is done.
    jax.block_until_ready(jax.live_arrays())
    _recorders.append(recorder)
    try:
        yield
        jax.block_until_ready(jax.live_arrays())
    finally:
        _recorders.remove(recorder)
    recorder.save()
