"""Small files under the names that the docs and the released commands use."""

import json
import shutil
from pathlib import Path

import fp4lab
import ml_dtypes
import numpy as np

ROOT = Path(__file__).parents[2]
TYPE_NAMES = {
    "float32": "F32",
    "bfloat16": "BF16",
    "uint8": "U8",
    "int8": "I8",
    "int32": "I32",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
}
LAYERS = ["h.0.attn.c_proj", "h.0.mlp.c_fc", "h.1.mlp.c_fc", "model.layers.0.mlp.up_proj"]
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 100,
}


def write_safetensors(path, arrays, metadata=None):
    """Without the writer under test."""
    header, data = {"__metadata__": metadata} if metadata else {}, bytearray()
    for name, array in arrays.items():
        header[name] = {
            "dtype": TYPE_NAMES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def parts_of(name, x, **layout):
    q = fp4lab.quantize(x, "nvfp4", **layout)
    return {f"{name}.{part}": getattr(q, part) for part in ("codes", "scales", "tensor_scale")}


def write_models(folder, normal):
    weights = {f"{layer}.weight": normal(64, 64) for layer in LAYERS}
    for place in (".", "model", "gpt2", "checkpoint-1", "checkpoint-2"):
        write_safetensors(folder / place / "model.safetensors", weights)
    name = f"{LAYERS[-1]}.weight"
    q = fp4lab.quantize(weights[name], "nvfp4:dialect=modelopt")
    packed = {
        name: q.codes,
        f"{name}_scale": q.scales.view(ml_dtypes.float8_e4m3fn),
        f"{name}_scale_2": q.tensor_scale.reshape(()),
    }
    write_safetensors(folder / "model-nvfp4/model.safetensors", weights | packed)
    shutil.copy(ROOT / "fuzz/seeds/gguf/little.gguf", folder / "model-mxfp4.gguf")
    (folder / "config.json").write_text(json.dumps(CONFIG))


def write_tensors(folder, normal):
    x = normal(32, 64)
    np.save(folder / "x.npy", x)
    np.save(folder / "bits.npy", x.astype(ml_dtypes.bfloat16).view(np.int16))
    np.save(folder / "fp8.npy", x.astype(ml_dtypes.float8_e4m3fn))
    np.savez(folder / "layers.npz", kernel=normal(2, 64, 32))
    with (folder / "x.bin").open("wb") as file:
        file.truncate(4096 * 1024 * 2)
    write_safetensors(folder / "dump.safetensors", parts_of("x", x))

    a, b = normal(16, 256), normal(24, 256)
    write_safetensors(folder / "ab.safetensors", {"a": a, "b": b})
    write_safetensors(folder / "abd.safetensors", {"a": a, "b": b, "d": fp4lab.gemm(a, b, "nvfp4")})
    (folder / "dump").mkdir()
    for operand, values in (("a", a), ("b", b)):
        for name, part in parts_of(operand, values, scale_layout="128x4").items():
            np.save(folder / "dump" / f"{name}.npy", part)


def write_recordings(folder, normal):
    """Formats are told by content, so the `.pt` files need no PyTorch."""
    roles = {f"{layer}.{role}": normal(64, 64) for layer in LAYERS for role in ("x", "w", "dy")}
    # As `record` writes it, since the examples record over it.
    fp4lab._core.save_floats(folder / "run.safetensors", list(roles), list(roles.values()), False)
    for step in (1, 2):
        for name in ["{}.in", *(f"rank{r}/{{}}.{k}" for r in (0, 1) for k in ("input", "grad"))]:
            path = folder / f"step{step}" / f"{name.format(LAYERS[1])}.pt"
            write_safetensors(path, {"values": normal(32, 64)})


def fill_workspace(folder):
    random = np.random.default_rng(0)
    for write in (write_models, write_tensors, write_recordings):
        write(folder, lambda *shape: random.standard_normal(shape, np.float32))
    for name in ("docs", "studies"):
        (folder / name).symlink_to(ROOT / name)
    return folder
