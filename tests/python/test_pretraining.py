"""The parity runner, on models small enough for seconds."""

import gzip
import math
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("matplotlib")

import fp4lab.torch  # noqa: E402
from pretraining import Arm, ParityError, Settings, Task, run_parity, text  # noqa: E402
from pretraining.__main__ import main  # noqa: E402
from pretraining.arms import arm_of  # noqa: E402
from pretraining.report import make_report  # noqa: E402
from pretraining.runner import plan_runs, train_runs  # noqa: E402
from pretraining.sizes import Sizes  # noqa: E402
from pretraining.task import next_token_loss, training_batches  # noqa: E402
from pretraining.training import Run, Trainer, has_risen  # noqa: E402
from torch import nn  # noqa: E402

SIZES = Sizes(width=32, heads=2, kv_heads=1, blocks=1, pattern="M-*", state=4, mamba_heads=2)
SHAPE = text.Batching(batch=4, context=16, validation_batches=1)
SETTINGS = Settings(steps=12, learning_rate=0.02, evaluations=3)
WORDS = " ".join(random.Random(0).choices(["four", "bits", "will", "do", "naïvely"], k=600))


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text(WORDS, "utf-8")
    return tmp_path / "words.txt"


def own_task(**changes):
    """With dropout, a layer that is called twice, and a loader that shuffles for each epoch."""

    def make_model():
        twice = nn.Linear(16, 16)
        layers = [nn.Embedding(8, 16), twice, nn.ReLU(True), nn.Dropout(0.1), twice]
        return nn.Sequential(*layers, nn.Linear(16, 8))

    tokens = torch.randint(8, (12, 8), generator=torch.Generator().manual_seed(0))
    pairs = torch.utils.data.TensorDataset(tokens, (tokens + 1) % 8)
    loader = torch.utils.data.DataLoader(pairs, batch_size=4, shuffle=True)
    return replace(Task("own", make_model, loader, [pairs[:]]), **changes)


def train(task, recipe, folder, settings=SETTINGS, seed=0, stop_at=None):
    def after_step(history):
        if history.step == stop_at:
            raise KeyboardInterrupt

    trainer = Trainer(Run(task, arm_of(recipe), seed, settings, folder))
    trainer.train(after_step)
    return trainer


def bits(trainer):
    weights = b"".join(weight.numpy().tobytes() for weight in trainer.model.state_dict().values())
    return weights, repr(trainer.history)


def compare(task, recipes, folder, settings=SETTINGS):
    runs = plan_runs(task, recipes, range(2), settings, folder)
    return make_report(train_runs(runs, jobs=1, quiet=True), runs[0].arm.name)


@pytest.mark.parametrize("model", ["transformer", "hybrid"])
def test_the_loss_falls_and_a_repeat_gives_the_same_bits(model, words, tmp_path):
    task = text.text_task(words, model, SIZES, SHAPE)
    first, second = (train(task, "te_nvfp4", tmp_path / name) for name in "ab")
    curve = first.history.curve
    assert [(at["step"], at["tokens"]) for at in curve] == [(0, 0), (4, 256), (8, 512), (12, 768)]
    assert curve[0]["val_loss"] == pytest.approx(math.log(256), abs=0.1)
    assert curve[-1]["val_loss"] < 3
    assert bits(first) == bits(second)


@pytest.mark.parametrize(("model", "stop_at"), [("transformer", 6), ("hybrid", 4), ("own", 9)])
def test_a_resumed_run_equals_an_unbroken_one(model, stop_at, words, tmp_path):
    task = own_task() if model == "own" else text.text_task(words, model, SIZES, SHAPE)
    arm = Arm("switching", "te_nvfp4", switch_at=0.6)
    with pytest.raises(KeyboardInterrupt):
        train(task, arm, tmp_path / "broken", stop_at=stop_at)
    resumed = Trainer(Run(task, arm, 0, SETTINGS, tmp_path / "broken"))
    assert resumed.history.step == stop_at // 4 * 4
    resumed.train(lambda _: None)
    assert bits(resumed) == bits(train(task, arm, tmp_path / "whole"))


