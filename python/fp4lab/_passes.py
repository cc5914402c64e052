"""One product of a linear layer, on the arrays of any library and device.

`kind` is 'fprop' of x and w, 'dgrad' of dy and w, or 'wgrad' of dy and x, each as the layer holds
it. Results are in the library of the first operand, and on its device.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _core
from ._arrays import ArrayLike, memory_of
from ._core import layer_number
from ._names import recipe_of
from ._places import Place

__all__ = [
    "AXES",
    "NUMBERS",
    "OPERANDS",
    "SUMMED",
    "Shard",
    "amax_counts",
    "gemm_settings",
    "layer_number",
    "maxima",
    "product",
    "shard_steps",
]

# The axes of each product's left and right operands and of its result, and the one summed over.
AXES = {"fprop": ("MK", "NK", "MN"), "dgrad": ("MN", "NK", "MK"), "wgrad": ("MN", "MK", "NK")}
SUMMED = {"fprop": "K", "dgrad": "N", "wgrad": "M"}
OPERANDS = {"fprop": ("x", "w"), "dgrad": ("dy", "w"), "wgrad": ("dy", "x")}
NUMBERS = {kind: number for number, kind in enumerate(OPERANDS)}


@dataclass(frozen=True)
class Shard:
    """An operand's place in the whole tensor, and the largest of the `maxima` of all the shards."""

    first_row: int = 0
    first_col: int = 0
    whole_rows: int = 0
    whole_cols: int = 0
    amax: ArrayLike | None = None


_WHOLE = Shard()


@functools.lru_cache(maxsize=64)
def gemm_settings(accumulate: str | None, bf16: bool) -> _core.GemmSettings:
    return _core.GemmSettings(accumulate, 1, 0, bf16)


def _counter(place: Place, value: int | ArrayLike, what: str) -> tuple[int, object | None]:
    """What the host knows of it, and what it leaves on the GPU."""
    if isinstance(value, int):
        return value % (1 << 64), None
    if place.holds(value):
        return 0, place.lend(value)
    array, name = memory_of(value)
    if name not in ("int32", "uint32", "int64", "uint64"):
        raise TypeError(f"{what} is not an integer of 32 or 64 bits")
    if array.nbytes not in (4, 8):
        raise ValueError(f"a step or a layer's number has 4 or 8 bytes, not {array.nbytes}")
    return int.from_bytes(array.tobytes(), "little"), None


def _call(
    place: Place,
    kind: str,
    recipe: str,
    draw: tuple[int, int | ArrayLike, int | ArrayLike],
    settings: _core.GemmSettings,
) -> _core.PassCall:
    layer, layer_on_gpu = _counter(place, draw[1], "the layer's number")
    step, step_on_gpu = _counter(place, draw[2], "the step")
    known = draw[0] % (1 << 64), layer, step
    return _core.PassCall(
        NUMBERS[kind], recipe_of(recipe), *known, settings, layer_on_gpu, step_on_gpu
    )


def _operand(place: Place, values: _core.Floats, shard: Shard) -> _core.PassOperand:
    where = shard.first_row, shard.first_col, shard.whole_rows, shard.whole_cols
    return _core.PassOperand(values, where, None if shard.amax is None else place.lend(shard.amax))


def _result_shape(kind: str, left: Sequence[int], right: Sequence[int]) -> tuple[int, int]:
    rows = math.prod(left[-1:] if kind == "wgrad" else left[:-1])
    return rows, math.prod(right[:-1] if kind == "fprop" else right[-1:])


def product(
    kind: str,
    left: ArrayLike,
    right: ArrayLike,
    recipe: str,
    *,
    bias: ArrayLike | None = None,
    seed: int = 0,
    layer: int | ArrayLike = 0,
    step: int | ArrayLike = 0,
    accumulate: str | None = None,
    bf16: bool = False,
    shards: tuple[Shard, Shard] = (_WHOLE, _WHOLE),
    threads: int = 0,
    shape: Sequence[int] | None = None,
) -> Any:
    """A matrix of FP32 or BF16, or the same values in `shape`.

    `layer` and `step` are whole numbers modulo 2^64, or arrays of 4 or 8 bytes of integers.
    """
    place = Place(left)
    a, b = place.floats(left, OPERANDS[kind][0]), place.floats(right, OPERANDS[kind][1])
    call = _call(place, kind, recipe, (seed, layer, step), gemm_settings(accumulate, bf16))
    if shape is None:
        shape = _result_shape(kind, a.shape, b.shape)
    result = place.empty(shape, "bfloat16" if bf16 else "float32")
    operands = _operand(place, a, shards[0]), _operand(place, b, shards[1])
    addend = place.optional_floats(bias, "bias")
    place.run(_core.pass_into, call, *operands, addend, place.lend_result(result), threads)
    return place.give(result, bf16)


def maxima(
    kind: str,
    left: ArrayLike,
    right: ArrayLike,
    recipe: str,
    *,
    seed: int = 0,
    layer: int | ArrayLike = 0,
    step: int | ArrayLike = 0,
    threads: int = 0,
) -> tuple[Any, Any]:
    """For each operand, as many FP32 values as `amax_counts` says."""
    place = Place(left)
    a, b = place.floats(left, OPERANDS[kind][0]), place.floats(right, OPERANDS[kind][1])
    call = _call(place, kind, recipe, (seed, layer, step), gemm_settings(None, False))
    counts = amax_counts(kind, a.shape, b.shape, recipe)
    first, second = (place.empty([count], "float32") for count in counts)
    lent = place.lend_result(first), place.lend_result(second)
    place.run(_core.pass_amax_into, call, a, b, *lent, threads)
    return place.give(first), place.give(second)


def amax_counts(
    kind: str, left_shape: Sequence[int], right_shape: Sequence[int], recipe: str
) -> tuple[int, int]:
    """0 where no maximum is needed, 1, or under global=row one for each row of codes."""
    parsed, first = recipe_of(recipe), 2 * NUMBERS[kind]
    return _core.amax_count(parsed, first, left_shape), _core.amax_count(
        parsed, first + 1, right_shape
    )


def shard_steps(kind: str, recipe: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """Each operand can be cut at multiples of these rows and columns; 0 stands for nowhere."""
    parsed, first = recipe_of(recipe), 2 * NUMBERS[kind]
    left, right = _core.shard_steps(parsed, first), _core.shard_steps(parsed, first + 1)
    return (left[0], left[1]), (right[0], right[1])
