"""Codes, scales and addends to multiply. They are drawn as bits, so no quantizer has a part."""

from typing import NamedTuple

import numpy as np
from draws import Draws

M, N, K = 128, 16, 320


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    largest: int  # the last finite code; any above it is infinity or NaN

    @property
    def sign(self):
        return 1 << (self.exponent_bits + self.mantissa_bits)


FORMATS = {
    "e2m1": Format(2, 1, 0x7),
    "e2m3": Format(2, 3, 0x1F),
    "e3m2": Format(3, 2, 0x1F),
    "e4m3": Format(4, 3, 0x7E),
    "e5m2": Format(5, 2, 0x7B),
    "e8m0": Format(8, 0, 0xFE),
    "fp16": Format(5, 10, 0x7BFF),
    "bf16": Format(8, 7, 0x7F7F),
    "f32": Format(8, 23, 0x7F7FFFFF),
}


class Operand(NamedTuple):
    scheme: str
    element: str
    scale: str | None = None
    block: int | None = None


class Kind(NamedTuple):
    """A row's exponents lie within `spread` of a centre, which is drawn from `low` to `high`."""

    low: int
    high: int
    spread: int
    zero_percent: int = 0
    cancels: bool = False
    non_finite: bool = False


KINDS = {
    "usual": Kind(0, 0, 2),
    "wide": Kind(-4, 4, 14),
    "sparse": Kind(-4, 4, 14, zero_percent=80),
    "cancelling": Kind(0, 0, 14, cancels=True),
    "underflowing": Kind(-76, -52, 3),
    "vanishing": Kind(-90, -76, 8),  # sums near 2^-149, where the floor on exponents shows
    "overflowing": Kind(44, 64, 3),
    "non_finite": Kind(0, 0, 2, zero_percent=10, non_finite=True),
}


def magnitudes(draw, kind, name, centres, count):
    """Rows of codes without a sign. Exponents that the format lacks go to its first or last."""
    form, shape = FORMATS[name], (len(centres), count)
    exponents = centres + draw.integers(-kind.spread, kind.spread, *shape)
    fields = exponents + 2 ** (form.exponent_bits - 1) - 1
    fields = fields.clip(0, form.largest >> form.mantissa_bits)
    mantissas = draw.integers(0, 2**form.mantissa_bits - 1, *shape)
    codes = np.minimum(fields << form.mantissa_bits | mantissas, form.largest)
    if kind.non_finite:  # in about one row of eight, so that most results stay finite
        special = np.minimum(form.largest + draw.integers(1, 2, *shape), form.sign - 1)
        codes = np.where(draw.integers(1, 8 * count, *shape) == 1, special, codes)
    return codes


def values(draw, kind, name, centres, count):
    codes = magnitudes(draw, kind, name, centres, count)
    codes *= ~draw.chance(kind.zero_percent, *codes.shape)
    return codes | FORMATS[name].sign * draw.integers(0, 1, *codes.shape)


def make_operand(draw, kind, operand, rows, sign_of_pairs):
    """One code for each element, and the scales' bytes or None."""
    centres = draw.integers(kind.low, kind.high, rows, 1)
    scales = None
    if operand.scale:
        scales = magnitudes(draw, kind, operand.scale, centres, K // operand.block).astype(np.uint8)
        centres = np.zeros_like(centres)
    codes = values(draw, kind, operand.element, centres, K)
    sign = FORMATS[operand.element].sign
    if kind.cancels:  # in three of four runs of 16, neighbouring products are opposite
        even = np.flatnonzero(np.arange(K) % 64 < 48)[::2]
        codes[:, even + 1] = codes[:, even] ^ sign * sign_of_pairs
    return codes.astype(np.uint8 if sign < 256 else np.uint16), scales


def make(kind_name, a, b, seed):
    """The codes and scales of a and of b, and c."""
    kind, draw = KINDS[kind_name], Draws(f"{seed}/{kind_name}/{a.scheme}/{b.scheme}")
    c = values(draw, kind, "f32", 2 * draw.integers(kind.low, kind.high, M, 1), N)
    c[::2] = 0
    return (
        *make_operand(draw, kind, a, M, sign_of_pairs=0),
        *make_operand(draw, kind, b, N, sign_of_pairs=1),
        c.astype(np.uint32).view(np.float32),
    )


def pack_nibbles(codes):
    """Two 4-bit codes to a byte, the even column in the low nibble."""
    return codes[..., 0::2] | codes[..., 1::2] << 4