def test_a_switch_changes_only_the_steps_after_it(tmp_path):
    plain = train(own_task(), "te_nvfp4", tmp_path).history
    switched = train(own_task(), Arm("late", "te_nvfp4", switch_at=0.5), tmp_path).history
    same = np.equal(plain.train_losses, switched.train_losses)
    assert same.tolist() == [True] * 6 + [False] * 6
    assert switched.noise[-1]["wgrad"] > 100 > plain.noise[-1]["wgrad"]


def test_runs_are_paired_and_a_divergent_one_stops_no_other(tmp_path):
    def loss(model, batch):
        is_doomed = getattr(model[1], "recipe", "") == "mxfp4" and model.training
        return next_token_loss(model, batch) * (math.inf if is_doomed else 1)

    twin = Arm("=twin\x1b$^$", "bf16", accumulate="fp32")
    task = own_task(loss=loss)
    report = run_parity(task, ["bf16", "mxfp4", twin], folder=tmp_path, seeds=2, settings=SETTINGS)
    doomed, same = report.verdicts.itertuples()
    assert (doomed.verdict, doomed.note) == ("diverged", "on 2 of 2 seeds")
    assert (same.verdict, same.gap, same.gap_high) == ("within noise", 0, 0)
    assert report.finals.step.tolist() == [12, 1, 12, 8] * 2
    assert report.finals.val_loss[0] != report.finals.val_loss[4]
    runs = pandas.read_csv(tmp_path / "runs.csv")
    assert list(runs) == ["model", "recipe", "seed", "step", "tokens", "val_loss"]
    assert set(runs.recipe) == {"bf16", "mxfp4", r"'=twin\x1b$^$", "bf16_shorter"}
    assert "\x1b" not in str(report)


def test_a_rate_far_too_high_is_reported_as_divergence(tmp_path):
    report = compare(own_task(), ["bf16", "fp8"], tmp_path, replace(SETTINGS, learning_rate=1e30))
    report.save(tmp_path)
    assert report.finals.diverged.all()
    assert "bf16: diverged on 2 of 2 seeds" in str(report)


def test_only_a_lasting_rise_is_a_divergence():
    assert has_risen([5.0] * 10 + [2.0] * 80 + [3.1] * 10, 5.0, 3.1)
    assert has_risen([5.0] + [9.0] * 99, 5.0, 9.0)
    assert not has_risen([5.0] * 10 + [2.0] * 40 + [9.0] * 10 + [2.9] * 40, 5.0, 2.9)
    assert not has_risen([1.2] + [2.6] * 99, 2.6, 2.6)  # an easy first batch


def test_padding_is_not_counted_and_numpys_numbers_are_taken(tmp_path):
    inputs = torch.arange(8).repeat(2, 1)
    padded = [(inputs, torch.where(inputs < kept, inputs, -100)) for kept in (0, 2, 8)]
    task = own_task(batches=padded, validation=lambda: padded, settings={"data": tmp_path})
    settings = Settings(steps=np.int64(4), learning_rate=np.float32(0.01), evaluations=1)
    report = make_report(
        train_runs(plan_runs(task, ["bf16", "fp8"], np.arange(2), settings, tmp_path), 1), "bf16"
    )
    assert not report.finals.diverged.any()
    assert report.finals.tokens[0] == 2 * (4 + 16)


def test_a_head_is_spared_by_its_name_or_by_the_task(tmp_path):
    def make_model():
        model = own_task().make_model()[:2]
        model.mixer, model.output = nn.Linear(16, 16), nn.Linear(16, 8)
        return model

    task = own_task(make_model=make_model, exclude="mixer")
    model = Trainer(Run(task, arm_of("te_nvfp4"), 0, SETTINGS, tmp_path)).model
    assert [hasattr(layer, "recipe") for layer in model] == [False, True, False, False]


