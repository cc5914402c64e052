"""What a release gave its users must go on working. docs/development.md has the rules."""

import importlib
import inspect
import json
import re
import runpy
import shutil
import subprocess

import fp4lab
import pytest
from workspace import ROOT, write_safetensors

RELEASE = ROOT / "tests/release"
SURFACE = dict(
    re.findall(r"^(\w.*)\n((?:  .*\n)*)", (RELEASE / "surface.txt").read_text(), re.MULTILINE)
)


def run(line):
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done


def keys_of(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {prefix + key for key in value} | {
        inner for key, item in value.items() for inner in keys_of(item, f"{prefix}{key}.")
    }


def arguments_of(name, function):
    """With its position unless it needs its name, and with its default if that is plain."""
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name == "self" or argument.kind is argument.VAR_KEYWORD:
            continue
        where = "" if argument.kind is argument.KEYWORD_ONLY else f"{place}:"
        plain = isinstance(argument.default, str | int | float | None)
        default = "" if argument.default is argument.empty else "=..."
        yield f"{name}({where}{argument.name}{f'={argument.default}' if plain else default})"


def members_of(name, thing):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from arguments_of(name, thing)
    elif inspect.isclass(thing) and thing.__module__.startswith("fp4lab"):
        for member in [*vars(thing), *inspect.get_annotations(thing)]:
            if not member.startswith("_"):
                yield from members_of(f"{name}.{member}", getattr(thing, member, None))
        is_made_by_users = thing.__module__.startswith("fp4lab.torch")
        if is_made_by_users and "__init__" in vars(thing):
            yield from arguments_of(name, thing)


def current(subject):
    kind, _, rest = subject.partition(" ")
    if kind == "python":
        for library in {"torch", "jax"} & set(rest.split(".")):
            pytest.importorskip(library)
        if rest.endswith("attention"):
            pytest.importorskip("transformers")
        module = importlib.import_module(rest)
        return {item for name in module.__all__ for item in members_of(name, getattr(module, name))}
    if kind in (
        "evaluation",
        "plan",
    ):  # the command has the same builder, and takes seconds to start
        models, ft = importlib.import_module("tiny_models"), importlib.import_module("fp4lab.torch")
        ids = models.torch.arange(32).view(2, 16)
        model = models.tiny("llama")
        found = (
            ft.plan(model, ids, 6) if kind == "plan" else ft.evaluate(model, ids, per_layer=True)
        )
        keys = keys_of(json.loads(found.render("json")))
        return {key for key in keys if not key.startswith("verification.")}  # an evaluation's
    if kind == "flags":
        lines = re.findall(r"^ +(-\S+(?: -\S+)*)", run(f"{rest} --help").stdout, re.MULTILINE)
        return set(re.findall(r"-[\w-]+", " ".join(lines)))
    report = json.loads(run(f"{rest} --json -").stdout)
    if kind == "names":
        return {f"{result['kind']}:{result['name']}" for result in report["results"]}
    return keys_of(report)


@pytest.mark.parametrize("subject", SURFACE)
def test_the_surface_is_as_recorded(subject, workspace):
    recorded, now = set(SURFACE[subject].split()), current(subject)
    assert sorted(recorded - now) == [], "these were released: a break needs an upgrade step"
    assert sorted(now - recorded) == [], "these are new: if they are to stay, add them to the file"


def test_every_command_is_recorded(workspace):
    commands = re.findall(r"^  ([a-z-]+)  ", run("fp4lab --help").stdout, re.MULTILINE)
    assert len(commands) > 10
    assert [name for name in commands if f"flags fp4lab {name}" not in SURFACE] == []


def test_a_program_of_the_first_release(workspace):
    assert runpy.run_path(RELEASE / "program.py")["FINISHED"]


def test_a_file_of_format_1_opens_whole(workspace):
    """`expected.NAME` holds the values that NAME must decode to."""
    stored = RELEASE / "format_1.safetensors"
    run(f"fp4lab dequantize {stored} -o values.safetensors")
    values = fp4lab.load("values.safetensors")
    names = [name for name in values if not name.startswith("expected.")]
    assert len(names) == len(values) / 2 == 14
    for name in names:
        expected = values[f"expected.{name}"]
        assert (values[name].shape, values[name].tobytes()) == (expected.shape, expected.tobytes())


def test_a_square_weight_without_its_axis_passes_the_audit(normal, tmp_path):
    """The first release did not record `--block-axis`, nor who wrote the file."""
    w = normal(32, 32)
    q = fp4lab.quantize(w.T, "mxfp4")
    record = {"scheme": "mxfp4", "shape": [32, 32], "dtype": "F32", "scale_layout": "linear"}
    first = {"fp4lab.version": "1", "fp4lab.tensor.w": json.dumps(record)}
    original = write_safetensors(tmp_path / "original", {"w": w})
    for metadata, verdict in (
        (first, "exact"),
        ({"fp4lab.written_by": "quantize"} | first, "fault"),
    ):
        stored = write_safetensors(
            tmp_path / "q", {"w.codes": q.codes, "w.scales": q.scales}, metadata
        )
        assert fp4lab.audit(stored, original)["verdict"] == verdict


@pytest.mark.parametrize(("flags", "noted"), [("", ""), (" -s mxfp4", " --scheme=mxfp4")])
def test_a_journal_that_notes_flags_opens(flags, noted, workspace):
    journal = (RELEASE / "study.journal").read_bytes()
    line = f"fp4lab analyze x.npy{flags} --json -"
    (workspace / "j").write_bytes(
        journal.replace(b"fp4lab study", f"fp4lab analyze{noted}".encode())
    )
    assert run(f"{line} --journal j --resume").stdout == run(line).stdout
    assert (workspace / "j").read_bytes().find(journal[journal.index(b"study\n") + 6 :]) > 0
    assert "the journal has 1 of 1" in run(f"{line} --journal j --resume").stderr


def test_a_journal_of_the_first_release_resumes(workspace):
    for name in ("study.toml", "study.journal"):
        shutil.copy(RELEASE / name, workspace)
    resumed = run("fp4lab study study.toml --journal study.journal --resume --json -")
    assert "the journal has 2 of 2" in resumed.stderr
    assert resumed.stdout == run("fp4lab study study.toml --json -").stdout
