"""How one of Q, K, P and V is quantized, so that no token's scale depends on a later token."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ... import _core
from ..._analysis import analyze
from ..._names import scheme_of, with_keys
from ..._quantized import quantize


def keys_of(scheme: str) -> dict[str, str]:
    """Those that the canonical spelling shows, and a preset's own `rht` and `eden`, if on."""
    parsed = scheme_of(scheme)
    _, _, shown = parsed.name.partition(":")
    keys = dict(pair.split("=") for pair in shown.split(",") if pair)
    keys |= {key: text for key, text in _core.keys_of(parsed).items() if key in ("rht", "eden")}
    return {key: text for key, text in keys.items() if (key, text) != ("rht", "off")}


@dataclass(frozen=True)
class Extents:
    """Which values of a matrix share a scale or a transform under a scheme."""

    rows: int
    columns: int
    """Of a block, or 1 where `block` is among `whole`."""
    rht: int
    whole: tuple[tuple[str, str], ...]
    """The keys, `block` or `global`, whose scale is measured on a whole 'row' or 'tensor'."""


@functools.lru_cache(maxsize=256)
def extents_of(scheme: str) -> Extents:
    # The canonical spelling leaves out what the preset has, which a quantized sample shows.
    keys, sample = keys_of(scheme), quantize(np.ones((1, 256), np.float32), scheme)
    blocks = math.prod(sample.scales.shape[:2])
    block = keys.get("block") or {0: "1", 1: "tensor"}.get(blocks) or str(256 // blocks)
    second = "none" if sample.tensor_scale is None else keys.get("global", "tensor")
    whole = tuple(
        (key, extent)
        for key, extent in (("block", block), ("global", second))
        if extent == "row" or (extent == "tensor" and "amax" not in keys)
    )
    rows, _, columns = ("1" if block in ("row", "tensor") else block).rpartition("x")
    return Extents(int(rows or 1), int(columns), int(keys.get("rht", 1)), whole)


@functools.lru_cache(maxsize=4096)
def scaled_by(scheme: str, amax: float | None) -> str:
    """The scheme with its row and tensor scales taken from `amax`, or without one from each row."""
    whole = dict(extents_of(scheme).whole)
    if amax is None or not whole:
        return with_keys(scheme, dict.fromkeys(whole, "row"))
    if "block" in whole:
        _core.require_plain(scheme_of(scheme), "a calibrated block scale")
    return with_keys(scheme, dict.fromkeys(whole, "tensor") | {"amax": repr(amax or 1.0)})


@dataclass(frozen=True)
class Operand:
    """Q, K or V, whose values come as [heads, tokens, channels]."""

    tensor: str
    """'q', 'k', 'v', or 'unrotated_k' for K before RoPE."""
    scheme: str
    along_tokens: bool = False
    centered: bool = False
    first: int = 0
    """The tokens before this one stay wide, and take no part in any scale or mean."""
    stored_scales: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """A checkpoint's own, for a scheme with `amax`: a layer, and one scale or one for each head."""

    @property
    def span(self) -> int:
        """How many tokens are quantized together."""
        extents = extents_of(self.scheme)
        return math.lcm(extents.columns, extents.rht) if self.along_tokens else extents.rows

    @property
    def has_row_scales(self) -> bool:
        return "row" in dict(extents_of(self.scheme).whole).values()

    @property
    def is_per_token(self) -> bool:
        return self.has_row_scales and not self.along_tokens

    @property
    def needs_calibration(self) -> bool:
        spans_tokens = self.along_tokens or self.span > 1
        return self.centered or (spans_tokens and bool(extents_of(self.scheme).whole))

    @property
    def uses_calibration(self) -> bool:
        has_tensor_scale = bool(extents_of(self.scheme).whole) and not self.has_row_scales
        return self.needs_calibration or has_tensor_scale

    def matrices(self, x: Tensor) -> Tensor:
        """With the axis of the blocks last. It is its own inverse."""
        return x.mT if self.along_tokens else x

    def bits_per_value(self, head_dim: int, calibrated: bool) -> float:
        """Over so many tokens that a static scale costs nothing."""
        per_token = not (self.needs_calibration or (calibrated and self.uses_calibration))
        scheme = scaled_by(self.scheme, None if per_token or self.is_per_token else 1.0)

        def bits(tokens: int) -> int:
            x = np.ones((tokens, head_dim), np.float32)
            report = analyze(x.T if self.along_tokens else x, scheme)
            return round(float(report[0]["bits_per_value"]) * x.size)

        tokens = 16 * self.span
        return (bits(2 * tokens) - bits(tokens)) / (tokens * head_dim)


@dataclass(frozen=True)
class Quantizer:
    """An operand in one layer. It stands for gain * quantize((x - mean) / gain) + mean."""

    operand: Operand
    scheme: str
    mean: Tensor | None = None
    gain: Tensor | None = None
    """Static scales for each channel. Like the mean, it is [heads, 1, channels]."""

    @classmethod
    def of(cls, operand: Operand, mean: Tensor | None, amax: Tensor | None) -> "Quantizer":
        """From the calibrated mean and maxima of each channel, if there are any."""
        if amax is None or operand.is_per_token:
            return cls(operand, scaled_by(operand.scheme, None), mean)
        if operand.has_row_scales:
            return cls(operand, scaled_by(operand.scheme, 1.0), mean, amax.where(amax > 0, 1.0))
        return cls(operand, scaled_by(operand.scheme, float(amax.max())), mean)

    @classmethod
    def uncalibrated(cls, operand: Operand, layer: str) -> "Quantizer":
        if stored := dict(operand.stored_scales).get(layer):
            return cls(operand, operand.scheme, gain=torch.tensor(stored).view(-1, 1, 1))
        return cls.of(operand, None, None)

    def normalized(self, x: Tensor) -> Tensor:
        x = x if self.mean is None else x - self.mean.to(x.device)
        return x if self.gain is None else x / self.gain.to(x.device)

    def decoded(self, x: Tensor) -> Tensor:
        """What is read back after `x` was stored."""
        result, first = x.clone(), self.operand.first
        if x.shape[1] <= first:
            return result
        heads = self.operand.matrices(self.normalized(x[:, first:])).cpu()
        values = np.stack([quantize(head, self.scheme).dequantize() for head in heads])
        stored = self.operand.matrices(x.new_tensor(values))
        stored = stored if self.gain is None else stored * self.gain.to(x.device)
        result[:, first:] = stored if self.mean is None else stored + self.mean.to(x.device)
        return result
