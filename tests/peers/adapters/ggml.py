"""ggml's C functions, which work in F32."""

import ctypes
import ctypes.util
import sys
from pathlib import Path

import torch

from .ggml_records import RECORDS, parts_of


def open_library():
    """From the Python environment, where conda-forge's llama.cpp puts it, or from the system."""
    in_environment = Path(sys.prefix, "lib").glob("libggml-base.*")
    path = next(in_environment, None) or ctypes.util.find_library("ggml-base")
    library = path and ctypes.CDLL(str(path))
    if not hasattr(library, "quantize_row_nvfp4_ref"):
        raise ModuleNotFoundError("no libggml-base with NVFP4 is installed")
    library.ggml_version.restype = ctypes.c_char_p
    return library


LIBRARY = open_library()
VERSION = LIBRARY.ggml_version().decode()


def call(name, source, target, count):
    function = getattr(LIBRARY, name)
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    function.restype = None
    function(source.data_ptr(), target.data_ptr(), count)


def run(case, x):
    scale_count, value_count = RECORDS[case.preset]
    records = torch.empty(x.numel() // value_count, scale_count + value_count // 2).byte()
    values = torch.empty_like(x)
    call(f"quantize_row_{case.preset}_ref", x, records, x.numel())
    call(f"dequantize_row_{case.preset}", records, values, x.numel())
    return parts_of(records, case.preset) | {"values": values}
