"""The same gradient, quantized again and again and summed as an optimizer would."""

from itertools import pairwise

import fp4lab
import numpy as np
from pandas import DataFrame

from .product import Tables, Values, normal, recorded, relative_error

STEPS = 1024
ROUNDINGS = {
    "nearest": "nvfp4:round=nearest-even",
    "stochastic": "nvfp4:round=stochastic",
    "stochastic, 16/17 headroom": "nvfp4:round=stochastic,prescale=16/17",
}
SIZES = 2.0 ** np.arange(-8, 0.1, 0.5)  # as a share of the block's maximum


def _running_means(x: Values, scheme: str) -> dict[int, Values]:
    """After 1, 2, 4 and more steps, each with fresh random bits."""
    total, means = np.zeros(x.shape), {}
    for step in range(1, STEPS + 1):
        total += fp4lab.fake_quantize(x, f"{scheme},seed={step}", threads=1)
        if step.bit_count() == 1:
            means[step] = (total / step).astype(np.float32)
    return means


def _kept(x: Values, mean: Values) -> float:
    return float(np.sum(mean * x, dtype=np.float64) / np.sum(x * x, dtype=np.float64))


def _kept_by_size(x: Values, mean: Values) -> list[dict[str, float]]:
    blocks = np.abs(x).reshape(-1, 16)
    size = (blocks / blocks.max(axis=1, keepdims=True).clip(min=1e-38)).reshape(x.shape)
    bins = {high: (size > low) & (size <= high) for low, high in pairwise(SIZES)}
    return [{"size": high, "kept": _kept(x[inside], mean[inside])} for high, inside in bins.items()]


def measure() -> Tables:
    errors, small = [], []
    for source, tensors in {"normal": [normal(256, 256)], "gradients": recorded("dy")}.items():
        for rounding, scheme in ROUNDINGS.items():
            for number, x in enumerate(tensors):
                labels = {"input": source, "tensor": number, "rounding": rounding}
                means = _running_means(x, scheme)
                for steps, mean in means.items():
                    figures = {"error": relative_error(mean, x), "shrink": 1 - _kept(x, mean)}
                    errors.append({**labels, "steps": steps, **figures})
                small += [{**labels, **row} for row in _kept_by_size(x, means[STEPS])]
    return {"table": DataFrame(errors), "small_values": DataFrame(small)}
