"""How many codes differ between the libraries' dialects of one format."""

import fp4lab
import numpy as np
import torch
from numpy.typing import NDArray
from pandas import DataFrame

from .product import Tables, Values, decibels, normal, recorded, relative_error

DIALECTS = ["te", "vllm", "torchao", "modelopt", "ocp", "compressed-tensors", "ggml"]


def _bf16(x: Values) -> object:
    """One dialect works in the input's type, so the type matters and not only the values."""
    return torch.from_numpy(x).to(torch.bfloat16)


def _codes(quantized: fp4lab.Quantized) -> NDArray[np.uint8]:
    """With both zeros as one code."""
    codes = np.stack([quantized.codes & 15, quantized.codes >> 4]).ravel()
    return np.where(codes == 8, 0, codes).astype(np.uint8)


def _compare(tensors: list[Values], preset: str) -> list[dict[str, object]]:
    codes, sqnr = {}, {}
    for dialect in DIALECTS:
        results = [fp4lab.quantize(_bf16(x), f"{preset}:dialect={dialect}") for x in tensors]
        codes[dialect] = np.concatenate([_codes(result) for result in results])
        errors = [relative_error(q.dequantize(), x) for q, x in zip(results, tensors, strict=True)]
        sqnr[dialect] = np.mean([decibels(error) for error in errors])
    return [
        {"dialect": a, "sqnr_db": sqnr[a], "other": b, "differing": np.mean(codes[a] != codes[b])}
        for a in DIALECTS
        for b in DIALECTS
    ]


def measure() -> Tables:
    drawn = [fp4lab.fake_quantize(0.02 * normal(256, 256, seed=seed), "bf16") for seed in range(64)]
    inputs = {"normal": drawn, "weights": recorded("w"), "activations": recorded("x")}
    rows = [
        {"input": source, "format": preset, **row}
        for source, tensors in inputs.items()
        for preset in ("nvfp4", "mxfp4")
        for row in _compare(tensors, preset)
    ]
    return {"table": DataFrame(rows)}
