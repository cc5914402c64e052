"""Whole jobs on files, as the command runs them."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from . import _core
from ._arrays import Array, ArrayLike, as_floats
from ._files import load
from ._quantized import Quantized

PathLike = str | os.PathLike[str]
Layers = PathLike | Mapping[str, ArrayLike] | None

_FORMS = _core.ReportForm.__members__


class Report(dict[str, Any]):
    """The keys of a job's JSON report. It prints as the command's text.

    It is true if the command would exit with 0: every input was used, and every check passed.
    """

    def __init__(self, keys: Mapping[str, Any], ok: bool, render: Callable[[str], str]) -> None:
        super().__init__(keys)
        self._ok = ok
        self._render = render

    def render(self, form: Literal["text", "json", "csv", "markdown", "html"] = "text") -> str:
        """The report as the command would write it in that form.

        HTML has the error maps of `analyze`, the difference maps of `check` and the layers' KL of
        `evaluate` only if the job was given `html=PATH`, since they take measurements of their own.
        """
        if form not in _FORMS:
            raise ValueError(f"form is one of {', '.join(_FORMS)}")
        return self._render(form)

    def __bool__(self) -> bool:
        return self._ok

    def __repr__(self) -> str:
        return self.render().rstrip()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")

    def __reduce__(self) -> tuple[Any, ...]:
        texts = {form: self._render(form) for form in _FORMS}
        return Report, (dict(self), self._ok, texts.__getitem__)


def report_of(results: _core.Results, hidden: str = "") -> Report:
    """`hidden` is a temporary folder, which the report is not to name."""
    keys = results.report() or {}
    for each in [keys, *keys.get("results", [])] if hidden else []:
        if "source" in each:
            each["source"] = each["source"].replace(hidden, "")
    return Report(keys, results.ok, lambda form: results.render(_FORMS[form]).replace(hidden, ""))


def strict_json(value: object) -> str:
    """With null for a number that is not finite."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _paths(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [path for item in value for path in _paths(item)]
    if isinstance(value, str | bytes | os.PathLike):
        return [os.fsdecode(value)]
    raise TypeError(f"expected a path or a name, not {type(value).__name__}")


def _texts(value: object) -> list[str]:
    if isinstance(value, Real) and not isinstance(value, bool):
        return [str(value)]
    if isinstance(value, np.ndarray):
        return _texts(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [text for item in value for text in _texts(item)]
    return _paths(value)


def _run(
    job: str, operands: object, settings: Mapping[str, Any], depth: int = 3, hidden: str = ""
) -> Report:
    given = [
        (name, bool(value) if isinstance(value, bool | np.bool_) else _texts(value))
        for name, value in settings.items()
        if value is not None
    ]
    notes: list[tuple[bool, str]] = []
    try:
        report = report_of(_core.run(job, _paths(operands), given, notes), hidden)
        cause = ""
    except ValueError as error:
        report, cause = None, str(error)
    if report is None or "results" not in report:
        errors = [note for is_error, note in notes if is_error]
        raise ValueError("\n".join([*errors, cause]).strip().replace(hidden, ""))
    for _, note in notes:
        warnings.warn(note.replace(hidden, ""), stacklevel=depth)
    return report


def run(job: str, *operands: PathLike | Sequence[PathLike], **settings: Any) -> Report:
    """Runs any job of the command: `run("explain", "x.npy", at=(3, 17), scheme="mxfp4")`.

    A setting is the flag of that name, with `_` for `-`. A switch is `True`, and a list stands for
    a flag that is repeated or has commas. Notes, and inputs that cannot be used, become warnings.
    """
    return _run(job, operands, settings)


def _run_on_layers(job: str, layers: Layers, settings: Mapping[str, Any]) -> Report:
    if not isinstance(layers, Mapping):
        return _run(job, [] if layers is None else layers, settings, 4)
    arrays = [np.ascontiguousarray(as_floats(values, name)) for name, values in layers.items()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arrays")
        _core.save_floats(path, list(layers), arrays, False)
        return _run(job, path, settings, 4, folder + os.sep)


def layer(
    layers: Layers = None, recipe: str | Iterable[str] | None = None, **settings: Any
) -> Report:
    """The error of recorded layers' y, dx and dW under each recipe.

    `layers` is a recording, or a mapping of arrays named x, w and dy, or LAYER.x and so on.
    `settings` are as for `run`, such as `seeds=8` or `w_scheme="nvfp4:block=16x16"`.
    """
    return _run_on_layers("layer", layers, {"recipe": recipe, **settings})


def plan(
    model: Layers = None, recipe: str | None = None, *, budget: float | None = None, **settings: Any
) -> Report:
    """The layers to keep in BF16, within a share `budget` of the work; by default 0.15.

    `model` is what `layer` takes, or a Hugging Face model's folder or config.json.
    With `text=PATH` and `bits=4.8`, it gives each layer of a model one of the schemes in `scheme`
    instead, for the least KL within that many bits per weight.
    `fp4lab.torch.convert` takes the result in place of a recipe.
    """
    return _run_on_layers("plan", model, {"recipe": recipe, "budget": budget, **settings})


def export(
    model: PathLike,
    output: PathLike,
    scheme: str | None = None,
    *,
    layout: str | None = None,
    **settings: Any,
) -> Report:
    """Quantizes a model's files, as the command `quantize` does.

    A `layout` of "compressed-tensors", "modelopt" or "gguf" gives a checkpoint that runtimes load.
    `settings` are as for `run`, such as `activations="same"`. `plan` is a file or a plan's report.
    """
    given = {"output": output, "scheme": scheme, "layout": layout, **settings}
    if isinstance(given.get("activations"), bool):
        given["activations"] = "same" if given["activations"] else "none"
    if not isinstance(given.get("plan"), Mapping):
        return _run("quantize", model, given)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plan.json")
        path.write_text(strict_json(given["plan"]))
        return _run("quantize", model, given | {"plan": path}, hidden=folder + os.sep)


def audit(checkpoint: PathLike, original: PathLike | None = None, **settings: Any) -> Report:
    """Looks for faults in a quantized checkpoint. The result is true if it passes.

    With the `original` model it also gives each weight's error and dialect.
    """
    return _run("audit", checkpoint, {"original": original, **settings})


def study(path: PathLike, output: PathLike | None = None, **settings: Any) -> Report:
    """Runs a study file. `output` is a folder for its tables and its page."""
    return _run("study", path, {"output": output, **settings})


@dataclass(frozen=True)
class Vector:
    """An input `x` for a quantizing kernel, what it is for, and what the kernel should give."""

    x: Array
    purpose: str
    expected: Quantized


def vectors(
    scheme: str,
    names: str | Iterable[str] = (),
    *,
    dtype: str = "bf16",
    scale_layout: str = "linear",
    seed: int = 0,
) -> dict[str, Vector]:
    """Inputs that expose faults of quantizing kernels, by name. `run` writes them to files."""
    settings = {"scheme": scheme, "dtype": dtype, "scale_layout": scale_layout, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vectors.safetensors")
        report = _run("vectors", _texts(names), {**settings, "output": path})
        file = load(path)
        return {
            each["tensor"]: Vector(
                np.array(file[each["tensor"]]),
                each["purpose"],
                cast(Quantized, file[each["tensor"] + ".codes"]),
            )
            for each in report["results"]
        }
