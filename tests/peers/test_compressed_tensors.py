"""dialect=compressed-tensors against that library's scales and compressors."""

import pytest
from command import assert_same_bits
from inputs import BF16, COLS, F32, FP16, ROWS, cases, make, wide

quantization = pytest.importorskip("compressed_tensors.quantization")
forward = pytest.importorskip("compressed_tensors.quantization.lifecycle.forward")
utils = pytest.importorskip("compressed_tensors.quantization.utils")
compressors = pytest.importorskip("compressed_tensors.compressors")
packing = pytest.importorskip("compressed_tensors.compressors.nvfp4.helpers")


def weight_state(preset, x, global_scale=None):
    """Block ranges are taken in the input's type, as llm-compressor's min/max observer does."""
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    blocks = x.unflatten(-1, (-1, scheme.weights.group_size))
    scales, _ = utils.calculate_qparams(
        blocks.amin(-1), blocks.amax(-1), scheme.weights, global_scale
    )
    state = {"weight": x, "weight_scale": scales}
    if global_scale is not None:
        state["weight_global_scale"] = global_scale
    return state, scheme


def compress(compressor, preset, x, global_scale=None):
    state, scheme = weight_state(preset, x, global_scale)
    stored = compressor.compress(state, scheme)

    # The compressor's own decoder goes on to round to BF16, so this calls the steps beneath it.
    if "weight_packed" in stored:
        codes = stored["weight_packed"]
        elements = packing.unpack_fp4_from_uint8(codes, *x.shape, dtype=F32)
    else:
        codes = stored["weight"]
        elements = codes.float()
    scales = state["weight_scale"].float()
    values = forward.dequantize(elements, scales, args=scheme.weights, global_scale=global_scale)
    return {"scales": stored["weight_scale"], "codes": codes, "values": values}


@cases(F32, BF16, FP16)
def test_nvfp4(fp4lab, seed, kind, dtype):
    x = make(kind, dtype, seed)
    global_scale = utils.generate_gparam(x.min(), x.max())
    assert_same_bits(
        fp4lab(x, "nvfp4:dialect=compressed-tensors"),
        global_scale=global_scale,
        **compress(compressors.NVFP4PackedCompressor, "NVFP4A16", x, global_scale),
    )


@cases(F32, BF16, FP16)
@pytest.mark.parametrize(
    ("preset", "block", "rows", "cols"),
    [
        ("FP8", "tensor", ROWS, COLS),
        ("FP8_DYNAMIC", "row", 1, COLS),
        ("FP8_BLOCK", "128x128", 128, 128),
    ],
)
def test_fp8(fp4lab, seed, kind, dtype, preset, block, rows, cols):
    x = make(kind, dtype, seed)
    x[3] = 0
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    tiles = x.reshape(ROWS // rows, rows, COLS // cols, cols)
    scales, _ = utils.calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), scheme.weights)
    stored = compressors.FloatQuantizationCompressor.compress(
        {"weight": x, "weight_scale": scales}, scheme
    )
    assert_same_bits(
        fp4lab(x, f"fp8:block={block},dialect=compressed-tensors"),
        scales=scales.float(),
        codes=stored["weight"],
    )


@cases(F32, BF16, FP16)
@pytest.mark.parametrize("preset", ["mxfp4", "mxfp8"])
def test_mx(request, fp4lab, seed, kind, dtype, preset):
    if kind is wide and dtype == FP16:
        reason = "the library loses scales below FP16's range: see docs/dialects.md"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    x = make(kind, dtype, seed)
    compressor = {
        "mxfp4": compressors.MXFP4PackedCompressor,
        "mxfp8": compressors.MXFP8QuantizationCompressor,
    }[preset]
    assert_same_bits(
        fp4lab(x, f"{preset}:dialect=compressed-tensors"),
        **compress(compressor, f"{preset.upper()}A16", x),
    )
