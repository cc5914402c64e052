"""Which tensors of a model `analyze` and `quantize` take, and along which axis."""

import fp4lab
import numpy as np
import pytest
from checkpoints import llama, report, save_model, to_fp8, to_nvfp4

LINEAR = [name for name in llama() if "_proj" in name]


@pytest.fixture
def gpt2(normal):
    return {
        "wte.weight": normal(50, 32),
        "h.0.ln_1.weight": normal(32),
        "h.0.attn.bias": np.tril(np.ones((1, 1, 16, 16), np.float32)),
        "h.0.attn.c_attn.weight": normal(32, 96),
        "h.0.attn.c_attn.bias": normal(96),
        "h.0.attn.c_proj.weight": normal(32, 32),
        "h.0.mlp.c_fc.weight": 100 * normal(32, 128) ** 3,
    }


def sqnr(x):
    error = np.float64(fp4lab.quantize(x, "nvfp4").dequantize()) - x
    return 10 * np.log10(np.square(np.float64(x)).sum() / np.square(error).sum())


def test_every_front_end_takes_the_linear_weights_along_their_inputs(gpt2, tmp_path):
    folder = save_model(tmp_path, gpt2)
    status, found = report("analyze", folder, "-s", "nvfp4")
    assert status == 0
    reports = [(found["results"], found["totals"], found["skipped"])]
    reports += [
        (each, each.totals, each.skipped)
        for each in (fp4lab.analyze(x, "nvfp4") for x in (folder, gpt2))
    ]
    expected = {name: sqnr(w.T) for name, w in gpt2.items() if ".c_" in name and w.ndim == 2}
    for results, totals, skipped in reports:
        assert {each["tensor"]: each["sqnr_db"] for each in results} == pytest.approx(expected)
        assert [(each["role"], each["axis"]) for each in results] == [
            ("attention", 0),
            ("attention", 0),
            ("mlp", 0),
        ]
        assert totals[0]["mean_sqnr_db"] == pytest.approx(np.mean(list(expected.values())))
        assert totals[0]["sqnr_db"] == pytest.approx(expected["h.0.mlp.c_fc.weight"], abs=0.01)
        assert [each["role"] for each in skipped] == ["embedding", "norm", "buffer", "bias"]


def test_what_is_named_is_taken_whatever_its_role(gpt2, tmp_path):
    folder = save_model(tmp_path, gpt2)
    by_command = report("analyze", folder, "-s", "nvfp4", "--tensors", "*", "--block-axis", "-1")[
        1
    ]["results"]
    for results in (by_command, fp4lab.analyze(gpt2, "nvfp4", include="*", block_axis=-1)):
        assert [(each["tensor"], each["axis"]) for each in results] == [
            (name, w.ndim - 1) for name, w in gpt2.items()
        ]
    assert [each["axis"] for each in fp4lab.analyze(gpt2, "nvfp4", include=["wte*", "*fc*"])] == [
        1,
        0,
    ]
    with pytest.raises(ValueError, match="no tensor's name matches 'wpe'"):
        fp4lab.analyze(gpt2, include="wpe")


def test_a_dump_is_taken_whole(normal, tmp_path):
    dump = {"x": normal(4, 32), "norm": normal(32), "fc.weight": normal(8, 32)}
    for results in (
        report("analyze", save_model(tmp_path, dump), "-s", "fp8")[1]["results"],
        fp4lab.analyze(dump, "fp8"),
    ):
        assert [(each["tensor"], each["role"]) for each in results] == [
            (name, "tensor") for name in dump
        ]


def test_quantize_changes_only_the_linear_weights(gpt2, tmp_path):
    _, found = report("quantize", save_model(tmp_path / "m", gpt2), "-o", tmp_path / "q")
    report("dequantize", tmp_path / "q", "-o", tmp_path / "values")
    values = fp4lab.load(tmp_path / "values")
    skipped = [each["tensor"] for each in found["skipped"]]
    assert len(skipped) == 4
    for name, w in gpt2.items():
        expected = w if name in skipped else fp4lab.quantize(w.T, "nvfp4").dequantize().T
        assert values[name].tobytes() == expected.tobytes()


def test_a_models_layers_draw_their_own_random_bits(normal, tmp_path):
    w = normal(16, 64)
    folder = save_model(tmp_path / "m", {"fc1.weight": w, "fc2.weight": w})
    report("quantize", folder, "-s", "nvfp4:round=stochastic", "-o", tmp_path / "q")
    first, second = fp4lab.load(tmp_path / "q").values()
    assert np.mean(first.codes != second.codes) > 0.3
    assert report("check", folder, tmp_path / "q")[1]["verdict"] == "exact"


@pytest.mark.parametrize("quantize", [to_nvfp4, to_fp8])
def test_totals_cover_every_quantized_weight(quantize, tmp_path):
    stored = quantize(llama()) | {LINEAR[0].replace("weight", "input_scale"): np.float32([0.1])}
    folder = save_model(tmp_path, stored)
    assert [each["tensor"] for each in fp4lab.analyze(folder, "fp8")] == LINEAR
    assert report("analyze", folder)[1]["totals"][0]["tensors"] == len(LINEAR)

    save_model(
        tmp_path, {name: x for name, x in stored.items() if not name.startswith(f"{LINEAR[1]}_")}
    )
    status, found = report("analyze", folder)
    assert status == 2
    assert LINEAR[1] in found["errors"][0]
    for source in (folder, stored):
        with pytest.raises(ValueError, match="cannot be read as floats"):
            fp4lab.analyze(source)
