"""`fp4lab.calibrate`. The arithmetic itself is held to the textbook in tests/calibrate."""

import fp4lab
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def w(normal):
    return normal(24, 64)


@pytest.fixture
def inputs(normal):
    """Each call gives new rows, whose channels mix the same eight sources."""
    mixing = normal(8, 64)
    return lambda rows: normal(rows, 8) @ mixing + 0.3 * normal(rows, 64)


def output_error(quantized, x, y):
    return np.sum((x.astype(np.float64) @ quantized.dequantize().T - y) ** 2)


def stored(quantized):
    return [np.asarray(each).tobytes() for each in (quantized.codes, quantized.scales)]


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "nvfp4:block=16x16,rht=16"])
def test_each_method_improves_on_the_last_on_other_rows(w, inputs, scheme):
    x, unseen = inputs(256), inputs(256)
    found = [fp4lab.calibrate(w, x, scheme, each) for each in ("nearest", "search", "gptq")]
    nearest, search, gptq = (output_error(each, unseen, unseen @ w.T) for each in found)
    assert stored(found[0]) == stored(fp4lab.quantize(w, scheme))
    assert stored(found[2]) == stored(fp4lab.calibrate(w, x, scheme, threads=3))
    assert 3 * gptq < search < nearest


def test_batches_strides_and_types_change_nothing(w, inputs):
    x = inputs(64)
    found = fp4lab.calibrate(np.asfortranarray(w), x.astype(np.float64).reshape(4, 16, 64), "nvfp4")
    assert stored(found) == stored(fp4lab.calibrate(w, x, "nvfp4"))


def test_outputs_are_aimed_at(w, inputs, normal):
    other = w + 0.2 * normal(*w.shape)
    x, unseen = inputs(256), inputs(64)
    aimed = fp4lab.calibrate(w, x, "nvfp4", outputs=(x @ other.T).reshape(2, 128, 24))
    plain = fp4lab.calibrate(w, x, "nvfp4")
    y = unseen @ other.T
    assert 10 * output_error(aimed, unseen, y) < output_error(plain, unseen, y)


@pytest.mark.parametrize("scheme", ["nvfp4", "nvfp4:global=row,dialect=vllm"])
@pytest.mark.parametrize("part", ["codes", "scales", "tensor_scale"])
def test_a_part_that_is_given_is_kept(w, inputs, normal, scheme, part):
    theirs = getattr(fp4lab.quantize(1.2 * w + 0.05 * normal(*w.shape), scheme), part)
    found = fp4lab.calibrate(w, inputs(64), scheme, **{part: theirs})
    np.testing.assert_array_equal(getattr(found, part), theirs)
    assert np.linalg.norm(found.dequantize() - w) < 0.25 * np.linalg.norm(w)


def test_without_inputs_the_weights_own_error_falls(w):
    found = fp4lab.calibrate(w, None, "nvfp4")
    errors = [np.sum((q.dequantize() - w) ** 2) for q in (found, fp4lab.quantize(w, "nvfp4"))]
    assert errors[0] < 0.85 * errors[1]


def test_too_few_rows_give_a_warning_and_the_search(w, inputs):
    x = inputs(31)
    with pytest.warns(UserWarning, match="too little text.* 32 rows"):
        found = fp4lab.calibrate(w, x, "nvfp4")
    assert stored(found) == stored(fp4lab.calibrate(w, x, "nvfp4", "search"))


def test_an_empty_weight_gives_no_warning(inputs):
    assert fp4lab.calibrate(np.zeros((0, 64)), inputs(64), "nvfp4").shape == (0, 64)
    assert fp4lab.calibrate(np.zeros((3, 0)), np.zeros((64, 0)), "nvfp4").shape == (3, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"method": "gtpq"}, "gptq"),
        ({"w": np.ones(64)}, r"weight \[N, 64\]"),
        ({"x": np.ones((40, 63))}, r"\[40, 63\]"),
        ({"x": np.full((40, 64), np.nan)}, "inputs has a NaN"),
        ({"outputs": np.ones((40, 23))}, r"not \[40, 24\]"),
        ({"scales": np.ones((24, 3), np.uint8)}, "scales"),
        ({"tensor_scale": -1.0}, "negative"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(w, inputs, change, cause):
    with pytest.raises(ValueError, match=cause):
        fp4lab.calibrate(**{"w": w, "x": inputs(40), "scheme": "nvfp4", **change})


def test_the_command_refuses_a_gpu_for_calibration(w, inputs, save, tmp_path):
    recording, out = save(w=w, x=inputs(64)), tmp_path / "out.safetensors"
    for setting in ({"method": "gptq"}, {"keep_scales": recording}, {"text": recording}):
        with pytest.raises(ValueError, match="calibration runs on the CPU, so `device=cuda-sim"):
            fp4lab.export(recording, out, "nvfp4", device="cuda-sim", **setting)
    assert not out.exists()
    assert fp4lab.export(recording, out, "nvfp4", device="cpu", method="gptq")
