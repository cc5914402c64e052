"""Tensors to quantize. Each is a function of its kind, its type and a seed."""

import functools

import ml_dtypes
import numpy as np
from draws import Draws

ROWS, COLS = 128, 256
RUN = 32  # the longest block, so that blocks of 16 see the same patterns
RUNS = ROWS * COLS // RUN
TYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "fp16": np.float16}


def gaussian(draw):
    return draw.normal(ROWS, COLS) * draw.integers(1024, 2047) * draw.powers_of_two(-20, -5)


def heavy_tailed(draw):
    """Student's t with two degrees of freedom."""
    x, u, v = draw.normal(3, ROWS, COLS)
    return (x / np.sqrt((u * u + v * v) / 2)).clip(-1e4, 1e4)


def wide(draw):
    """Runs of very different sizes, so that E4M3 scales underflow, and zeros of both signs."""
    runs = draw.normal(RUNS, RUN) * draw.powers_of_two(-20, 10, RUNS, 1)
    return runs * draw.chance(95, RUNS, 1) * draw.chance(95, RUNS, RUN)


def binades(draw):
    """Runs over most of the range of E8M0 scales."""
    return draw.normal(RUNS, RUN) * draw.powers_of_two(-100, 120, RUNS, 1)


def zeros(draw):
    """Zeros of both signs that fill runs, rows and a 128x128 tile."""
    values = (draw.normal(RUNS, RUN) * draw.chance(75, RUNS, 1)).reshape(ROWS, COLS)
    values[3::8] *= 0
    values[:, 128:] *= 0
    return values


def ties(draw):
    """Short mantissas under a tensor scale of 1, which land on ties of elements and of scales."""
    limits = np.array([16, 24, 28, 30, 31])[draw.integers(0, 4, RUNS, 1)]
    runs = draw.integers(-32, 32, RUNS, RUN).clip(-limits, limits) / 4
    runs *= np.where(draw.chance(50, RUNS, 1), 1, draw.integers(16, 31, RUNS, 1) / 16)
    runs *= draw.powers_of_two(-10, 7, RUNS, 1)
    runs[0, 0] = 6 * 448
    return runs


def near_ties(draw):
    """The same, moved by up to two FP32 steps, where the order of operations decides."""
    values = ties(draw).astype(np.float32)
    steps = draw.integers(-2, 2, RUNS, RUN) * (values != 0)
    return (values.view(np.int32) + steps.astype(np.int32)).view(np.float32)


def tiny(draw):
    """Around FP32's smallest normal value, where E8M0 scales reach their lowest byte."""
    return draw.normal(ROWS, COLS) * draw.powers_of_two(-126, -110, ROWS, 1)


@functools.cache
def make(kind, dtype, seed):
    values = kind(Draws(f"{seed}/{kind.__name__}/{dtype}"))
    # Through FP32, since libraries differ on whether they round a double to 16 bits in one step.
    return values.reshape(ROWS, COLS).astype(np.float32).astype(TYPES[dtype])
