"""The stored blocks of ggml and GGUF."""

import torch
from operands import pack_nibbles

# For each preset: the scale bytes and the values in one stored record.
RECORDS = {"mxfp4": (1, 32), "nvfp4": (4, 64)}


def parts_of(records, preset):
    """Scales come first. A block's bytes hold its first half in their low nibbles."""
    scale_count, value_count = RECORDS[preset]
    records = records.reshape(-1, scale_count + value_count // 2)
    blocks = records[:, scale_count:].reshape(-1, value_count // scale_count // 2)
    codes = torch.cat([blocks & 15, blocks >> 4], dim=1)
    return {"codes": pack_nibbles(codes), "scales": records[:, :scale_count]}
