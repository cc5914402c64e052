"""dialect=torchao against torchao's NVFP4 and MX tensors, which take F32 and BF16."""

import pytest
from command import assert_same_bits, torch
from inputs import BF16, F32, cases, make, near_ties, tiny

torchao = pytest.importorskip("torchao")
mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")

ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6-e2m3": mx.DTYPE_FP6_E2M3,
    "mxfp6-e3m2": mx.DTYPE_FP6_E3M2,
    "mxfp8": torch.float8_e4m3fn,
    "mxfp8-e5m2": torch.float8_e5m2,
}
RULES = ["floor", "ceil", "even", "rceil"]


def departs_in_0_18(reason):
    """The dialect follows a commit that differs from this release: see docs/dialects.md."""
    return pytest.mark.xfail(torchao.__version__.startswith("0.18."), reason=reason, strict=True)


@cases(F32, BF16)
@pytest.mark.parametrize("level", ["tensor", "none"])
def test_nvfp4(fp4lab, seed, kind, dtype, level):
    x = make(kind, dtype, seed)
    tensor_scale = nvfp4.per_tensor_amax_to_scale(x.abs().max()) if level == "tensor" else None
    theirs = nvfp4.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=tensor_scale)

    ours = fp4lab(x, f"nvfp4:dialect=torchao,global={level}")
    if tensor_scale is not None:
        assert_same_bits(ours, tensor_scale=tensor_scale)
    assert_same_bits(ours, scales=theirs.scale, codes=theirs.qdata, values=theirs.dequantize(F32))


def compare_mx(fp4lab, x, preset, rule):
    scales, codes = mx.to_mx(x, ELEMENTS[preset], 32, mx.ScaleCalculationMode[rule.upper()])
    values = mx.to_dtype(codes, scales, ELEMENTS[preset], 32, F32)
    ours = fp4lab(x, f"{preset}:dialect=torchao,rule={rule}")
    assert_same_bits(ours, scales=scales, codes=codes, values=values)


@cases(F32, BF16)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("preset", ELEMENTS)
def test_mx(request, fp4lab, seed, kind, dtype, rule, preset):
    if rule == "rceil" and kind is near_ties:
        request.applymarker(departs_in_0_18("rceil takes a rounded logarithm"))
    compare_mx(fp4lab, make(kind, dtype, seed), preset, rule)


@departs_in_0_18("scale byte 0 does not scale by 2^127")
@pytest.mark.parametrize("rule", RULES)
def test_mx_at_the_lowest_scale(fp4lab, seed, rule):
    compare_mx(fp4lab, make(tiny, F32, seed), "mxfp8", rule)
