"""The rows and columns of a layer that one step looks at."""

import functools
import math
from collections.abc import Callable
from typing import Any

from .._passes import AXES, SUMMED, shard_steps

_LEAST = 16
# 2^16 over the first powers of the root of t^4 = t + 1, whose multiples fill a cube evenly.
_STRIDES = (53685, 43977, 36025)

Cut = Callable[[Any, Any, int, int], Any]
"""Takes an array, a start, a length and an axis, as `jax.lax.dynamic_slice_in_dim` does."""


@functools.lru_cache(maxsize=1024)
def _widths(recipe: str, sizes: tuple[int, int, int]) -> list[int]:
    """Along M, N and K: the least that cuts no block."""
    units = dict.fromkeys("MNK", 1)  # 0 where only the whole axis will do
    for product, (left, right, _) in AXES.items():
        steps = (step for operand in shard_steps(product, recipe) for step in operand)
        for axis, step in zip(left + right, steps, strict=True):
            if axis != SUMMED[product]:
                units[axis] = math.lcm(units[axis], step)
    return [
        min(-(-_LEAST // unit) * unit, size) if unit else size
        for unit, size in zip(units.values(), sizes, strict=True)
    ]


def strips_of(recipe: str, x: Any, w: Any, dy: Any, count: Any, cut: Cut) -> list[Any]:
    """A strip of each of the six operands, and the tile of dy where the first two meet.

    `count` numbers the passes, and may be a traced uint32. All layers see the same tokens.
    """
    sizes = (x.shape[0], *w.shape)
    widths = _widths(recipe, sizes)
    m, n, k = (
        (((count * stride & 0xFFFF) * min(size // width, 0xFFFF) >> 16) * width, width)
        for stride, size, width in zip(_STRIDES, sizes, widths, strict=True)
    )
    rows_of_dy = cut(dy, *m, 0)
    return [
        *(cut(x, *m, 0), cut(w, *n, 0)),
        *(rows_of_dy, cut(w, *k, 1)),
        *(cut(dy, *n, 1), cut(x, *k, 1)),
        cut(rows_of_dy, *n, 1),
    ]
