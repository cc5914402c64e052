"""A layer's three products on plain tensors, which may be one rank's shards."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from .. import _core, _passes
from .._dlpack import HOST
from .._names import recipe_of
from ._ranks import Group

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN = Tensor, torch.nn.Parameter
_RESULTS = torch.float32, torch.bfloat16  # the types that the core writes
_WHOLES = _passes.Shard(), _passes.Shard()
UNNAMED = 0


class Call(NamedTuple):
    """All that decides the bits of one call of a layer, besides its tensors."""

    recipe: str
    accumulate: str | None
    seed: int
    layer: "int | Tensor"
    step: int
    cuts: Sequence[tuple[str, Group]] = ()  # each axis that a group shards, the outermost first


class _Placed(NamedTuple):
    """What makes a product of shards quantize as that of the wholes does."""

    seed: int
    shards: tuple[_passes.Shard, _passes.Shard]


def _identified(call: Call, w: Tensor) -> Call:
    """A layer without a name is told by the sum of its weight's bits, which stays on the device."""
    if call.layer != UNNAMED:
        return call
    number = w.view(_BITS[w.element_size()]).sum(dtype=torch.int32).reshape(1)
    for axis, group in call.cuts:
        if axis != "M":
            distributed.all_reduce(number, group=group)
    return call._replace(layer=number)


def _matrix_shape(operand: Tensor) -> tuple[int, int]:
    return operand.shape[:-1].numel(), operand.shape[-1]


def _places(
    call: Call, kind: str, operands: tuple[Tensor, Tensor]
) -> tuple[int, Sequence[_passes.Shard]]:
    """The seed, and where each operand lies in its whole.

    Every shard is taken to be of this one's size: to learn the others', a GPU would have to wait.
    """
    index, count, piece = dict.fromkeys("MNK", 0), dict.fromkeys("MNK", 1), 0
    for axis, group in call.cuts:
        index[axis] = index[axis] * group.size() + group.rank()
        count[axis] *= group.size()
        piece = piece * group.size() + group.rank()
    places, fits = [], True
    all_steps = _passes.shard_steps(kind, call.recipe)
    for at, operand in enumerate(operands):
        sizes = dict(zip(_passes.AXES[kind][at], _matrix_shape(operand), strict=True))
        for (axis, size), step in zip(sizes.items(), all_steps[at], strict=True):
            if count[axis] > 1 and (step == 0 or size % step):
                fits = False
                if axis != "M":
                    warnings.warn(
                        f"a shard with {axis} = {size} cuts the blocks of {call.recipe!r}, so each "
                        "rank starts its own, and the bits are not those of one process",
                        stacklevel=1,
                    )
        row, col, rows, cols = (of[axis] * sizes[axis] for of in (index, count) for axis in sizes)
        places.append(_passes.Shard(row, col, rows, cols))
    return (call.seed, places) if fits else (call.seed ^ piece << 48, _WHOLES)


def _reduce(maxima: list[Tensor], group: Group, call: Call) -> None:
    """As integers, which have the same order and let no NaN get lost."""
    parts = [each.view(torch.int32) for each in maxima]
    checks = maxima[0].is_cpu and isinstance(call.layer, int)
    mark = int(call.layer) % (1 << 31) if checks else 0
    joined = torch.cat(
        [*parts, torch.tensor([mark, -mark], dtype=torch.int32)] if checks else parts
    )
    distributed.all_reduce(joined, distributed.ReduceOp.MAX, group)
    if checks and joined[-2:].tolist() != [mark, -mark]:
        raise RuntimeError(
            "the ranks that share a batch ran different layers, so they cannot share maxima; "
            "convert the model with batch_group=None"
        )
    for part, whole in zip(parts, joined.split([*map(len, parts), 2 * checks]), strict=False):
        part.copy_(whole)


