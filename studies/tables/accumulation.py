"""The error that each accumulation model adds to a product of quantized operands."""

from collections.abc import Iterator
from typing import Any

import fp4lab
import numpy as np
from pandas import DataFrame

from .product import Tables, Values, normal, recorded, relative_error

ROWS = 64
MODELS: dict[str, dict[str, Any]] = {
    "hopper": {"accumulate": "hopper"},
    "hopper, promoted every 128": {"accumulate": "hopper", "promote_every": 128},
    "blackwell": {"accumulate": "blackwell"},
    "fp32": {"accumulate": "fp32"},
    "exact": {"accumulate": "exact"},
}


def _operands() -> Iterator[tuple[str, Values, Values]]:
    for k in 4 ** np.arange(3, 9):
        a, b = normal(ROWS, k), normal(ROWS, k, seed=1)
        yield "normal", a, b
        yield "positive", np.abs(a), np.abs(b)
    # The six layers end to end, each at unit power, to reach a longer sum.
    x, w = (np.hstack([t[:ROWS] / t[:ROWS].std() for t in recorded(role)]) for role in "xw")
    for k in (64, 256, 1024, 3072):
        yield "recorded", x[:, :k], w[:, :k]


def _quantized(x: Values, name: str) -> tuple[fp4lab.Quantized, float]:
    """A tensor that decodes without rounding, and the scale that was left out for that."""
    if name == "fp8":
        return fp4lab.quantize(x, "fp8:rule=rceil"), 1
    whole = fp4lab.quantize(x, "nvfp4")
    assert whole.tensor_scale is not None
    bare = fp4lab.Quantized.from_parts(whole.codes, whole.scales, scheme="nvfp4:global=none")
    return bare, whole.tensor_scale.item()


def measure() -> Tables:
    rows = []
    for source, x, w in _operands():
        for name in ("nvfp4", "fp8"):
            (a, a_scale), (b, b_scale) = _quantized(x, name), _quantized(w, name)
            right = a.dequantize().astype(np.float64) @ b.dequantize().T
            errors = {
                model: relative_error(fp4lab.gemm(a, b, **settings), right)
                for model, settings in MODELS.items()
                if name == "fp8" or settings["accumulate"] != "hopper"
            }
            unquantized = x.astype(np.float64) @ w.T
            errors["quantizing itself"] = relative_error(right * a_scale * b_scale, unquantized)
            labels = {"input": source, "format": name, "k": x.shape[1]}
            rows += [{**labels, "model": m, "rms_error": e**0.5} for m, e in errors.items()]
    return {"table": DataFrame(rows)}
