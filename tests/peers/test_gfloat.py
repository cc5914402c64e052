"""dialect=ocp against gfloat's reading of the OCP Microscaling specification."""

import pytest
from command import assert_same_bits, pack_nibbles, torch
from inputs import BF16, F32, FP16, cases, make, tiny

gfloat = pytest.importorskip("gfloat")
formats = pytest.importorskip("gfloat.formats")

FORMATS = {
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxfp6-e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp6-e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxfp8-e5m2": formats.format_info_mxfp8_e5m2,
}
ROWS = 16  # gfloat's block functions work one value at a time


def compare(fp4lab, x, preset):
    info = FORMATS[preset]
    encoded = []
    # In FP64, gfloat's logarithm finds the exact exponent of an FP32 maximum.
    for block in x.double().reshape(-1, info.k).numpy():
        scale = gfloat.compute_scale_amax(info.etype.emax, block)
        encoded.append(list(gfloat.encode_block(info, scale, block / scale)))
    values = torch.tensor([list(gfloat.decode_block(info, block)) for block in encoded], dtype=F32)
    stored = torch.tensor(encoded, dtype=torch.uint8)
    codes = pack_nibbles(stored[:, 1:]) if preset == "mxfp4" else stored[:, 1:]
    assert_same_bits(fp4lab(x, preset), scales=stored[:, 0], codes=codes, values=values)


@cases(F32, BF16, FP16)
@pytest.mark.parametrize("preset", FORMATS)
def test_mx(fp4lab, seed, kind, dtype, preset):
    compare(fp4lab, make(kind, dtype, seed)[:ROWS], preset)


@pytest.mark.parametrize("preset", FORMATS)
def test_mx_at_the_lowest_scale(fp4lab, seed, preset):
    compare(fp4lab, make(tiny, F32, seed)[:ROWS], preset)
