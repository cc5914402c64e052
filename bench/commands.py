"""Measures what a user waits for: whole commands, beside the least that their job could take."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from sweep import fetch_gpt2

SAMPLE = "studies/data/smollm2-135m.safetensors"
REPEATS = 7


def milliseconds(command: list[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the fp4lab command")
    binary, model = parser.parse_args().binary.resolve(), fetch_gpt2()
    with tempfile.TemporaryDirectory(dir=".cache") as scratch:
        quantized, out = Path(scratch, "q.safetensors"), Path(scratch, "out.safetensors")
        copy = Path(scratch, "copy")
        peers: dict[str, list[str | Path]] = {
            "`true`": ["true"],
            "`cat` of the file": ["cat", model],
            "`dd` of the file": ["dd", f"if={model}", f"of={copy}", "bs=1M"],
        }
        nothing, reading, copying = peers
        whole = ["--tensors", "*", "--block-axis", "-1"]  # as the peers read all of the file
        jobs: dict[str, tuple[list[str | Path], str]] = {
            "`--version` (target: under 20 ms)": (["--version"], nothing),
            "`analyze` on the sample": (["analyze", SAMPLE], nothing),
            "`layer` on the sample": (["layer", SAMPLE], nothing),
            "`inspect` on GPT-2": (["inspect", model], nothing),
            "`analyze` on GPT-2": (["analyze", model, *whole], reading),
            "the same with `--detail`": (["analyze", model, *whole, "--detail"], reading),
            "`quantize` on GPT-2": (["quantize", model, *whole, "-o", quantized], reading),
            "`check` of that": (["check", model, quantized], reading),
            "`dequantize` of that": (["dequantize", quantized, "-o", out], copying),
        }
        commands = peers | {name: [binary, *words] for name, (words, _) in jobs.items()}
        rounds = []
        for _ in range(REPEATS):
            rounds.append([milliseconds(line) for line in commands.values()])
            # Replacing a file would make the system write the new one to the disk at once.
            for path in (quantized, out, copy):
                path.unlink()
    times = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"## Whole commands\n\nMedians of {REPEATS} runs in turns, with the files in memory.\n")
    print("| Command | ms | Beside | Its ms | Ratio |\n|---|--:|---|--:|--:|")
    for name, (_, peer) in jobs.items():
        own, other = times[name], times[peer]
        print(f"| {name} | {own:.1f} | {peer} | {other:.1f} | {own / other:.1f} |")
    print()


if __name__ == "__main__":
    main()
