"""`audit` passes nothing that it did not examine, and doubts nothing that is sound."""

import fp4lab
import numpy as np
import pytest
from checkpoints import (
    E4M3,
    INNER,
    WIDTH,
    gptq,
    layer,
    llama,
    modelopt_entries,
    nearest_codes,
    nvfp4,
    report,
    save_model,
    to_fp8,
    to_nvfp4,
)

UP = layer("mlp.up_proj.weight")
DOWN = layer("mlp.down_proj.weight")
NORM = layer("post_attention_layernorm.weight")
ROTATED = {
    "quantization_config": {"quant_method": "modelopt", "transform_config": {"config_groups": {}}}
}


@pytest.fixture
def audit(tmp_path):
    """The verdict, and the ids of each tensor that has any."""

    def run(stored, original=None, config=None):
        words = [save_model(tmp_path / "q", stored, config)]
        if original is not None:
            words += ["--original", save_model(tmp_path / "o", original)]
        status, found = report("audit", *words)
        assert status == (found["verdict"] not in {"exact", "close"})
        return found["verdict"], {
            each["tensor"]: each["ids"] for each in found["results"] if each["ids"]
        }

    return run


@pytest.fixture(params=[to_nvfp4, to_fp8])
def quantize(request):
    return request.param


def without(model, text):
    return {name: values for name, values in model.items() if text not in name}


def test_plain_rounding_passes(audit, quantize):
    assert audit(quantize(llama())) == ("exact", {})
    assert audit(quantize(llama()), llama()) == ("exact", {})


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("qweight", np.int32), ("weight", np.uint8), ("weight", E4M3), ("w_q", np.int8)],
)
def test_codes_in_an_unknown_layout_are_unchecked(audit, quantize, name, dtype):
    strange = {f"other.{name}": np.ones((8, 8), dtype)}
    harmless = {
        "position_ids": np.ones((1, 8), np.int64),
        "h.0.attn.bias": np.ones((1, 1, 8, 8), np.uint8),
    }
    expected = ("unchecked", {f"other.{name}": "unknown-layout"})
    assert audit(quantize(llama()) | strange | harmless) == expected
    assert audit(strange) == expected


def test_an_expert_without_its_input_scale_is_a_fault(audit, normal):
    stored = {}
    for expert in range(3):
        module = layer(f"mlp.experts.{expert}.down_proj")
        stored |= modelopt_entries(f"{module}.weight", *nvfp4(normal(16, 32)))
        stored[f"{module}.input_scale"] = np.float32([0.01])
    assert audit(stored) == ("exact", {})
    assert audit(without(stored, "1.down_proj.input")) == (
        "fault",
        {layer("mlp.experts.1.down_proj.weight"): "input-scale"},
    )
    assert audit(without(stored, "input")) == ("exact", {})


def test_zero_codes_pass_only_if_the_original_is_zero(audit, quantize):
    stored = quantize(llama())
    stored[DOWN] = np.zeros_like(stored[DOWN])
    assert audit(stored) == ("unchecked", {DOWN: "all-zero"})
    assert audit(stored, llama()) == ("fault", {DOWN: "unwritten"})
    assert audit(stored, llama() | {DOWN: np.zeros((WIDTH, INNER), np.float32)}) == ("exact", {})


def test_a_missing_block_is_named(audit, quantize):
    original = llama(blocks=2)
    stored = without(quantize(original), "layers.1.")
    assert audit(stored, original) == (
        "unchecked",
        {name: "missing" for name in original if "layers.1." in name},
    )
    config = {"num_hidden_layers": 2, "quantization_config": {"quant_method": "modelopt"}}
    assert audit(stored, config=config) == ("unchecked", {"model.layers.1": "missing"})


def test_a_tied_head_may_be_on_either_side_alone(audit):
    both = llama() | {"lm_head.weight": llama()["model.embed_tokens.weight"]}
    assert audit(to_nvfp4(both), without(both, "lm_head")) == ("exact", {})
    assert audit(without(to_nvfp4(both), "lm_head"), both) == ("exact", {})
    assert audit(without(to_nvfp4(llama()), "lm_head"), llama()) == (
        "unchecked",
        {"lm_head.weight": "missing"},
    )


