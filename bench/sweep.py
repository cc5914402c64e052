"""Measures a study of 100 schemes over GPT-2 against the same schemes one by one."""

import argparse
import json
import os
import resource
import subprocess
import time
import urllib.request
from pathlib import Path

URL = "https://huggingface.co/openai-community/gpt2/resolve/main/model.safetensors"
BLOCKS = ("8", "16", "32", "64", "128", "8x8", "16x16", "32x32", "64x64", "row")
BASES = (
    *(f"nvfp4:scale={scale}" for scale in ("e4m3", "ue5m3", "bf16", "fp32")),
    *(f"mxfp4:rule={rule}" for rule in ("floor", "ceil", "even", "rceil")),
    "mxfp8:rule=rceil",
    "mxint8:rule=floor",
)
SCHEMES = [f"{base},block={block}" for base in BASES for block in BLOCKS]


def fetch_gpt2() -> Path:
    model = Path(".cache/gpt2.safetensors")
    if not model.exists():
        model.parent.mkdir(exist_ok=True)
        Path(urllib.request.urlretrieve(URL, model.with_suffix(".part"))[0]).rename(model)
    return model


def drop_from_memory(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cost(commands: list[list[str | Path]]) -> tuple[float, int]:
    """The seconds that they take, and the bytes that they read from the disk."""
    blocks, start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock, time.perf_counter()
    for command in commands:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - start
    return seconds, 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the fp4lab command")
    binary = parser.parse_args().binary.resolve()
    model, study = fetch_gpt2(), Path(".cache/sweep.toml")
    source = f'path = "{model.name}"\ntensors = "*"\nblock_axis = -1\n'
    study.write_text(f"schemes = {json.dumps(SCHEMES)}\n[[input]]\n{source}")
    analyze: list[str | Path] = [binary, "analyze", model, "--tensors", "*", "--block-axis", "-1"]
    ways: dict[str, list[list[str | Path]]] = {
        "`study`": [[binary, "study", study]],
        "`analyze`, all at once": [[*analyze, "-s", *SCHEMES]],
        "`analyze`, one by one": [[*analyze, "-s", each] for each in SCHEMES],
    }
    print(f"## {len(SCHEMES)} schemes over GPT-2\n\nEach way starts with the file on disk.\n")
    print("| Way | Seconds | Read from disk, as a share of the file |\n|---|--:|--:|")
    for way, commands in ways.items():
        drop_from_memory(model)
        seconds, read = cost(commands)
        print(f"| {way} | {seconds:.1f} | {read / model.stat().st_size:.2f} |", flush=True)
    print()


if __name__ == "__main__":
    main()