def test_the_rate_rises_holds_and_falls_a_hundredfold():
    settings = Settings(steps=100, learning_rate=1.0)
    rates = [settings.rate_at(step) for step in (1, 5, 80, 90, 100)]
    assert rates == pytest.approx([0.2, 1, 1, 0.505, 0.01])


def test_gradient_to_noise_agrees_with_the_command(words, tmp_path, command):
    task, recipe = text.text_task(words, "transformer", SIZES, SHAPE), "all=nvfp4"
    trainer = Trainer(Run(task, arm_of(recipe), 0, SETTINGS, tmp_path))
    exact = task.make_model()
    exact.load_state_dict(trainer.model.state_dict())
    batch = next(training_batches(task, 0))
    task.loss(exact, batch).backward()
    with fp4lab.torch.record(trainer.model, tmp_path / "step.safetensors"):
        task.loss(trainer.model, batch).backward()
    totals = {
        name.removesuffix(".weight"): float(right.grad.norm() / (found.grad - right.grad).norm())
        for (name, right), found in zip(
            exact.named_parameters(), trainer.model.parameters(), strict=True
        )
    }
    layers = command("layer", tmp_path / "step.safetensors", "--recipe", recipe)
    trainer.step()
    noise = {row["layer"]: row for row in trainer.history.noise}
    assert len(noise) == len(layers) == 7
    for layer in layers:
        found = noise[layer["layer"]]
        assert found["wgrad"] == pytest.approx(layer["gradient_to_noise"], rel=1e-6)
        assert found["total"] == pytest.approx(totals[layer["layer"]], rel=1e-4)


def test_an_epoch_has_each_window_once_and_none_of_the_held_out_text(tmp_path):
    (tmp_path / "count.txt").write_bytes(bytes(range(1, 251)))
    task = text.text_task(tmp_path / "count.txt", "hybrid", SIZES, text.Batching(2, 8))
    inputs, targets = (torch.cat(part) for part in zip(*task.batches(), strict=True))
    assert torch.equal(inputs + 1, targets)
    assert sorted(inputs.flatten().tolist()) == list(range(1, 225))
    assert task.validation[0][0].min() == 226


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_read_in_any_encoding(encoding, tmp_path):
    (tmp_path / "text").write_text(WORDS, encoding)
    assert text.read_text(tmp_path / "text").tobytes() == WORDS.encode()


def test_the_default_text_is_downloaded_once_and_checked(words, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "ROOT", tmp_path / "checkout")
    monkeypatch.setattr(text, "SHAKESPEARE", words.as_uri())
    with pytest.raises(ParityError, match="not the expected text"):
        text.tiny_shakespeare()
    checksum = subprocess.check_output(["sha256sum", words], text=True).split()[0]
    monkeypatch.setattr(text, "SHAKESPEARE_SHA256", checksum)
    text.tiny_shakespeare()
    words.unlink()
    assert text.tiny_shakespeare().read_text("utf-8") == WORDS


def test_a_checkpoint_from_other_settings_is_refused_and_kept(tmp_path):
    task = own_task()
    train(task, "te_nvfp4", tmp_path)
    (path,) = (tmp_path / "checkpoints").iterdir()
    whole = path.read_bytes()

    def drifting():
        batches = training_batches(task, 0)
        return (next(batches) if step < 10 else task.validation[0] for step in range(12))

    others = {
        "learning_rate: 0.02 then, 0.01 now": {"settings": replace(SETTINGS, learning_rate=0.01)},
        "layers' recipes": {"recipe": replace(arm_of("te_nvfp4"), exclude="5")},
        "validation batches": {"task": replace(task, validation=task.validation * 2)},
        "initial weights": {"task": replace(task, make_model=lambda: task.make_model().half())},
        "computes something else": {"task": replace(task, loss=lambda *a: 2 * task.loss(*a))},
        "training batches differ": {"task": replace(task, batches=drifting)},
    }
    for difference, changes in others.items():
        with pytest.raises(ParityError, match=f"{path.name}: .*other settings.*{difference}"):
            train(**{"task": task, "recipe": "te_nvfp4", "folder": tmp_path} | changes)
    assert path.read_bytes() == whole

    at = whole.index(torch.load(path)["state"]["model"]["1.weight"].numpy().tobytes())
    for damaged in (b"", whole[:-100], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ParityError, match=f"{path.name}: this checkpoint is damaged"):
            train(task, "te_nvfp4", tmp_path)