@pytest.mark.parametrize("name", ["lm_head.weight", NORM])
def test_floats_are_examined_too(audit, name):
    stored = to_nvfp4(llama())
    stored[name] = stored[name].copy()
    stored[name].flat[5] *= 1.01
    assert audit(stored, llama()) == ("fault", {name: "changed"})
    stored[name].flat[5] = np.nan
    assert audit(stored, llama()) == audit(stored) == ("fault", {name: "non-finite"})
    assert audit(to_nvfp4(llama()), without(llama(), name)) == (
        "unchecked",
        {name: "not-in-original"},
    )


def test_faults_of_fp8_weights_are_named(audit):
    sound = to_fp8(llama())
    scales = f"{UP}_scale"
    assert audit(sound | {scales: 1 / sound[scales]})[1] == {UP: "reciprocal-tensor-scale"}
    assert audit(sound | {scales: np.ones_like(sound[scales])})[1] == {UP: "tensor-scale"}
    assert audit(sound | {scales: sound[scales][:7]})[1] == {UP: "shape"}
    assert audit(sound | {scales: sound[scales] * 2}, llama())[1] == {UP: "tensor-scale"}
    assert audit(sound | {scales: sound[scales][::-1]}, llama())[0] == "fault"
    clipped = np.clip(np.float32(sound[UP]) * 3, -448, 448).astype(E4M3)
    assert audit(sound | {UP: clipped, scales: sound[scales] / 3})[1] == {UP: "overflow"}
    for byte, finding in (0x7F, "non-finite"), (sound[UP].view(np.uint8)[3, 4] ^ 1, "unexplained"):
        codes = sound[UP].copy()
        codes.view(np.uint8)[3, 4] = byte
        assert audit(sound | {UP: codes}, llama()) == ("fault", {UP: finding})


def test_an_fp8_model_with_nvfp4_experts_must_say_so(audit, normal):
    expert = "layers.0.ffn.experts.0.w1.weight"
    stored = modelopt_entries(expert, *nvfp4(normal(16, 32))) | {
        "layers.0.attn.wo.weight": normal(144, 32).astype(E4M3),
        "layers.0.attn.wo.weight_scale_inv": np.float32([[0.01], [0.02]]),
    }
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    mixed = section | {"moe_quant_algo": "NVFP4"}
    assert audit(stored, config={"quantization_config": mixed}) == ("exact", {})
    assert audit(stored, config={"quantization_config": section}) == ("fault", {expert: "config"})
    wrong = mixed | {"weight_block_size": [64, 64]}
    assert audit(stored, config={"quantization_config": wrong})[1] == {
        "layers.0.attn.wo.weight": "config"
    }


@pytest.fixture(scope="module")
def calibrated():
    return to_nvfp4(llama(), rounding=gptq)


def test_error_feedback_is_no_fault(audit, calibrated):
    verdict, ids = audit(calibrated, llama())
    assert (verdict, list(ids.values())) == ("close", ["calibrated"] * 7)


def swap_nibbles(codes, _):
    codes[:] = codes << 4 | codes >> 4


def zero_a_row(codes, _):
    codes[9] = 0


def flip_a_block(codes, _):
    codes[9, 8:16] ^= 0x88


def raise_a_scale(_, scales):
    scales.view(np.uint8)[9, 3] += 16


def double_a_row(_, scales):
    scales.view(np.uint8)[9] += 8


def shift_the_scales(_, scales):
    scales[:] = np.roll(scales, 1, 0)


def zero_the_last_columns(codes, _):
    codes[:, -2:] = 0


def flip_a_column(codes, _):
    codes[:, 7] ^= 0x08


def lose_some_blocks(codes, scales):
    codes[9, :16], scales[9, :2] = 0, 0


def halve_a_row(_, scales):
    scales.view(np.uint8)[9] -= 8


def flip_signs(codes, _):
    codes[np.random.default_rng(0).random(codes.shape) < 0.01] ^= 0x08


