"""Someone else's quantized checkpoint, decoded into a second model beside the original."""

import copy
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ... import _core
from ..._arrays import as_floats, widened
from ..._files import load
from ..._quantized import Quantized
from .._selection import Layers
from .declared import INPUT_SCALES, Declared, read_declared, with_stored_scale
from .gguf_files import is_gguf, read_gguf
from .loading import quietly

if TYPE_CHECKING:  # It needs Transformers, and so is imported only where it is used.
    from ..attention._options import Storage

WIDE_BITS = 16

# What a quantizer stores for activations and the KV cache, and a weight's shape.
_NOT_WEIGHTS = re.compile(
    r"(input|output|\b[qkv]|\bkv)_(global_)?(scale|zero_point|amax)$|weight_shape$"
)


@dataclass(frozen=True, eq=False)
class LoadedCheckpoint:
    model: torch.nn.Module
    activations: dict[str, str | None]  # for each layer that it quantizes, the declared scheme
    declared: set[str]  # those schemes, without any layer's calibrated maximum
    cache: "Storage | None"
    unknown: dict[str, str]  # what it declares and cannot be emulated, by the setting to replace it
    bits: int
    linear_bits_saved: int  # against BF16
    notes: list[str]


def _read_values(path: Path, stored: dict[str, int]) -> dict[str, Tensor]:
    file = load(path)
    values = {}
    for name in file:
        value = file[name]
        if isinstance(value, Quantized):
            values[name.removesuffix(".codes")] = torch.from_numpy(value.dequantize())
        elif value.dtype.name in ("float32", "float16", "float64", "bfloat16"):
            tensor = torch.tensor(widened(as_floats(value, name)))
            # gpt-oss packs its experts along the axis that Transformers has first.
            values.setdefault(
                name, tensor.mT.contiguous() if f"{name}_blocks" in stored else tensor
            )
        elif value.ndim > 1 and value.dtype != bool and not name.endswith(("_ids", ".bias")):
            raise ValueError(f"{name!r} is in a layout that fp4lab does not decode")
    # A stack of experts that was quantized group by group.
    for stack in [name.removesuffix("[0]") for name in values if name.endswith("[0]")]:
        count = sum(name.startswith(f"{stack}[") for name in values)
        if all(f"{stack}[{g}]" in values for g in range(count)):
            values[stack] = torch.stack([values.pop(f"{stack}[{g}]") for g in range(count)])
    return values


def _bits_saved(shapes: dict[str, list[int]], stored: dict[str, int]) -> dict[str, int]:
    """For each quantized tensor, against BF16. Its parts are the entries that extend its name."""
    owners = {name.removesuffix(".weight"): name for name in shapes}
    bits = dict.fromkeys(shapes, 0)
    for entry, size in stored.items():
        if _NOT_WEIGHTS.search(entry) or (entry in shapes and f"{entry}.codes" in stored):
            continue
        prefix = entry
        while prefix and prefix not in owners:
            prefix = prefix[: max(*map(prefix.rfind, "._["), 0)]
        if prefix:
            bits[owners[prefix]] += 8 * size
    saved = {name: WIDE_BITS * torch.Size(shapes[name]).numel() - bits[name] for name in shapes}
    return {name: each for name, each in saved.items() if each > 0 and len(shapes[name]) > 1}


