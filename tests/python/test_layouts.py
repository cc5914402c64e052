"""Published layouts, written here by hand, decode to the weights that they stand for."""

import fp4lab
import numpy as np
import pytest
from checkpoints import (
    E4M3,
    modelopt_entries,
    nvfp4,
    packed,
    report,
    save_model,
    swizzled,
    trained,
    values_of,
)


@pytest.fixture
def weight():
    return lambda rows, cols: trained(np.random.default_rng(rows), rows, cols)


@pytest.fixture
def decodes(tmp_path):
    """Asserts that both Python and `dequantize` give the values, and returns the audit."""

    def check(entries, expected, metadata=None, original=None, name="a.weight"):
        folder = save_model(tmp_path / "q", entries, metadata=metadata)
        assert report("dequantize", folder, "-o", tmp_path / "values")[0] == 0
        for path in (folder, tmp_path / "values"):
            found = fp4lab.load(path)
            np.testing.assert_array_equal(found[name], expected, strict=True)
            assert not [each for each in found if "scale" in each or "quant" in each]
        more = (
            [] if original is None else ["--original", save_model(tmp_path / "o", {name: original})]
        )
        return report("audit", folder, *more)[1]

    return check


@pytest.mark.parametrize("shape", [(128, 64), (48, 96)])
@pytest.mark.parametrize("in_header", [False, True])
def test_comfyui(decodes, weight, shape, in_header):
    codes, scales, tensor_scale = nvfp4(weight(*shape))
    entries = {
        "a.weight": codes[:, ::2] << 4 | codes[:, 1::2],
        "a.weight_scale": swizzled(scales),
        "a.weight_scale_2": tensor_scale,
    }
    if not in_header:
        entries["a.comfy_quant"] = np.frombuffer(b'{"format": "nvfp4"}', np.uint8)
    metadata = {"_quantization_metadata": "{}"} if in_header else None
    found = decodes(entries, values_of(codes, scales, tensor_scale), metadata, weight(*shape))
    assert (found["verdict"], found["results"][0]["layout"]) == ("exact", "comfyui")


@pytest.mark.parametrize(
    ("metadata", "ids"),
    [(None, "scale-layout"), ({"quantization_config": "{}", "_quantization_metadata": "{}"}, "")],
    ids=["undeclared", "single-file-export"],
)
def test_the_values_tell_the_order_of_scales(decodes, weight, metadata, ids):
    codes, scales, tensor_scale = nvfp4(weight(256, 256))
    values = values_of(codes, scales, tensor_scale)
    found = decodes(
        modelopt_entries("a.weight", codes, swizzled(scales), tensor_scale), values, metadata
    )
    assert found["results"][0]["ids"] == ids
    assert (
        decodes(modelopt_entries("a.weight", codes, scales, tensor_scale), values, metadata)[
            "verdict"
        ]
        == "exact"
    )


def test_a_weight_without_a_pattern_follows_the_rest_of_its_file(decodes, weight, normal):
    codes, scales, tensor_scale = nvfp4(normal(128, 128))
    values = values_of(codes, scales, tensor_scale)
    assert (
        decodes(modelopt_entries("a.weight", codes, scales, tensor_scale), values)["verdict"]
        == "exact"
    )
    other = nvfp4(weight(48, 96))
    entries = modelopt_entries("a.weight", codes, swizzled(scales), tensor_scale)
    entries |= modelopt_entries("b.weight", other[0], swizzled(other[1]), other[2])
    assert decodes(entries, values)["verdict"] == "exact"


def test_padding_is_left_out(decodes, weight):
    codes, scales, tensor_scale = nvfp4(weight(20, 48))
    padded = np.pad(scales.view(np.uint8), [(0, 12), (0, 13)]).view(E4M3)
    entries = modelopt_entries(
        "a.weight", np.pad(codes, [(0, 12), (0, 16)]), swizzled(padded), tensor_scale
    )
    assert (
        decodes(entries, values_of(codes, scales, tensor_scale), original=weight(20, 48))["verdict"]
        == "exact"
    )


@pytest.mark.parametrize("rows", [64, 600])
def test_fused_experts_keep_the_models_axes(decodes, weight, rows):
    stack = np.stack([weight(rows, 512), 2 * weight(rows, 512)[::-1]])
    codes, scales, tensor_scale = nvfp4(stack.reshape(-1, 512))
    name = "experts.down_proj"

    def turned(matrix):
        return matrix.reshape(2, rows, -1).transpose(0, 2, 1)

    entries = {
        name: turned(packed(codes)),
        f"{name}_weight_scale": turned(scales),
        f"{name}_weight_scale_2": tensor_scale,
    }
    values = turned(values_of(codes, scales, tensor_scale))
    assert decodes(entries, values, original=turned(stack), name=name)["verdict"] == "exact"


