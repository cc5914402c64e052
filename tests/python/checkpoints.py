"""A small Llama, and quantizers and layouts for it that share no code with fp4lab."""

import json
import subprocess

import ml_dtypes
import numpy as np
from conftest import BUILD
from workspace import write_safetensors

E4M3 = ml_dtypes.float8_e4m3fn
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
WIDTH, INNER = 128, 256
SHAPES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (WIDTH, WIDTH),
    "self_attn.v_proj": (WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


def layer(name, block=0):
    return f"model.layers.{block}.{name}"


def trained(random, rows, cols):
    """Rows differ in size, as those of a trained weight do."""
    sizes = 0.02 * np.exp(0.3 * random.standard_normal((rows, 1)))
    return np.float32(sizes * random.standard_normal((rows, cols)))


def llama(blocks=1):
    random = np.random.default_rng(1)
    model = {
        f"{name}.weight": trained(random, 300, WIDTH) for name in ("model.embed_tokens", "lm_head")
    }
    norms = ["model.norm"]
    for block in range(blocks):
        norms += [layer("input_layernorm", block), layer("post_attention_layernorm", block)]
        for name, shape in SHAPES.items():
            model[layer(f"{name}.weight", block)] = trained(random, *shape)
    return model | {f"{name}.weight": np.float32(random.uniform(0.5, 2, WIDTH)) for name in norms}


def nearest_codes(quotients):
    sizes = np.abs(np.abs(quotients)[..., None] - E2M1[:8]).argmin(-1)
    return np.uint8(sizes + 8 * (quotients < 0))


def nvfp4(w, rounding=lambda w, steps: nearest_codes(w / steps), amax=None):
    """Codes one to a byte, block scales and the tensor scale."""
    tensor_scale = np.float32((amax or np.abs(w).max()) / np.float32(2688))
    maxima = np.abs(w).reshape(len(w), -1, 16).max(-1)
    scales = (maxima / (6 * tensor_scale)).astype(E4M3)
    steps = np.repeat(np.float32(scales) * tensor_scale, 16, 1)
    return rounding(w, steps), scales, np.asarray(tensor_scale)


def values_of(codes, scales, tensor_scale):
    return E2M1[codes] * np.repeat(np.float32(scales) * tensor_scale, 16, 1)


def packed(codes):
    return codes[..., ::2] | codes[..., 1::2] << 4


def swizzled(scales):
    """The 128x4 order of cuBLAS, padded."""
    padded = np.pad(scales.view(np.uint8), [(0, -len(scales) % 128), (0, -scales.shape[1] % 4)])
    tiles = padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4)
    return tiles.reshape(padded.shape).view(E4M3)


def modelopt_entries(name, codes, scales, tensor_scale):
    return {name: packed(codes), f"{name}_scale": scales, f"{name}_scale_2": tensor_scale}


def to_nvfp4(model, **how):
    amax = max(np.abs(w).max() for name, w in model.items() if "_proj" in name)
    stored = dict(model)
    for name, w in model.items():
        if name.endswith("_proj.weight"):
            stored |= modelopt_entries(name, *nvfp4(w, amax=amax, **how))
    return stored


def to_fp8(model):
    stored = dict(model)
    for name, w in model.items():
        if name.endswith("_proj.weight"):
            scales = np.abs(w).max(1, keepdims=True) / np.float32(448)
            stored |= {name: (w / scales).astype(E4M3), f"{name}_scale": scales}
    return stored


def gptq(w, steps):
    """Frantar et al. (2022), on inputs whose channels are correlated."""
    random = np.random.default_rng(2)
    cols = w.shape[1]
    x = (
        random.standard_normal((2 * cols, cols))
        + random.standard_normal((2 * cols, 8)) @ random.standard_normal((8, cols)) / 2
    )
    hessian = x.T @ x
    factor = np.linalg.cholesky(
        np.linalg.inv(hessian + 0.01 * hessian.trace() / cols * np.eye(cols))
    ).T
    w, codes = np.float64(w), np.empty(w.shape, np.uint8)
    for col in range(cols):
        codes[:, col] = nearest_codes(w[:, col] / steps[:, col])
        error = (w[:, col] - E2M1[codes[:, col]] * steps[:, col]) / factor[col, col]
        w[:, col:] -= np.outer(error, factor[col, col:])
    return codes


def save_model(folder, entries, config=None, metadata=None):
    write_safetensors(folder / "model.safetensors", entries, metadata)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def report(*words):
    """The exit status and the JSON."""
    line = [BUILD / "fp4lab", *map(str, words), "--json", "-"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