def _model_with(
    values: dict[str, Tensor], original: torch.nn.Module
) -> tuple[torch.nn.Module, list[str]]:
    """Transformers renames and stacks the tensors. Also gives those taken from the original."""
    with quietly(), torch.random.fork_rng([]):
        model, found = type(original).from_pretrained(
            None,
            config=copy.deepcopy(original.config),
            state_dict=values,
            dtype=original.dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    for name, theirs, ours in sorted(found["mismatched_keys"]):
        raise ValueError(f"{name!r} is {list(theirs)}, but {list(ours)} in the model")
    modules = {name for name, module in model.named_modules() if not any(module.children())}
    for name in sorted(found["unexpected_keys"]):
        # A head that this task does not use is harmless; a layer's rotation or smoothing is not.
        if any(name[: dot.start()] in modules for dot in re.finditer(r"\.", name)):
            raise ValueError(f"it has {name!r}, which the model has no place for")
    missing, state = sorted(found["missing_keys"]), original.state_dict()
    if {name.removesuffix(".weight") for name in missing} >= set(Layers(model).choose(None, None)):
        raise ValueError("it has none of the model's linear layers")
    model.load_state_dict({name: state[name] for name in missing}, strict=False)
    return model.to(original.device).eval(), missing


def _activations(
    declared: Declared, quantized: list[_core.TensorRole], scales: dict[str, Tensor], layers: Layers
) -> tuple[dict[str, str | None], set[str], list[str]]:
    """Each layer's scheme with its stored scale, the schemes without, and layers of no group."""
    schemes: dict[str, str | None] = {}
    stored: dict[str, list[tuple[str, float]]] = {}
    strays = []
    for role in quantized:
        names = layers.stored_as(role)
        if not names or (role.role == "head" and not any(declared.inputs.values())):
            continue
        try:
            scheme = declared.scheme_of([role.layer, *names])
        except KeyError:
            scheme = None
            strays.append(role.layer)
        own = [(kind, scales.get(f"{role.layer}.{kind}")) for kind in INPUT_SCALES]
        for name in names:
            schemes[name] = schemes.get(name) or scheme
            stored.setdefault(name, []).extend((k, float(v.max())) for k, v in own if v is not None)
    return (
        {name: with_stored_scale(scheme, stored[name]) for name, scheme in schemes.items()},
        set(filter(None, schemes.values())),
        strays,
    )


def _load(path: Path, original: torch.nn.Module) -> LoadedCheckpoint:
    stored = _core.entry_bytes(path)
    if is_gguf(path):
        values, shapes = read_gguf(path, original)
        scales = {}
    else:
        values = _read_values(path, stored)
        scales = {name: values.pop(name) for name in list(values) if _NOT_WEIGHTS.search(name)}
        shapes = {name: list(value.shape) for name, value in values.items()}
    model, missing = _model_with(values, original)
    saved = _bits_saved(shapes, stored)
    roles = dict(zip(shapes, _core.tensor_roles(list(shapes), list(shapes.values())), strict=True))

    declared = read_declared(path)
    quantized = [roles[name] for name in saved if roles[name].layer]
    activations, schemes, strays = _activations(declared, quantized, scales, Layers(model))
    unknown, cache, notes = dict(declared.unknown), None, list(declared.notes)
    if strays:
        unknown["activations"] = f"activations by groups of layers, and none has {strays[0]!r}"
    if any(declared.inputs.values()) and not activations:
        unknown["activations"] = "activations of its quantized layers, and has no such layer"
    if declared.cache:
        from .stored_cache import stored_cache  # which needs Transformers

        try:
            cache = stored_cache(declared.cache, scales, model)
        except ValueError as error:
            unknown["kv"] = f"a KV cache, but {error}"
    if missing:
        notes.append(
            f"it lacks {len(missing)} tensors, such as {missing[0]!r}, so the original's run"
        )
    return LoadedCheckpoint(
        model,
        activations,
        schemes,
        cache,
        unknown,
        WIDE_BITS * model.num_parameters() - sum(saved.values()),
        sum(bits for name, bits in saved.items() if roles[name].is_linear),
        [f"{path}: {note}" for note in notes],
    )


def load_checkpoint(path: str | os.PathLike[str], original: torch.nn.Module) -> LoadedCheckpoint:
    if not hasattr(original, "from_pretrained"):
        raise ValueError("`checkpoint` needs a model of Transformers")
    try:
        return _load(Path(path), original)
    except ValueError as error:
        names_it = os.fspath(Path(path)) in str(error)
        raise ValueError(str(error) if names_it else f"{path}: {error}") from None
