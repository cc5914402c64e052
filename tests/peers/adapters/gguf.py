"""The gguf package's quantizer, which works in F32."""

from importlib.metadata import version

import gguf
import numpy as np
import torch

from .ggml_records import parts_of

VERSION = version("gguf")


def run(case, x):
    kind = gguf.GGMLQuantizationType[case.preset.upper()]
    with np.errstate(all="ignore"):  # it takes the logarithm of a zero block
        records = gguf.quantize(x.numpy(), kind)
    values = gguf.dequantize(records, kind)
    return parts_of(torch.from_numpy(records), case.preset) | {"values": values}
