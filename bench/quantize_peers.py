"""Times torchao's quantizers under torch.compile, on one thread.

Prints a name and the seconds of one repetition on each line, for bench_quantize to read.
"""

import time
from collections.abc import Callable

import torch
from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

SIDE = 8192
REPETITIONS = 5

Quantizer = Callable[[torch.Tensor], object]


def nvfp4(values: torch.Tensor) -> object:
    return nvfp4_quantize(values, 16, per_tensor_amax_to_scale(values.abs().max()))


def mxfp4(values: torch.Tensor) -> object:
    return to_mx(values, torch.float4_e2m1fn_x2, 32)


def mxfp8(values: torch.Tensor) -> object:
    return to_mx(values, torch.float8_e4m3fn, 32)


def seconds_for(quantizer: Quantizer, values: torch.Tensor) -> float:
    start = time.perf_counter()
    quantizer(values)
    return time.perf_counter() - start


def main() -> None:
    # Inductor's CPU backend has no C++ type for E8M0, to which to_mx only casts finished bytes.
    DTYPE_TO_CPP.setdefault(torch.float8_e8m0fnu, "uint8_t")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    values = torch.randn(SIDE, SIDE).to(torch.bfloat16)

    compiled = {
        quantizer.__name__: torch.compile(quantizer, fullgraph=True)
        for quantizer in (nvfp4, mxfp4, mxfp8)
    }
    for quantizer in compiled.values():
        quantizer(values)  # The first call compiles.
    for _ in range(REPETITIONS):
        for name, quantizer in compiled.items():
            print(f"torchao/{name} {seconds_for(quantizer, values)}")


if __name__ == "__main__":
    main()
