"""Measures how time and private memory grow with a checkpoint's bytes and with its tensors."""

import argparse
import json
import math
import resource
import shutil
import struct
import sys
import tempfile
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

from memory import gaussian_bf16, peak_private_mb

Shapes = dict[str, list[int]]

LIMIT_MB = 500
DISK_NEEDED = 16 * 10**9
ROUNDS = 3
MATRIX = [4096, 4096]
GAUSSIAN = gaussian_bf16(2**18)
BF16_NAN = b"\xc0\x7f"


def write_values(file: BinaryIO, count: int) -> None:
    for start in range(0, 2 * count, len(GAUSSIAN)):
        file.write(GAUSSIAN[: 2 * count - start])


def write_safetensors(path: Path, shapes: Shapes) -> None:
    entries, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        write_values(file, end // 2)


def write_model(folder: Path, shards: list[Shapes]) -> list[Path]:
    folder.mkdir()
    count = len(shards)
    paths = [folder / f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    weight_map: dict[str, str] = {}
    for path, shapes in zip(paths, shards, strict=True):
        write_safetensors(path, shapes)
        weight_map |= dict.fromkeys(shapes, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return paths


def matrix_shards(count: int, matrices: int) -> list[Shapes]:
    return [{f"layers.{s}.{m}.weight": MATRIX for m in range(matrices)} for s in range(count)]


class Cost(NamedTuple):
    clock: float
    cpu: float
    private_mb: float


def measure(binary: Path, *words: str | Path) -> Cost:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    peak_mb = peak_private_mb([str(word) for word in (binary, *words)])
    after, clock = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - start
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(clock, cpu, peak_mb)


def check_report(report: Path, shape: list[int]) -> None:
    """The last value is the only NaN, and the rest repeat, so all tensors have one SQNR."""
    results = json.loads(report.read_text())["results"]
    for large in (result for result in results if result["tensor"] == "embedding"):
        small = next(r for r in reversed(results) if r["scheme"] == large["scheme"])
        counted = (large["values"], large["non_finite"]) == (math.prod(shape) - 1, 1)
        if not counted or abs(large["sqnr_db"] - small["sqnr_db"]) > 1e-3:
            sys.exit(f"the large tensor's result is wrong: {large}")


def write_large_model(folder: Path, shape: list[int], shards: int) -> float:
    """Returns its size in GB."""
    paths = write_model(folder, [{"embedding": shape}, *matrix_shards(shards, 28)])
    with paths[0].open("r+b") as file:
        file.seek(-len(BF16_NAN), 2)
        file.write(BF16_NAN)
    return sum(path.stat().st_size for path in paths) / 1e9


def large_checkpoints(binary: Path, folder: Path) -> None:
    shapes = {size: [8200 * size, 65536] for size in (1, 2, 4)}
    gigabytes = {size: write_large_model(folder / str(size), shapes[size], size) for size in shapes}
    report = folder / "report.json"
    costs: dict[int, list[Cost]] = {size: [] for size in shapes}
    # The sizes take turns, so that a busy spell of the machine does not fall on one of them.
    for size in list(shapes) * ROUNDS:
        model = folder / str(size)
        costs[size].append(measure(binary, "analyze", model, "--threads", "1", "--json", report))
        check_report(report, shapes[size])

    print("## `analyze` on a sharded BF16 checkpoint\n")
    print(
        "| GB | Largest tensor | Least clock s | Least CPU s | CPU s a GB | Private MB | Result |"
    )
    print("|--:|--:|--:|--:|--:|--:|---|")
    for size, runs in costs.items():
        shutil.rmtree(folder / str(size))
        rates = [run.cpu / gigabytes[size] for run in runs]
        peak_mb = max(run.private_mb for run in runs)
        print(
            f"| {gigabytes[size]:.2f} | {math.prod(shapes[size]):,} "
            f"| {min(run.clock for run in runs):.1f} | {min(run.cpu for run in runs):.1f} "
            f"| {min(rates):.2f} to {max(rates):.2f} | {peak_mb:.1f} "
            f"| {'met' if peak_mb < LIMIT_MB else '**missed**'} |"
        )
    print(flush=True)


def compare_commands(binary: Path, folder: Path, models: dict[str, list[Shapes]]) -> None:
    """A row a command and a column a model."""
    model, codes, values = folder / "model", folder / "codes", folder / "values"
    one_thread = ["--threads", "1"]
    commands: dict[str, list[str | Path]] = {
        "inspect": [model],
        "analyze": [model, *one_thread, "--json", folder / "report.json"],
        "analyze --journal": [folder / "journal", model, *one_thread],
        "quantize": [model, "-s", "nvfp4", "-o", codes, *one_thread],
        "dequantize": [codes, "-o", values, *one_thread],
        "layer --recipe te_nvfp4": [model, *one_thread],
    }
    rows: dict[str, list[str]] = {}
    for shards in models.values():
        write_model(model, shards)
        for name, words in commands.items():
            if name.startswith("layer") and not any(key.endswith(".x") for key in shards[0]):
                continue
            cost = measure(binary, *name.split(), *words)
            cell = f"{cost.cpu:.1f} s, {cost.private_mb:.0f} MB"
            rows.setdefault(name, []).append(cell)
        shutil.rmtree(model)
        for path in folder.iterdir():
            path.unlink()
    print(f"| CPU time, private memory | {' | '.join(models)} |\n|---|{'--:|' * len(models)}")
    for name, cells in rows.items():
        print(f"| `{name}` | {' | '.join(cells)} |")
    print(flush=True)


def small_layers(tensors: int) -> list[Shapes]:
    return [{f"layers.{i // 2}.{'xw'[i % 2]}": [16, 16] for i in range(tensors)}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the fp4lab command")
    binary = parser.parse_args().binary.resolve()
    if shutil.disk_usage(binary.parent).free < DISK_NEEDED:
        sys.exit(f"this needs {DISK_NEEDED / 1e9:.0f} GB of free disk in {binary.parent}")

    # Beside the binary, because the system's temporary folder may itself be in memory.
    with tempfile.TemporaryDirectory(dir=binary.parent) as name:
        folder = Path(name)
        large_checkpoints(binary, folder)
        print("## Each command on more matrices of 4096x4096\n")
        compare_commands(
            binary, folder, {"0.27 GB": matrix_shards(1, 8), "1.07 GB": matrix_shards(4, 8)}
        )
        print("## Each command on more tensors of 16x16\n")
        compare_commands(binary, folder, {f"{n:,}": small_layers(n) for n in (10_000, 100_000)})


if __name__ == "__main__":
    main()