@pytest.mark.parametrize(
    "damage",
    [
        swap_nibbles,
        zero_a_row,
        flip_a_block,
        raise_a_scale,
        double_a_row,
        shift_the_scales,
        flip_signs,
        zero_the_last_columns,
        flip_a_column,
        lose_some_blocks,
        halve_a_row,
    ],
)
def test_damage_does_not_hide_behind_error_feedback(audit, calibrated, damage):
    codes, scales = calibrated[UP].copy(), calibrated[f"{UP}_scale"].copy()
    damage(codes, scales)
    verdict, ids = audit(calibrated | {UP: codes, f"{UP}_scale": scales}, llama())
    assert verdict == "fault"
    assert [name for name in ids if ids[name] != "calibrated"] == [UP]


def test_noise_is_not_taken_for_error_feedback(audit):
    random = np.random.default_rng(3)
    noisy = to_nvfp4(
        llama(),
        rounding=lambda w, steps: nearest_codes(w / steps + 0.25 * random.standard_normal(w.shape)),
    )
    verdict, ids = audit(noisy, llama())
    assert (verdict, list(ids.values())) == ("unchecked", ["adjusted"] * 7)


def smoothed(skip=()):
    """As AWQ does: from the norm into gate and up, and from up into down."""
    random = np.random.default_rng(4)
    outer, inner = (np.float32(np.exp(0.4 * random.standard_normal(n))) for n in (WIDTH, INNER))
    factors = {
        NORM: 1 / outer,
        layer("mlp.gate_proj.weight"): outer,
        UP: outer / inner[:, None],
        DOWN: inner,
    }
    return {name: w if name in skip else w * factors.get(name, 1) for name, w in llama().items()}


def test_smoothing_passes_only_where_it_is_undone(audit, quantize):
    verdict, ids = audit(quantize(smoothed()), llama())
    assert (verdict, list(ids.values())) == ("close", ["smoothed"] * 4)
    for name in ids:
        assert audit(quantize(smoothed(skip=[name])), llama())[0] == "fault", name


def test_smoothing_may_be_followed_by_error_feedback(audit):
    verdict, ids = audit(to_nvfp4(smoothed(), rounding=gptq), llama())
    assert (verdict, ids[UP]) == ("close", "smoothed calibrated")


def orthogonal(size):
    return np.float32(np.linalg.qr(np.random.default_rng(5).standard_normal((size, size)))[0])


def rotated(skip=()):
    """As QuaRot does, with the norms' gains moved into the layers after them."""
    model, rotation = llama(), orthogonal(WIDTH)
    changed = {}
    for name, w in model.items():
        if "norm" in name:
            changed[name] = np.ones_like(w)
        elif "o_proj" in name or "down_proj" in name:
            changed[name] = rotation.T @ w
        else:
            norm = (
                NORM
                if "mlp" in name
                else layer("input_layernorm.weight")
                if "attn" in name
                else "model.norm.weight"
            )
            changed[name] = (w if "embed" in name else w * model[norm]) @ rotation
    return changed | {name: model[name] for name in skip}


def test_a_rotation_passes_only_if_the_whole_model_follows_it(audit, quantize):
    verdict, ids = audit(quantize(rotated()), llama())
    assert (verdict, ids) == ("close", dict.fromkeys(llama(), "rotated"))
    for name in (UP, DOWN, NORM, "lm_head.weight", "model.embed_tokens.weight"):
        assert audit(quantize(rotated(skip=[name])), llama())[0] == "fault", name


@pytest.mark.parametrize("damage", [swap_nibbles, zero_a_row])
def test_damage_is_no_rotation(audit, damage):
    stored = to_nvfp4(rotated())
    damage(stored[UP], None)
    verdict, ids = audit(stored, llama())
    assert verdict == "fault"
    assert [name for name in ids if ids[name] != "rotated"] == [UP]


