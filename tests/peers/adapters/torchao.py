"""torchao's NVFP4 and MX tensors, which take F32 and BF16."""

from importlib.metadata import version

import torch
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

VERSION = version("torchao")
ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6-e2m3": mx_tensor.DTYPE_FP6_E2M3,
    "mxfp6-e3m2": mx_tensor.DTYPE_FP6_E3M2,
    "mxfp8": torch.float8_e4m3fn,
    "mxfp8-e5m2": torch.float8_e5m2,
}


def nvfp4(x, level):
    tensor_scale = None if level == "none" else nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
    q = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=tensor_scale)
    parts = {"codes": q.qdata, "scales": q.scale, "values": q.dequantize(torch.float32)}
    return parts if tensor_scale is None else parts | {"tensor_scale": tensor_scale}


def mx(x, element, rule):
    scales, codes = mx_tensor.to_mx(x, element, 32, mx_tensor.ScaleCalculationMode[rule.upper()])
    values = mx_tensor.to_dtype(codes, scales, element, 32, torch.float32)
    return {"codes": codes, "scales": scales, "values": values}


def run(case, x):
    if case.preset == "nvfp4":
        return nvfp4(x, case.keys.get("global"))
    return mx(x, ELEMENTS[case.preset], case.keys["rule"])
