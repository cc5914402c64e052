"""dialect=modelopt against the quantized tensors of NVIDIA's Model Optimizer."""

import pytest
from command import assert_same_bits
from inputs import BF16, F32, FP16, cases, make

qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")


@cases(F32, BF16, FP16)
def test_nvfp4(fp4lab, seed, kind, dtype):
    x = make(kind, dtype, seed)
    theirs, scales, tensor_scale = qtensor.NVFP4QTensor.quantize(x, 16)
    values = theirs.dequantize(F32, scale=scales, double_scale=tensor_scale, block_sizes={-1: 16})
    assert_same_bits(
        fp4lab(x, "nvfp4:dialect=modelopt"),
        tensor_scale=tensor_scale,
        scales=scales,
        codes=theirs._quantized_data,
        values=values,
    )


@cases(F32, BF16, FP16)
@pytest.mark.parametrize("preset", ["mxfp4", "mxfp8"])
def test_mx(fp4lab, seed, kind, dtype, preset):
    x = make(kind, dtype, seed)
    if preset == "mxfp4":
        theirs, scales = qtensor.MXFP4QTensor.quantize(x, 32)
    else:
        theirs, scales = qtensor.MXFP8QTensor.quantize(x)
    assert_same_bits(
        fp4lab(x, f"{preset}:dialect=modelopt"),
        scales=scales,
        codes=theirs._quantized_data,
        values=theirs.dequantize(F32, scale=scales, block_sizes={-1: 32}),
    )
