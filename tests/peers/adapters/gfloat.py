"""gfloat's reading of the OCP Microscaling specification."""

from importlib.metadata import version

import gfloat
import torch
from gfloat import formats
from operands import pack_nibbles

VERSION = version("gfloat")
FORMATS = {
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxfp6-e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp6-e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxfp8-e5m2": formats.format_info_mxfp8_e5m2,
    "mxint8": formats.format_info_mxint8,
}
ELEMENTS = {
    "bf16": formats.format_info_bfloat16,
    "fp16": formats.format_info_binary16,
    "fp8": formats.format_info_ocp_e4m3,
    "fp8-e5m2": formats.format_info_ocp_e5m2,
}


def unscaled(x, info):
    codes = gfloat.encode_ndarray(info, gfloat.round_ndarray(info, x.double().numpy(), sat=True))
    values = gfloat.decode_ndarray(info, codes)
    return {"codes": codes.astype(f"uint{info.k}"), "values": values.astype("float32")}


def run(case, x):
    if case.preset in ELEMENTS:
        return unscaled(x, ELEMENTS[case.preset])
    info = FORMATS[case.preset]
    encoded = []
    # In FP64, gfloat's logarithm finds the exact exponent of an FP32 maximum.
    for block in x.double().reshape(-1, info.k).numpy():
        scale = gfloat.compute_scale_amax(info.etype.emax, block)
        encoded.append(list(gfloat.encode_block(info, scale, block / scale)))
    decoded = [list(gfloat.decode_block(info, block)) for block in encoded]
    stored = torch.tensor(encoded, dtype=torch.uint8)
    return {
        "codes": pack_nibbles(stored[:, 1:]) if case.preset == "mxfp4" else stored[:, 1:],
        "scales": stored[:, 0],
        "values": torch.tensor(decoded, dtype=torch.float32),
    }
