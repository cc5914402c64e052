"""The scales and compressors of compressed-tensors.

Ranges are taken in the input's type, as llm-compressor's min/max observer does. The compressors'
own decoders go on to round to BF16, so the values come from the steps beneath them.
"""

from importlib.metadata import version

import torch
from compressed_tensors import compressors
from compressed_tensors.compressors.mxfp6.helpers import unpack_fp6_from_uint8
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import preset_name_to_scheme, utils
from compressed_tensors.quantization.lifecycle.forward import dequantize

VERSION = version("compressed-tensors")
BLOCKED = {
    "nvfp4": ("NVFP4A16", compressors.NVFP4PackedCompressor),
    "mxfp4": ("MXFP4A16", compressors.MXFP4PackedCompressor),
    "mxfp6-e2m3": ("MXFP6A16", compressors.MXFP6PackedCompressor),
    "mxfp8": ("MXFP8A16", compressors.MXFP8QuantizationCompressor),
}


def one_to_a_byte(packed):
    """Four 6-bit codes from each three bytes, lowest bits first."""
    words = (packed.reshape(-1, 3).long() << torch.tensor([0, 8, 16])).sum(1, keepdim=True)
    return (words >> torch.tensor([0, 6, 12, 18]) & 63).byte()


def blocked(x, preset):
    name, compressor = BLOCKED[preset]
    scheme = preset_name_to_scheme(name, ["Linear"])
    level = {"global_scale": utils.generate_gparam(x.min(), x.max())} if preset == "nvfp4" else {}
    blocks = x.unflatten(-1, (-1, scheme.weights.group_size))
    scales, _ = utils.calculate_qparams(blocks.amin(-1), blocks.amax(-1), scheme.weights, **level)
    state = {"weight": x, "weight_scale": scales} | {f"weight_{key}": level[key] for key in level}
    stored = compressor.compress(state, scheme)

    if preset == "mxfp8":
        codes = stored["weight"]
        elements = codes.float()
    elif preset == "mxfp6-e2m3":
        codes = one_to_a_byte(stored["weight_packed"])
        elements = unpack_fp6_from_uint8(stored["weight_packed"], *x.shape, dtype=torch.float32)
    else:
        codes = stored["weight_packed"]
        elements = unpack_fp4_from_uint8(codes, *x.shape, dtype=torch.float32)
    values = dequantize(elements, scales.float(), args=scheme.weights, **level)
    return {"codes": codes, "scales": stored["weight_scale"], "values": values, **level}


def fp8(x, block):
    name, rows, cols = {
        "tensor": ("FP8", *x.shape),
        "row": ("FP8_DYNAMIC", 1, x.shape[1]),
        "128x128": ("FP8_BLOCK", 128, 128),
    }[block]
    scheme = preset_name_to_scheme(name, ["Linear"])
    tiles = x.reshape(-1, rows, x.shape[1] // cols, cols)
    scales, _ = utils.calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), scheme.weights)
    state = {"weight": x, "weight_scale": scales}
    codes = compressors.FloatQuantizationCompressor.compress(state, scheme)["weight"]
    values = dequantize(codes.float(), scales.float(), args=scheme.weights)
    return {"codes": codes, "scales": scales.float(), "values": values}


def run(case, x):
    return fp8(x, case.keys["block"]) if case.preset == "fp8" else blocked(x, case.preset)
