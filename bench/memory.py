"""Measures the private memory that `fp4lab analyze` needs beyond the file that it maps."""

import argparse
import json
import math
import random
import re
import struct
import subprocess
import tempfile
import time
from pathlib import Path

TARGET_MB = 100
VALUES = 2**28
# A very long row and very many rows would each expose a buffer that grows with one dimension.
SHAPES = ([2**14, 2**14], [1, VALUES], [VALUES // 16, 16])
FLAGS = ("", "--detail", "-s nvfp4:axis=col,rht=16", "-s nvfp4:global=row")


def gaussian_bf16(count: int) -> bytes:
    generator = random.Random(0)
    return b"".join(struct.pack("<f", generator.gauss(0, 1))[2:] for _ in range(count))


def write_safetensors(path: Path, shape: list[int]) -> None:
    size = 2 * math.prod(shape)
    entry = {"dtype": "BF16", "shape": shape, "data_offsets": [0, size]}
    header = json.dumps({"values": entry}).ljust(120).encode()
    chunk = gaussian_bf16(2**18)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(size // len(chunk)):
            file.write(chunk)


def private_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    match = re.search(r"RssAnon:\s*(\d+) kB", status)
    return int(match[1]) * 1024 if match else 0  # A process that has ended has no such line.


def peak_private_mb(command: list[str]) -> float:
    # The kernel records only the peak of all resident pages, the mapped file's among them.
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, private_bytes(process.pid))
            time.sleep(0.001)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e6


def format_row(shape: list[int], flags: str, peak_mb: float) -> str:
    shown_flags = f"`{flags}`" if flags else ""
    result = "met" if peak_mb < TARGET_MB else "**missed**"
    return f"| {shape[0]}x{shape[1]} | {shown_flags} | {peak_mb:.1f} | {TARGET_MB} | {result} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the fp4lab command")
    binary = parser.parse_args().binary.resolve()

    print(f"## Private memory of `analyze` on a BF16 file of {2 * VALUES / 1e6:.0f} MB\n")
    print("The peak of RssAnon in MB, sampled every millisecond.\n")
    print("| Shape | Flags | Peak | Limit | Result |\n|---|---|--:|--:|---|")
    # Beside the binary, because the system's temporary folder may itself be in memory.
    with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
        path = Path(folder, "large.safetensors")
        for shape in SHAPES:
            write_safetensors(path, shape)
            for flags in FLAGS:
                peak_mb = peak_private_mb([str(binary), "analyze", str(path), *flags.split()])
                print(format_row(shape, flags, peak_mb), flush=True)
    print()


if __name__ == "__main__":
    main()
