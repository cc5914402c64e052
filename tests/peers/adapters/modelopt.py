"""The quantized tensors of NVIDIA's Model Optimizer."""

from importlib.metadata import version

import torch
from modelopt.torch.quantization import qtensor

VERSION = version("nvidia-modelopt")


def nvfp4(x):
    q, scales, tensor_scale = qtensor.NVFP4QTensor.quantize(x, 16)
    return {
        "codes": q._quantized_data,
        "scales": scales,
        "values": q.dequantize(
            torch.float32, scale=scales, double_scale=tensor_scale, block_sizes={-1: 16}
        ),
        "tensor_scale": tensor_scale,
    }


def fp8(x, block):
    sizes = {-1: 128, -2: 128} if block == "128x128" else None
    q, scales = qtensor.FP8QTensor.quantize(
        x, axis=0 if block == "row" else None, block_sizes=sizes
    )
    values = q.dequantize(torch.float32, scale=scales, block_sizes=sizes)
    return {"codes": q._quantized_data, "scales": scales, "values": values}


def run(case, x):
    if case.preset == "fp8":
        return fp8(x, case.keys["block"])
    if case.preset == "nvfp4":
        return nvfp4(x)
    if case.preset == "mxfp4":
        q, scales = qtensor.MXFP4QTensor.quantize(x, 32)
    else:
        q, scales = qtensor.MXFP8QTensor.quantize(x)
    values = q.dequantize(torch.float32, scale=scales, block_sizes={-1: 32})
    return {"codes": q._quantized_data, "scales": scales, "values": values}
