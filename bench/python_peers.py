"""Prints a case's name and its seconds, a line for each repetition."""

import timeit
from collections.abc import Callable

import fp4lab
import fp4lab.torch
import numpy as np
import torch

REPETITIONS = 9


def layer_step(layer: torch.nn.Module, threads: int) -> Callable[[], object]:
    x, dy = torch.randn(2048, 1024, requires_grad=True), torch.randn(2048, 1024)

    def step() -> object:
        torch.set_num_threads(threads)
        return torch.autograd.grad(layer(x), (x, layer.weight), dy)

    return step


def main() -> None:
    large = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    tiny = large[:1, :16].copy()
    tiny_tensor = torch.tensor(tiny).bfloat16()
    cases: dict[str, tuple[Callable[[], object], int]] = {
        "numpy/quantize": (lambda: fp4lab.quantize(large, "nvfp4", threads=1), 20),
        "numpy/tiny": (lambda: fp4lab.quantize(tiny, "nvfp4"), 10_000),
        "torch/tiny": (lambda: fp4lab.quantize(tiny_tensor, "nvfp4"), 10_000),
    }
    for threads in (1, 2):
        cases[f"te_nvfp4/x{threads}"] = layer_step(fp4lab.torch.Linear(1024, 1024), threads), 2
        cases[f"torch_fp32/x{threads}"] = layer_step(torch.nn.Linear(1024, 1024), threads), 2
    for work, _ in cases.values():
        work()
    for _ in range(REPETITIONS):
        print("20_microseconds 20e-6")
        for name, (work, calls) in cases.items():
            print(name, timeit.timeit(work, number=calls) / calls)


if __name__ == "__main__":
    main()
