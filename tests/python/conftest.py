import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BUILD = Path(os.environ.get("FP4LAB_BUILD", Path(__file__).parents[2] / "build-test")).resolve()
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
sys.path.insert(0, str(Path(__file__).parents[2] / "studies"))

from workspace import fill_workspace, write_safetensors  # noqa: E402


@pytest.fixture
def command():
    """Runs the binary, and gives its JSON results."""

    def run(*words):
        line = [BUILD / "fp4lab", *map(str, words), "--json", "-"]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["results"]

    return run


@pytest.fixture
def save(tmp_path):
    return lambda **arrays: write_safetensors(tmp_path / "saved.safetensors", arrays)


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    return fill_workspace(tmp_path_factory.mktemp("examples"))


@pytest.fixture
def workspace(example_files, tmp_path, monkeypatch):
    """A current folder with the files that the docs name, and the command on the path."""
    folder = shutil.copytree(example_files, tmp_path / "workspace", symlinks=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{BUILD}:{BUILD / 'tests/python'}", prepend=os.pathsep)
    return folder


@pytest.fixture
def cpp_layer(save):
    """The bytes of y, dx and dw as FP32, from C++."""

    def run(x, w, dy, recipe, seed, name, step):
        line = [
            BUILD / "tests/python/layer_reference",
            save(x=x, w=w, dy=dy),
            recipe,
            str(seed),
            name,
            str(step),
        ]
        return subprocess.run(line, capture_output=True, check=True).stdout

    return run


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)