@pytest.mark.parametrize(
    ("suffix", "block", "shape"),
    [
        ("weight_scale", (192, 200), ()),
        ("weight_scale", (1, 200), (192,)),
        ("weight_scale", (1, 40), (192, 5)),
        ("weight_scale", (128, 128), (2, 1, 2, 1)),
        ("weight_scale_inv", (128, 128), (2, 2)),
        ("scale_weight", (192, 200), (1,)),
    ],
)
def test_fp8(decodes, weight, suffix, block, shape):
    w = weight(192, 200)
    rows, cols = (np.arange(0, size, step) for size, step in zip(w.shape, block, strict=True))
    scales = np.maximum.reduceat(np.maximum.reduceat(np.abs(w), rows), cols, 1) / np.float32(448)
    steps = np.kron(scales, np.ones(block, np.float32))[:192, :200]
    codes = (w / steps).astype(E4M3)
    entries = {"a.weight": codes, f"a.{suffix}": scales.reshape(shape)}
    assert decodes(entries, np.float32(codes) * steps, original=w)["verdict"] == "exact"


def words(integers, bits):
    """From the low bits up, offset to be unsigned, as compressed-tensors packs each row."""
    count = 32 // bits
    unsigned = np.pad(
        np.int64(integers) + 2 ** (bits - 1), [(0, 0), (0, -integers.shape[1] % count)]
    )
    sums = (unsigned.reshape(len(integers), -1, count) << bits * np.arange(count)).sum(-1)
    return sums.astype(np.uint32).view(np.int32)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_integers_in_words(decodes, weight, bits, has_zero_points, is_shuffled):
    w, random = weight(21, 90), np.random.default_rng(bits)
    groups = np.int32(np.arange(90) // 30)
    if is_shuffled:
        random.shuffle(groups)
    most = 2 ** (bits - 1) - 1
    scales = np.float32(np.stack([np.abs(w[:, groups == g]).max(1) for g in range(3)], 1) / most)
    zeros = np.float32(random.integers(-1, 2, scales.shape) * has_zero_points)
    codes = np.clip(np.rint(w / scales[:, groups] + zeros[:, groups]), -most - 1, most)
    entries = {
        "a.weight_packed": words(codes, bits),
        "a.weight_scale": scales,
        "a.weight_shape": np.int64(w.shape),
    }
    if has_zero_points:
        entries["a.weight_zero_point"] = words(zeros.T, bits).T
    if is_shuffled:
        entries["a.weight_g_idx"] = groups
    found = decodes(entries, (codes - zeros[:, groups]) * scales[:, groups], original=w)
    assert (found["verdict"], found["results"][0]["format"]) == ("exact", f"int{bits}")


@pytest.mark.parametrize("leaf", ["weight_scale2", "global_scale", "alpha"])
@pytest.mark.parametrize("scale_type", [E4M3, np.uint8])
def test_a_tensor_scale_under_another_name_is_not_taken_as_one(tmp_path, weight, leaf, scale_type):
    codes, scales, tensor_scale = nvfp4(weight(16, 64))
    entries = {
        "a.weight": packed(codes),
        "a.weight_scale": scales[:, :2].view(scale_type),
        f"a.{leaf}": tensor_scale,
    }
    folder = save_model(tmp_path, entries)
    status, found = report("audit", folder)
    assert (status, found["results"][0]["ids"]) == (1, "tensor-scale")
    assert f"'a.{leaf}'" in found["results"][0]["summary"]
    assert fp4lab.load(folder)["a.weight"].dtype == np.uint8


@pytest.mark.parametrize("tile", [(1, 128), (96, 96), (1, 96)])
def test_the_configuration_settles_the_size_of_a_tile(tmp_path, normal, tile):
    codes, scales = normal(192, 192).astype(E4M3), np.abs(normal(192 // tile[0], 2))
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": tile}}
    folder = save_model(tmp_path, {"a.weight": codes, "a.weight_scale_inv": scales}, config)
    steps = np.kron(scales, np.ones(tile, np.float32))[:, :192]
    np.testing.assert_array_equal(fp4lab.load(folder)["a.weight"], np.float32(codes) * steps)


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4"])
def test_our_own_tensors_are_not_taken_for_a_damaged_layout(tmp_path, weight, scheme):
    folder = save_model(tmp_path / "m", {"q_proj": weight(8, 64), "in_proj_weight": weight(4, 64)})
    report("quantize", folder, "-s", scheme, "-o", tmp_path / "q")
    assert report("dequantize", tmp_path / "q", "-o", tmp_path / "values")[0] == 0
    assert report("audit", tmp_path / "q", "--original", folder)[1]["verdict"] == "exact"
