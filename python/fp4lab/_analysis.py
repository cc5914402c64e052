"""The error of tensors under schemes."""

import html
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _core
from ._arrays import FLOAT_NAMES, Array, ArrayLike, as_floats, memory_of
from ._files import Tensors
from ._names import text_of

_SHOWN_ROWS = 60
_COLUMNS = {
    "tensor": "{}",
    "scheme": "{}",
    "bits_per_value": "{:.2f}",
    "sqnr_db": "{:.2f}",
    "mse": "{:.2e}",
    "max_error": "{:.2e}",
    "flushed_share": "{:.2%}",
    "clipped_share": "{:.2%}",
}


def _html_row(record: dict[str, Any]) -> str:
    cells = (html.escape(form.format(record[key])) for key, form in _COLUMNS.items())
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


class Analysis(list[dict[str, Any]]):
    """A dict for each tensor and scheme, with the keys of the command's JSON report.

    `pandas.DataFrame(analysis)` takes it as it is.
    """

    def __init__(
        self,
        results: Iterable[dict[str, Any]] = (),
        totals: Iterable[dict[str, Any]] = (),
        text: str = "",
    ) -> None:
        super().__init__(results)
        self.totals = list(totals)
        """A dict for each scheme, over all values of all tensors."""
        self._text = text

    def __repr__(self) -> str:
        return self._text.rstrip() or super().__repr__()

    def _repr_html_(self) -> str:
        rows = ["<tr>" + "".join(f"<th>{key}</th>" for key in _COLUMNS) + "</tr>"]
        rows += map(_html_row, self[:_SHOWN_ROWS])
        if len(self) > _SHOWN_ROWS:
            rows.append(
                f'<tr><td colspan="{len(_COLUMNS)}">and {len(self) - _SHOWN_ROWS:,} more</td></tr>'
            )
        if len(self) > len(self.totals):
            rows += (_html_row({**total, "tensor": "total"}) for total in self.totals)
        return f"<table>{''.join(rows)}</table>"


def _expand(schemes: str | Iterable[str]) -> list[_core.Scheme]:
    found: dict[str, _core.Scheme] = {}
    for text in (
        schemes if isinstance(schemes, Iterable) and not isinstance(schemes, str) else [schemes]
    ):
        expanded, skipped = _core.expand_sweep(text_of(text, "a scheme", "nvfp4"))
        found.update((scheme.name, scheme) for scheme in expanded)
        for reason in skipped:
            warnings.warn(f"skipped {reason}", stacklevel=3)
    if not found:
        raise ValueError("there is no scheme to analyse under")
    return list(found.values())


def _named_floats(tensors: ArrayLike) -> Iterator[tuple[str, Array]]:
    if isinstance(tensors, Tensors):
        yield from tensors._floats()
    elif not isinstance(tensors, Mapping):
        yield "x", as_floats(tensors, "x")
    else:
        for name, tensor in tensors.items():
            if isinstance(tensor, Mapping):
                yield from ((f"{name}.{inner}", values) for inner, values in _named_floats(tensor))
            elif memory_of(tensor)[1] in FLOAT_NAMES:
                yield str(name), as_floats(tensor, str(name))


def analyze(
    tensors: ArrayLike | Mapping[str, Any] | str | os.PathLike[str],
    schemes: str | Iterable[str] = ("nvfp4", "mxfp4", "fp8"),
    *,
    detail: bool = False,
    threads: int = 0,
) -> Analysis:
    """The error of each tensor under each scheme. Braces in a scheme make a sweep.

    `tensors` is an array, a path, or a mapping such as a state dict or Flax's parameters, of which
    what is not floating-point is passed over. `detail` adds where the error comes from.
    """
    analysis = _core.Analysis(_expand(schemes))
    if isinstance(tensors, str | os.PathLike):
        tensors = Tensors(tensors)
    source = tensors._path if isinstance(tensors, Tensors) else ""
    for name, values in _named_floats(tensors):
        analysis.add(source, name, values, detail, threads)
    report = analysis.report()
    if not report["results"]:
        raise ValueError("there is no F32, BF16, F16 or F64 tensor to work on")
    return Analysis(report["results"], report["totals"], analysis.text())