def test_a_rotation_as_the_model_runs_needs_its_matrix(audit):
    rotation = orthogonal(32)
    stored = to_nvfp4(
        llama() | {DOWN: (llama()[DOWN].reshape(-1, 32) @ rotation).reshape(WIDTH, -1)}
    )
    matrix = {layer("mlp.down_proj.R4_input.weight"): rotation * np.float32(32**0.5)}
    assert audit(stored | matrix, llama()) == ("close", {DOWN: "rotated"})
    assert audit(stored, llama())[0] == "fault"
    assert audit(stored, llama(), ROTATED) == ("unchecked", {DOWN: "rotated"})


@pytest.mark.parametrize("factor", [0, 1e-3])
def test_rows_that_their_scales_lose_are_a_fault(audit, factor):
    stored = to_fp8(llama())
    stored[f"{UP}_scale"][7] *= factor
    stored[UP][7] = 448 * np.sign(llama()[UP][7] * factor)
    assert audit(stored, llama()) == ("fault", {UP: "tensor-scale"})


@pytest.mark.parametrize("part", ["layers.1.mlp.up_proj", "embed_tokens", "model.norm"])
def test_a_module_that_the_config_implies_is_missed(audit, part):
    config = {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "quantization_config": {"quant_method": "modelopt"},
    }
    stored = to_nvfp4(llama(blocks=2))
    assert audit(stored, config=config) == ("exact", {})
    name = f"model.{part.removeprefix('model.')}"
    assert audit(without(stored, part), config=config) == ("unchecked", {name: "missing"})


def test_other_entries_that_cannot_be_right(audit):
    stored = to_fp8(llama()) | {"scaled_fp8": np.zeros(0, E4M3)}
    assert audit(stored, llama()) == ("exact", {})
    assert audit(stored | {"attn.k_scale": np.float32([0])})[1] == {"attn.k_scale": "tensor-scale"}
    assert audit(stored | {NORM: np.ones(WIDTH, np.int8)}, llama())[1] == {NORM: "unknown-layout"}
    words = {
        "a.weight_packed": np.zeros((4, 2), np.int32),
        "a.weight_scale": np.ones((4, 1), np.float32) / 9,
    }
    assert audit(words | {"a.weight_shape": np.int64([4, 16])})[1] == {"a.weight": "unwritten"}


@pytest.mark.parametrize(
    ("own", "exported"),
    [("mxfp4:rule=best", "mxfp4"), ("fp8:block=row", "nvfp4"), ("nvfp4:rule=best", "nvfp4")],
)
def test_a_file_of_quantize_serves_as_the_original(own, exported, tmp_path):
    model = save_model(tmp_path / "model", llama(), {"model_type": "llama"})
    first, other, out = tmp_path / "first.safetensors", tmp_path / "other", tmp_path / "out"
    report("quantize", model, "-s", own, "-o", first)
    report(
        "quantize", first, "-s", exported, "--layout", "modelopt", "--template", model, "-o", out
    )
    status, found = report("audit", out, "--original", first)
    assert (status, len(found["results"])) == (0, 7)
    # Fused layers come to share their largest tensor scale.
    changed = {each["ids"] for each in found["results"] if each["verdict"] != "exact"}
    assert changed == ({"rescaled"} if own.startswith("nvfp4") else set())

    save_model(other, llama() | {UP: llama()[UP][::-1].copy()})
    report("quantize", other, "-s", own, "-o", first)
    status, found = report("audit", out, "--original", first)
    assert status == 1
    assert UP in [each["tensor"] for each in found["results"] if each["verdict"] == "fault"]


@pytest.mark.filterwarnings("ignore:took the linear weights")
@pytest.mark.parametrize("layout", [None, "modelopt"])
def test_a_checkpoint_does_not_vouch_for_itself(layout, tmp_path):
    model = save_model(tmp_path / "model", llama(), {"model_type": "llama"})
    out, copy = tmp_path / "out", tmp_path / "copy"
    for path in (out, copy):
        fp4lab.export(model, path, "nvfp4", layout=layout)
    assert fp4lab.audit(out, model)["notes"] == []
    with pytest.raises(ValueError, match="cannot be its own original"):
        fp4lab.audit(out, out)
    with pytest.warns(UserWarning, match="the original is quantized too"):
        fp4lab.audit(out, copy)
