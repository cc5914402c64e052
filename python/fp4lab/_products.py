"""Matrix products."""

import warnings
from typing import Any, NamedTuple

from . import _core
from ._arrays import Array, ArrayLike, as_floats, in_library_of, optional_floats, widened
from ._names import recipe_of, scheme_of
from ._quantized import Quantized


class Operand(NamedTuple):
    codes: _core.Quantized
    floats: Array | None  # if the codes were made here


def operands_of(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized,
    scheme: str | None,
    b_scheme: str | None,
    threads: int,
) -> tuple[Operand, Operand]:
    """What is quantized here does not draw the other operand's random bits."""

    def scheme_for(x: ArrayLike | Quantized, text: str | None, name: str) -> _core.Scheme:
        text = x.scheme if isinstance(x, Quantized) else text
        if text is None:
            raise ValueError(f"'{name}' is not quantized, so it needs a scheme")
        return scheme_of(text)

    def operand(x: ArrayLike | Quantized, own: _core.Scheme, name: str) -> Operand:
        if isinstance(x, Quantized):
            return Operand(x._tensor, None)
        floats = as_floats(x, name)
        return Operand(_core.quantize(floats, own, "linear", threads), floats)

    left, right = scheme_for(a, scheme, "a"), scheme_for(b, b_scheme or scheme, "b")
    if isinstance(b, Quantized):
        left = _core.independent_of(left, right)
    else:
        right = _core.independent_of(right, left)
    return operand(a, left, "a"), operand(b, right, "b")


def check_accumulation(recipe: str, accumulate: str | None) -> None:
    """Refuses a named model that cannot do a layer's products, and warns if 'fp32' stands in."""
    if note := _core.fallback_note(recipe_of(recipe), settings_of(accumulate, 1, 0, "f32")):
        warnings.warn(f"{note}; accumulate='fp32' asks for that", stacklevel=3)


def settings_of(
    accumulate: str | None, split_k: int, promote_every: int, output_type: str
) -> _core.GemmSettings:
    if output_type not in ("f32", "bf16"):
        raise ValueError(f"output_type takes 'f32' or 'bf16', not {output_type!r}")
    return _core.GemmSettings(accumulate, split_k, promote_every, output_type == "bf16")


def addends_of(
    c: ArrayLike | None, bias: ArrayLike | None, alpha: ArrayLike | None
) -> _core.Addends:
    if alpha is not None and not isinstance(alpha, int | float):
        alpha = widened(as_floats(alpha, "alpha")).item()
    return _core.Addends(optional_floats(c, "c"), optional_floats(bias, "bias"), alpha)


def gemm(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized,
    scheme: str | None = None,
    *,
    b_scheme: str | None = None,
    c: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    alpha: ArrayLike | None = None,
    accumulate: str | None = None,
    split_k: int = 1,
    promote_every: int = 0,
    output_type: str = "f32",
    threads: int = 0,
) -> Any:
    """alpha * a @ b.T + c + bias, for a [M, K] and b [N, K], with the tensor cores' own rounding.

    Floats are first quantized under `scheme`, or for b under `b_scheme` if that is given, each
    with random bits of its own. `alpha`
    replaces the tensor scales. `accumulate` is 'blackwell', 'blackwell-mma-sync', 'hopper', 'fp32'
    or 'exact'; by default 'blackwell', or with a warning 'fp32' for what that cannot multiply.
    The result is FP32 [M, N] in the library of `a`, rounded to BF16 for `output_type='bf16'`.
    """
    settings = settings_of(accumulate, split_k, promote_every, output_type)
    left, right = operands_of(a, b, scheme, b_scheme, threads)
    values, note = _core.gemm(
        left.codes, right.codes, settings, addends_of(c, bias, alpha), threads
    )
    if note:
        warnings.warn(note, stacklevel=2)
    return in_library_of(a, values)