def _placed(call: Call, products: dict[str, tuple[Tensor, Tensor]]) -> dict[str, _Placed]:
    """The products share one exchange of maxima in each group."""
    placed = {}
    shared: list[list[Tensor]] = [[] for _ in call.cuts]
    for kind, operands in products.items():
        seed, places = _places(call, kind, operands)
        maxima = _passes.maxima(
            kind,
            *operands,
            call.recipe,
            seed=seed,
            layer=call.layer,
            step=call.step,
            threads=torch.get_num_threads(),
        )
        # Not told by the counts above, which on a rank with one row or none would mislead.
        counts = _passes.amax_counts(kind, (256, 256), (256, 256), call.recipe)
        axes, summed = _passes.AXES[kind][:2], _passes.SUMMED[kind]
        for amax, count, own in zip(maxima, counts, axes, strict=True):
            spanned = own if count == 1 else summed if count else ""
            for (axis, _), pending in zip(call.cuts, shared, strict=True):
                if axis in spanned:
                    pending.append(amax)
        left, right = (
            replace(place, amax=amax) for place, amax in zip(places, maxima, strict=True)
        )
        placed[kind] = _Placed(seed, (left, right))
    for (_, group), pending in zip(call.cuts, shared, strict=True):
        if pending:
            _reduce(pending, group, call)
    return placed


def _lies_on_host(x: Tensor) -> bool:
    return type(x) in _PLAIN and x.is_cpu and x.layout is torch.strided and not x.is_neg()


def _on_host(
    call: Call, kind: str, operands: tuple[Tensor, Tensor], result: Tensor, bias: Tensor | None
) -> Tensor:
    """`_passes.product` without its search for a library and a device, which small layers feel."""
    lend, whole = torch.to_dlpack, (0, 0, 0, 0)
    recipe, number = recipe_of(call.recipe), _passes.NUMBERS[kind]
    settings = _passes.gemm_settings(call.accumulate, result.dtype is torch.bfloat16)
    left, right = _passes.OPERANDS[kind]
    _core.pass_into(
        HOST,
        _core.PassCall(number, recipe, call.seed, int(call.layer), call.step, settings, None, None),
        _core.PassOperand(_core.Floats(HOST, lend(operands[0]), left, False), whole, None),
        _core.PassOperand(_core.Floats(HOST, lend(operands[1]), right, False), whole, None),
        None if bias is None else _core.Floats(HOST, lend(bias), "bias", False),
        lend(result),
        torch.get_num_threads(),
    )
    return result


def _product(
    call: Call,
    kind: str,
    operands: tuple[Tensor, Tensor],
    shape: Sequence[int],
    dtype: torch.dtype,
    placed: _Placed | None,
    bias: Tensor | None = None,
) -> Tensor:
    left, right = operands
    if (
        placed is None
        and type(call.layer) is int
        and dtype in _RESULTS
        and _lies_on_host(left)
        and _lies_on_host(right)
        and (bias is None or _lies_on_host(bias))
    ):
        return _on_host(call, kind, operands, left.new_empty(shape, dtype=dtype), bias)
    seed, shards = placed or (call.seed, _WHOLES)
    result = _passes.product(
        kind,
        *operands,
        call.recipe,
        bias=bias,
        seed=seed,
        layer=call.layer,
        step=call.step,
        accumulate=call.accumulate,
        bf16=dtype is torch.bfloat16,
        shards=shards,
        threads=torch.get_num_threads(),
        shape=shape,
    )
    return result if dtype is torch.float32 else result.to(dtype)


def forward(call: Call, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    call = _identified(call, w)
    placed = _placed(call, {"fprop": (x, w)})["fprop"] if call.cuts else None
    return _product(call, "fprop", (x, w), (*x.shape[:-1], w.shape[0]), x.dtype, placed, bias)


def backward(
    call: Call, x: Tensor, w: Tensor, dy: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Those of dx, dw and the bias's gradient that are wanted. The last is FP32."""
    if dy.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a CUDA graph cannot hold a training step: it would repeat its bits")
    call, placed = _identified(call, w), {}
    if call.cuts:
        placed = _placed(call, dict(compress([("dgrad", (dy, w)), ("wgrad", (dy, x))], wanted)))
    dx = dw = dbias = None
    if wanted[0]:
        dx = _product(call, "dgrad", (dy, w), x.shape, x.dtype, placed.get("dgrad"))
    if wanted[1]:
        dw = _product(call, "wgrad", (dy, x), w.shape, w.dtype, placed.get("wgrad"))
    if wanted[2]:
        dbias = dy.reshape(_matrix_shape(dy)).sum(0, dtype=torch.float32)
    return dx, dw, dbias
