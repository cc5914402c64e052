"""Files that the gguf package writes."""

import json
import subprocess

import pytest

np = pytest.importorskip("numpy")
gguf = pytest.importorskip("gguf")
safetensors = pytest.importorskip("safetensors.numpy")

Type = gguf.GGMLQuantizationType


def write(path, tensors, alignment=None, **options):
    """`tensors` gives each name an array and, if that holds raw bytes, their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_token_list([f"token {i}" for i in range(50_000)])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float64("pi", 3.25)
    writer.add_bool("flag", True)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def report(binary, *arguments):
    done = subprocess.run([binary, *arguments, "--json", "-"], check=True, capture_output=True)
    return json.loads(done.stdout)


def test_every_type_is_listed_with_its_shape_and_size(binary, tmp_path):
    # The package's size of Q8_1, which no model is stored in, is not ggml's.
    sizes = {kind: size for kind, size in gguf.GGML_QUANT_SIZES.items() if kind != Type.Q8_1}
    tensors = {
        kind.name: (np.zeros((3, 512 // values * size), np.uint8), kind)
        for kind, (values, size) in sizes.items()
    }
    found = report(binary, "inspect", write(tmp_path / "m.gguf", tensors))
    assert {x["tensor"]: (x["dtype"], x["shape"], x["bytes"]) for x in found["results"]} == {
        name: (name, [3, 512], data.nbytes) for name, (data, _) in tensors.items()
    }
    assert found["sources"][0]["metadata"]["nested"] == "[[1, 2], [3]]"


@pytest.mark.parametrize(
    "options",
    [{}, {"alignment": 4096}, {"endianess": gguf.GGUFEndian.BIG}, {"split_max_tensors": 1}],
    ids=["plain", "aligned", "big-endian", "split"],
)
def test_values_are_the_packages(binary, seed, tmp_path, options):
    random = np.random.default_rng(seed)
    floats = random.standard_normal((2, 5, 128)).astype(np.float32)
    mxfp4 = gguf.quantize(floats, Type.MXFP4)
    # The package only decodes NVFP4, and any bytes will do but a scale with its sign set.
    nvfp4 = random.integers(0, 256, (2, 5, 2, 36), np.uint8)
    nvfp4[..., :4] &= 0x7F
    nvfp4 = nvfp4.reshape(2, 5, 72)
    scale = np.array([3e-4, 7e-5], np.float32)
    folder = tmp_path / "model"
    folder.mkdir()
    tensors = {
        "half": (floats.astype(np.float16), None),
        "mx.weight": (mxfp4, Type.MXFP4),
        "nv.weight": (nvfp4, Type.NVFP4),
        "nv.scale": (scale, None),
    }
    write(folder / "m.gguf", tensors, **options)
    report(binary, "dequantize", folder, "-o", tmp_path / "values.safetensors")
    ours = safetensors.load_file(tmp_path / "values.safetensors")
    theirs = {
        "half": floats.astype(np.float16),
        "mx.weight": gguf.dequantize(mxfp4, Type.MXFP4),
        "nv.weight": gguf.dequantize(nvfp4, Type.NVFP4) * scale[:, None, None],
    }
    assert {name: (x.shape, x.tobytes()) for name, x in ours.items()} == {
        name: (x.shape, x.tobytes()) for name, x in theirs.items()
    }


def test_audit_names_ggml(binary, seed, tmp_path):
    floats = np.random.default_rng(seed).standard_normal((4, 64, 256)).astype(np.float16)
    blocks = gguf.quantize(floats.astype(np.float32), Type.MXFP4)
    original = write(tmp_path / "f16.gguf", {"w.weight": (floats, None)})
    quantized = write(tmp_path / "fp4.gguf", {"w.weight": (blocks, Type.MXFP4)})
    found = report(binary, "audit", quantized, "--original", original)
    assert (found["verdict"], found["matches"]) == ("exact", ["mxfp4:dialect=ggml"])
