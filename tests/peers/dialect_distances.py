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
    parts = {d: round_trip(binary, folder, weights, f"{preset}:dialect={d}") for d in DIALECTS}
    codes = {dialect: codes_of(parts[dialect]) for dialect in DIALECTS}
    print(f"| `{preset}` | SQNR, dB | " + " | ".join(f"`{d}`" for d in DIALECTS[:-1]) + " |")
    print("|---" * (len(DIALECTS) + 1) + "|")
    exact = weights.double()
    for row, dialect in enumerate(DIALECTS):
        noise = (parts[dialect]["values"] - exact).square().sum()
        cells = [f"`{dialect}`", f"{10 * torch.log10(exact.square().sum() / noise):.2f}"]
        cells += [
            f"{100 * (codes[dialect] != codes[d]).float().mean():.2g}" for d in DIALECTS[:row]
        ]
        cells += [""] * (len(DIALECTS) - 1 - row)
        print("| " + " | ".join(cells) + " |")
    print()


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.manual_seed(0)
    weights = (torch.randn(2048, 2048) * 0.02).bfloat16()
    with tempfile.TemporaryDirectory() as folder:
        for preset in ["nvfp4", "mxfp4"]:
            print_table(Path(sys.argv[1]).resolve(), Path(folder), preset, weights)


if __name__ == "__main__":
    main()
