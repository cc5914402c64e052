"""dialect=ggml against ggml's C functions and the gguf package, which work in F32."""

import ctypes
import ctypes.util
import sys
from pathlib import Path

import pytest
from command import assert_same_bits, pack_nibbles, torch
from inputs import F32, cases, make

# For each preset: the scale bytes and the values in one stored record.
RECORDS = {"mxfp4": (1, 32), "nvfp4": (4, 64)}


@pytest.fixture(scope="module")
def ggml():
    """From the Python environment, where conda-forge's llama.cpp puts it, or from the system."""
    in_environment = Path(sys.prefix, "lib").glob("libggml-base.*")
    path = next(in_environment, None) or ctypes.util.find_library("ggml-base")
    if path is None:
        pytest.skip("libggml-base is not installed")
    return ctypes.CDLL(str(path))


def parts_of(records, preset):
    """Scales come first. A block's bytes hold its first half in their low nibbles."""
    scale_count, value_count = RECORDS[preset]
    records = records.reshape(-1, scale_count + value_count // 2)
    blocks = records[:, scale_count:].reshape(-1, value_count // scale_count // 2)
    codes = torch.cat([blocks & 15, blocks >> 4], dim=1)
    return {"scales": records[:, :scale_count], "codes": pack_nibbles(codes)}


def call(library, name, source, target, count):
    if not hasattr(library, name):
        pytest.skip(f"this libggml-base has no {name}")
    function = getattr(library, name)
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    function.restype = None
    function(source.data_ptr(), target.data_ptr(), count)


@cases(F32)
@pytest.mark.parametrize("preset", RECORDS)
def test_c_functions(fp4lab, ggml, seed, kind, dtype, preset):
    x = make(kind, dtype, seed)
    scale_count, value_count = RECORDS[preset]
    records = torch.empty(x.numel() // value_count, scale_count + value_count // 2).byte()
    values = torch.empty_like(x)
    call(ggml, f"quantize_row_{preset}_ref", x, records, x.numel())
    call(ggml, f"dequantize_row_{preset}", records, values, x.numel())
    assert_same_bits(
        fp4lab(x, f"{preset}:dialect=ggml"), **parts_of(records, preset), values=values
    )


@cases(F32)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of its logarithm of a zero block
def test_gguf_mxfp4(fp4lab, seed, kind, dtype):
    gguf = pytest.importorskip("gguf")
    x = make(kind, dtype, seed)
    records = gguf.quantize(x.numpy(), gguf.GGMLQuantizationType.MXFP4)
    assert_same_bits(
        fp4lab(x, "mxfp4:dialect=ggml"),
        **parts_of(torch.from_numpy(records), "mxfp4"),
        values=gguf.dequantize(records, gguf.GGMLQuantizationType.MXFP4),
    )