@pytest.mark.parametrize("name", ["runs.csv", "curves.png"])
def test_anothers_file_in_the_folder_is_replaced_only_by_force(name, tmp_path):
    def run(**options):
        run_parity(own_task(), folder=tmp_path, seeds=2, settings=SETTINGS, **options)

    (tmp_path / name).write_text("mine")
    with pytest.raises(ParityError, match="did not write"):
        run()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    run(force=True)
    run()
    assert (tmp_path / name).read_bytes() != b"mine"


def test_tasks_that_cannot_be_paired_are_refused(tmp_path):
    task, private = own_task(), random.Random(0)
    fixed, batch = task.make_model(), task.validation[0]
    refusals = {
        "can be read only once": {"batches": iter([batch])},
        "no training batches": {"batches": []},
        "no validation batches": {"validation": []},
        "a TensorDataset holds no batches": {"batches": task.batches.dataset},
        "the loss is nan before": {"loss": lambda *given: task.loss(*given) * math.nan},
        "first batches differ": {
            "batches": lambda: [(private.random(), batch[1])],
            "loss": lambda model, _: task.loss(model, batch),
        },
        "would show no noise": {"batches": [batch], "make_model": lambda: fixed},
        "without converting": {"make_model": lambda: fp4lab.torch.Linear(4, 4)},
    }
    for message, changes in refusals.items():
        with pytest.raises(ParityError, match=message):
            compare(replace(task, **changes), ["bf16", "fp8"], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("words.txt", "words.txt: the text is too short for the batch"),
        ("empty.txt", "empty.txt: the text is too short for the batch. It has 0 bytes"),
        ("absent.txt", "absent.txt: no such file"),
        ("words.gz", "words.gz: this is not text"),
        ("words.txt --context 8 --recipe bf16 te_nvpf4", "te_nvfp4"),
        ("words.txt --context 8 --recipe bf16", "at least two recipes"),
        ("words.txt --context 8 --recipe bf16 fp8 FP8", "the recipe fp8 is given twice"),
        ("words.txt --context 8 --seeds 1", "at least two seeds"),
        ("words.txt --context 8 --heads 3", "the width (128) must be a multiple of heads (3)"),
        ("words.txt --context 8 --steps 0", "steps must be at least 1"),
        ("words.txt --context 8 --jobs 2 --threads 2", "either jobs or threads"),
        ("words.txt --pattern MX", "must be made of M, - and *"),
        ("--task empty.txt", "must set the name 'task'"),
        ("--task empty.txt --width 8", "--width is for the built-in models"),
    ],
)
def test_bad_usage_gets_a_clear_error(flags, message, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "words.gz").write_bytes(gzip.compress(words.read_bytes()))
    assert main(flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "parity").exists()


def test_the_command_gives_the_same_bits_from_two_processes(words, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(text.ROOT / "studies"), prepend=":")
    flags = (
        "--width 32 --heads 2 --kv-heads 1 --blocks 1 --batch 4 --context 16 --steps 3 --seeds 2 "
        "--validation-batches 1 --evaluations 1 --recipe bf16 te_nvfp4 --jobs 2"
    )
    line = [sys.executable, "-m", "pretraining", words, "-o", tmp_path / "out", *flags.split()]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    task = text.text_task(words, "transformer", SIZES, SHAPE)
    report = compare(task, ["bf16", "te_nvfp4"], tmp_path, Settings(steps=3, evaluations=1))
    assert done.stdout.startswith(str(report))
    assert "100%" in done.stderr
    assert (tmp_path / "out" / "runs.csv").read_text() == report.runs.to_csv(index=False)
