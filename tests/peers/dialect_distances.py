"""Prints the tables of docs/dialects.md: the share of codes on which two dialects differ.

Usage: python tests/peers/dialect_distances.py build/fp4lab
"""

import sys
import tempfile
from pathlib import Path

import torch
from command import round_trip

DIALECTS = ["te", "ocp", "torchao", "modelopt", "compressed-tensors", "vllm", "ggml"]


def codes_of(parts):
    """One code a value, with both zeros as code 0."""
    codes = torch.stack([parts["codes"] & 15, parts["codes"] >> 4])
    return codes.masked_fill(codes == 8, 0)


def print_table(binary, folder, preset, weights):
    codes = {}
    print(f"| `{preset}` | SQNR, dB | " + " | ".join(f"`{d}`" for d in DIALECTS[:-1]) + " |")
    print("|---" * (len(DIALECTS) + 1) + "|")
    for dialect in DIALECTS:
        results = [round_trip(binary, folder, w, f"{preset}:dialect={dialect}") for w in weights]
        ours = torch.stack([codes_of(parts) for parts in results])
        error = torch.stack([parts["values"] for parts in results]) - weights
        sqnr = 10 * torch.log10(weights.double().square().sum() / error.double().square().sum())
        shares = [f"{100 * (ours != other).float().mean():.2g}" for other in codes.values()]
        blanks = [""] * (len(DIALECTS) - 1 - len(shares))
        print("| " + " | ".join([f"`{dialect}`", f"{sqnr:.2f}", *shares, *blanks]) + " |")
        codes[dialect] = ours
    print()


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.manual_seed(0)
    # Many tensors, because a tensor's maximum decides how many of its values land on ties.
    weights = (torch.randn(64, 256, 256) * 0.02).bfloat16()
    with tempfile.TemporaryDirectory() as folder:
        for preset in ["nvfp4", "mxfp4"]:
            print_table(Path(sys.argv[1]).resolve(), Path(folder), preset, weights)


if __name__ == "__main__":
    main()
