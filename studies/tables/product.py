"""What the studies share: the command, and their inputs."""

import json
import subprocess
from pathlib import Path
from typing import Any

import fp4lab
import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

STUDIES = Path(__file__).resolve().parents[1]
SAMPLE = STUDIES / "data" / "smollm2-135m.safetensors"

Tables = dict[str, DataFrame]
Values = NDArray[np.float32]


def report(*words: str | Path) -> dict[str, Any]:
    """The JSON report of the command `fp4lab`."""
    done = subprocess.run(["fp4lab", *words, "--json", "-"], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def run_study(name: str) -> dict[str, Any]:
    return report("study", STUDIES / f"{name}.toml")


def recorded(role: str) -> list[Values]:
    """The sample's six tensors of one role: x, w or dy."""
    sample = fp4lab.load(SAMPLE)
    return [np.asarray(sample[name], np.float32) for name in sample if name.endswith(f".{role}")]


def normal(*shape: int, seed: int = 0) -> Values:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def relative_error(found: NDArray[Any], right: NDArray[Any]) -> float:
    """The sum of squared errors over the sum of squares."""
    exact = right.astype(np.float64)
    return float(np.square(found - exact).sum() / np.square(exact).sum())


def decibels(error: float) -> float:
    return float(-10 * np.log10(error)) if error > 0 else np.inf
