"""A `dot_general` for JAX and Flax that computes as Blackwell does, and a recorder."""

import contextlib
import functools
import inspect
import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from . import _core
from ._arrays import FLOAT_NAMES, Array, as_floats, checksum
from ._names import counter_of, recipe_of
from ._products import check_accumulation
from ._recording import Recording

__all__ = ["dot_general", "record"]

_Axes = tuple[Sequence[int], Sequence[int]]
# What JAX traces once and runs for many layers or devices.
_REPEATERS = ("scan", "fori_loop", "while_body", "pmap", "shard_map")
_EINSUM = ("jax._src.numpy.einsum", "_einsum")


class _Recorder:
    """Layers that share a name, as under `scan`, are told apart by their weights."""

    def __init__(self, recording: Recording, weights: bool) -> None:
        self._recording = recording
        self._weights = weights
        self._variants: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, x: Array, w: Array, dy: Array | None) -> None:
        variant = checksum(w)
        with self._lock:
            variants = self._variants.setdefault(name, [])
            if variant not in variants:
                variants.append(variant)
            layer = self._recording.layer(f"{name}.{variants.index(variant)}")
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
    is_unique: bool  # whether no other product can have this name and step
    accumulate: str | None

    def _stream_name(self, *operands: Array) -> str:
        return self.name if self.is_unique else f"{self.name}#{[*map(checksum, operands)]}"

    def _pass(self, name: str, step: Any, output: Any) -> _core.Pass:
        settings = _core.GemmSettings(self.accumulate, 1, 0, output == jnp.bfloat16)
        return _core.Pass(self.seed, name, int(np.asarray(step)), settings)

    def forward(self, dtype: Any, x: Any, w: Any, step: Any) -> Array:
        x, w = as_floats(x, "lhs"), as_floats(w, "rhs")
        for recorder in _recorders:
            recorder.add(self.name or "dot_general", x, w, None)
        name = self._stream_name(x, w)
        return _as_type(
            _core.forward(x, w, None, recipe_of(self.recipe), self._pass(name, step, dtype), 0),
            dtype,
        )

    def backward(self, x: Any, w: Any, dy: Any, step: Any) -> tuple[Array, ...]:
        dtypes = (x.dtype, w.dtype)
        x, w, dy = as_floats(x, "lhs"), as_floats(w, "rhs"), as_floats(dy, "the gradient")
        for recorder in _recorders:
            recorder.add(self.name or "dot_general", x, w, dy)
        recipe, name = recipe_of(self.recipe), self._stream_name(x, w, dy)
        return tuple(
            _as_type(
                _core.backward(x, w, dy, of_weight, recipe, self._pass(name, step, dtype), 0),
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


def _is_repeated() -> bool:
    """Whether the call that is being traced stands for several, as in a loop or under `vmap`."""
    trace = jax.extend.core.find_top_trace(())
    while trace is not None:
        traced = getattr(getattr(trace, "frame", None), "debug_info", None)
        maps = type(trace).__name__ in ("BatchTrace", "ShardMapTrace")
        if maps or getattr(traced, "traced_for", None) in _REPEATERS:
            return True
        trace = getattr(trace, "parent_trace", None)
    return False


def _has_weights_left(lhs: Any, rhs: Any, dimension_numbers: tuple[_Axes, _Axes]) -> bool:
    """Activations are summed over their last axis, and their tokens lead the result."""
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    if (lhs.ndim == 1) != (rhs.ndim == 1):
        return bool(rhs.ndim == 1)
    lhs_ends, rhs_ends = lhs.ndim - 1 in lhs_summed, rhs.ndim - 1 in rhs_summed
    # Summed between other axes, an operand may be stacked weights or have its channels first.
    summed, batch = (lhs_summed, lhs_batch) if rhs_ends else (rhs_summed, rhs_batch)
    has_leading_axes = any(axis not in batch for axis in range(min(summed, default=0)))
    if lhs_ends != rhs_ends and not has_leading_axes:
        return bool(rhs_ends)
    # einsum passes its operands in either order, and transposes the result afterwards.
    frame = inspect.currentframe()
    while frame and (frame.f_globals["__name__"], frame.f_code.co_name) != _EINSUM:
        frame = frame.f_back
    if frame is None:
        return bool(rhs_ends and not lhs_ends)
    places = [frame.f_locals["names"].index(axis) for axis in frame.f_locals["result_names"]]
    first = next((place for place in places if place >= len(lhs_batch)), -1)
    return bool(first >= lhs.ndim - len(lhs_summed))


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
    weights: str | None = None,
    out_sharding: Any = None,
) -> Any:
    """`jax.lax.dot_general`, whose product and gradients follow the recipe. It runs on the host,
    and ignores `precision` and `out_sharding`.

    `weights` is 'lhs' or 'rhs'. By default the activations are the one operand that is summed over
    its last axis; else, in `einsum`, the one whose axis leads the result; and else `lhs`.

    `seed`, `name` and `step`, which may be traced, choose the random bits. Checksums of the
    operands join them unless `name` and `step` are both given and the call stands for a single
    product. Each index of a batch axis, or under `vmap`, is a product with its own tensor scales.
    """
    if weights not in (None, "lhs", "rhs"):
        raise ValueError(f"weights takes 'lhs' or 'rhs', not {weights!r}")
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
    # An error on the host would reach the caller only as XLA's, so a bad model is found here.
    check_accumulation(recipe, accumulate)
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    layer = _Layer(
        recipe_of(recipe).name,
        _flax_path() if name is None else name,
        counter_of(seed, "seed") ^ jax.process_index() << 32,
        bool(name) and step is not None and not lhs_batch and not _is_repeated(),
        accumulate,
    )
    swaps = weights == "lhs" if weights else _has_weights_left(lhs, rhs, dimension_numbers)
    matrices = _as_matrices(lhs, lhs_summed, lhs_batch), _as_matrices(rhs, rhs_summed, rhs_batch)
    x, w = matrices[::-1] if swaps else matrices
    product = functools.partial(_product, layer, dtype)
    number = jnp.asarray(0 if step is None else step).astype(jnp.uint32)
    y = jax.vmap(product, (0, 0, None))(x, w, number) if lhs_batch else product(x[0], w[0], number)
    return (y.mT if swaps else y).reshape(shape)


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
