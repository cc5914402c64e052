import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BUILD = Path(os.environ.get("FP4LAB_BUILD", Path(__file__).parents[2] / "build-test"))
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
sys.path.insert(0, str(Path(__file__).parents[2] / "studies"))

TYPE_NAMES = {
    "float32": "F32",
    "bfloat16": "BF16",
    "uint8": "U8",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
}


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
    """Writes safetensors without the writer under test."""

    def write(**arrays):
        header, data = {}, bytearray()
        for name, array in arrays.items():
            offsets = [len(data), len(data) + array.nbytes]
            header[name] = {
                "dtype": TYPE_NAMES[array.dtype.name],
                "shape": array.shape,
                "data_offsets": offsets,
            }
            data += array.tobytes()
        text = json.dumps(header).encode()
        path = tmp_path / "saved.safetensors"
        path.write_bytes(len(text).to_bytes(8, "little") + text + data)
        return path

    return write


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
