"""Random numbers whose bits depend on the seed alone.

NumPy and PyTorch may change their streams, and their logarithms differ between processors. These
come from SHAKE-256, through integers and operations that IEEE 754 rounds correctly.
"""

import hashlib
import itertools
import math

import numpy as np


class Draws:
    def __init__(self, seed):
        self._keys = (f"{seed}/{number}".encode() for number in itertools.count())

    def integers(self, low, high, *shape):
        """From `low` to `high`, both included."""
        data = hashlib.shake_256(next(self._keys)).digest(4 * math.prod(shape))
        return np.frombuffer(data, "<u4").astype(np.int64).reshape(shape) % (high - low + 1) + low

    def chance(self, percent, *shape):
        return self.integers(0, 99, *shape) < percent

    def powers_of_two(self, low, high, *shape):
        return np.ldexp(1.0, self.integers(low, high, *shape).astype(np.int32))

    def normal(self, *shape):
        """Nearly normal: the sum of twelve uniform values."""
        return self.integers(-(2**29), 2**29 - 1, 12, *shape).sum(0) / 2**30
