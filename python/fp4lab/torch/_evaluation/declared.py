"""What a checkpoint's configuration says is quantized as the model runs."""

import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._names import keys_of, with_keys
from .activations import has_tensor_scale

INPUT_SCALES = ("input_scale", "input_global_scale")  # a multiplier, and a divisor

# By `type`, `num_bits` and the extent of a scale, as compressed-tensors and ModelOpt write them.
_SCHEMES: dict[object, str] = {
    ("float", 4, 16): "nvfp4",
    ("float", 4, 32): "mxfp4",
    ("float", 4, "32 in E4M3"): "nvfp4:block=32",
    ("float", 8, 32): "mxfp8",
    ("float", 8, 128): "fp8:block=128",
    ("float", 8, "128 in ue8m0"): "fp8:block=128,scale=e8m0,rule=rceil",
    ("float", 8, "tensor"): "fp8",
    ("float", 8, "token"): "fp8:block=row",
    ("int", 8, "tensor"): "fp8:element=int8",
    ("int", 8, "token"): "fp8:element=int8,block=row",
}
# By the `quant_algo` of ModelOpt's hf_quant_config.json.
_ALGORITHMS = {
    "NVFP4": ("float", 4, 16),
    "MXFP4": ("float", 4, 32),
    "MXFP8": ("float", 8, 32),
    "FP8": ("float", 8, "tensor"),
    "FP8_PER_CHANNEL_PER_TOKEN": ("float", 8, "token"),
    "W4A8_NVFP4_FP8": ("float", 8, "tensor"),
    "W4A8_MXFP4_FP8": ("float", 8, "tensor"),
}
# Each `quant_method` whose configuration is read here. That of gpt-oss declares only weights.
_METHODS = (None, "compressed-tensors", "modelopt", "fp8", "mxfp4")
# The schemes of K and V, by `kv_cache_quant_algo`, or as above. Each has a static scale.
_CACHES: dict[object, tuple[str, str]] = {
    "FP8": ("fp8", "fp8"),
    "static": ("fp8", "fp8"),  # the `kv_cache_scheme` of the method fp8
    "NVFP4": ("nvfp4", "nvfp4"),
    "FP8_K_NVFP4_V": ("fp8", "nvfp4"),
    **{("float", 8, extent): ("fp8", "fp8") for extent in ("tensor", "attn_head")},
    **{("int", 8, extent): ("fp8:element=int8",) * 2 for extent in ("tensor", "attn_head")},
}
# The largest value that a tensor scale of 1 stands for, by the element.
_RANGES = {"e2m1": 6 * 448, "e4m3": 448, "int8": 127}


@dataclass(frozen=True)
class Declared:
    inputs: Mapping[str, str | None] = field(default_factory=dict)
    """The scheme of linear layers' inputs, by a layer's name or class, or "re:" and a pattern."""
    patterns: Sequence[re.Pattern[str]] = ()
    """Those among `inputs`, sorted."""
    cache: tuple[str, str] | None = None
    """The schemes of K and V."""
    unknown: Mapping[str, str] = field(default_factory=dict)
    """What cannot be emulated, by the setting of `evaluate` that would replace it."""

    notes: Sequence[str] = ()

    @functools.cached_property
    def _schemes(self) -> set[str | None]:
        return set(self.inputs.values()) or {None}

    def scheme_of(self, names: Sequence[str]) -> str | None:
        """Of the layer with these names, or KeyError if no target has it.

        As in compressed-tensors, a name goes first, then the patterns in sorted order, and then the
        class. ModelOpt names a block's experts by the module that holds them.
        """
        if len(self._schemes) == 1:
            return next(iter(self._schemes))
        around = [name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)]
        targets = itertools.chain(
            (name for name in [*names, *around] if name in self.inputs),
            (f"re:{each.pattern}" for each in self.patterns if any(map(each.match, names))),
        )
        return self.inputs[next(targets, "Linear")]


def with_stored_scale(scheme: str | None, scales: list[tuple[str, float]]) -> str | None:
    """For a layer that stores these INPUT_SCALES. Experts share their largest range."""
    steps = [value if kind == "input_scale" else 1 / value for kind, value in scales if value > 0]
    if not (scheme and steps and has_tensor_scale(scheme)):
        return scheme
    return with_keys(scheme, {"amax": max(steps) * _RANGES[keys_of(scheme)["element"]]})


def with_unit_scale(cache: str) -> str:
    """A cache's scheme under a stored scale of 1. NVFP4 is decoded to FP8, and has its scale."""
    return with_keys(cache, {"amax": _RANGES["int8" if "int8" in cache else "e4m3"]})


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}: it is not a JSON object with settings: {error}") from None


def _format_of(arguments: dict[str, Any] | None) -> object:
    if not arguments or arguments.get("num_bits") in (16, 32):
        return None
    if not arguments.get("symmetric", True):
        return "asymmetric"
    extent = arguments.get("group_size") or arguments.get("strategy") or "tensor"
    return arguments.get("type"), arguments.get("num_bits"), extent


def _named(value: Any) -> Any:
    """Some writers spell null as a word."""
    return None if str(value).lower() in ("none", "null") else value


def _format_named(settings: dict[str, Any]) -> object:
    algorithm = _named(settings.get("quant_algo"))
    if not algorithm or "A16" in algorithm or algorithm.endswith("_WO"):
        return None
    if algorithm == "NVFP4" and (size := settings.get("group_size") or 16) != 16:
        return "float", 4, f"{size} in E4M3"
    return _ALGORITHMS.get(algorithm, algorithm)


def _input_formats(config: dict[str, Any]) -> dict[str, object]:
    """For each target: a key of _SCHEMES, None if its inputs stay wide, or something else."""
    if config.get("quant_algo") in _ALGORITHMS:
        return {"Linear": _format_named(config)}
    if layers := config.get("quantized_layers"):
        return {name: _format_named(own) for name, own in layers.items()}
    if groups := config.get("config_groups"):
        return {
            target: _format_of(group.get("input_activations"))
            for group in groups.values()
            for target in group.get("targets") or ["Linear"]
            if not _is_attention(group)
        }
    if config.get("quant_method") == "fp8":
        extent = (config.get("weight_block_size") or ["tensor"])[-1]
        is_ue8m0 = config.get("scale_fmt") == "ue8m0"
        return {"Linear": ("float", 8, f"{extent} in ue8m0" if is_ue8m0 else extent)}
    return {"Linear": _format_named(config)}


def _is_attention(group: dict[str, Any]) -> bool:
    targets = " ".join(group.get("targets") or ()).lower()
    return not group.get("weights") and ("attention" in targets or "attn" in targets)


def _cache_format(config: dict[str, Any]) -> object:
    named = _named(config.get("kv_cache_quant_algo")) or _named(config.get("kv_cache_scheme"))
    if not isinstance(named, dict):
        return named or None
    return "dynamic" if named.get("dynamic") else _format_of(named)


def _words(form: object) -> str:
    return "{}{} by {}".format(*form) if isinstance(form, tuple) else str(form)


def _declared(config: dict[str, Any]) -> Declared:
    formats, cache, unknown = _input_formats(config), _cache_format(config), {}
    if others := [each for each in formats.values() if each and each not in _SCHEMES]:
        unknown["activations"] = f"activations in no known scheme ({_words(others[0])})"
    if cache and cache not in _CACHES:
        unknown["kv"] = f"a KV cache in no known scheme ({_words(cache)})"
    for group in (config.get("config_groups") or {}).values():
        if _is_attention(group) and group.get("input_activations"):
            unknown["attention"] = "attention with scales of its own"
        elif group.get("output_activations"):
            unknown["activations"] = "quantized outputs of layers"
    library = config.get("quant_method")
    keys = {"dialect": library} if library in ("modelopt", "compressed-tensors") else {}
    inputs = {
        target: with_keys(_SCHEMES[each], keys) if each in _SCHEMES else None
        for target, each in formats.items()
    }
    patterns = [re.compile(target[3:]) for target in sorted(inputs) if target.startswith("re:")]
    unread = (
        f"the configuration of {library!r} is not read; give any `activations` and `kv` yourself"
    )
    notes = [] if library in _METHODS else [unread]
    return Declared(inputs, patterns, _CACHES.get(cache), unknown, notes)


def read_declared(checkpoint: Path) -> Declared:
    is_model = checkpoint.name.startswith("model") or checkpoint.name.endswith(".index.json")
    if not (checkpoint.is_dir() or is_model):
        return Declared()
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    root, modelopt = _settings(folder / "config.json"), _settings(folder / "hf_quant_config.json")
    try:
        config = dict(
            root.get("quantization_config")
            or root.get("compression_config")
            or (root.get("text_config") or {}).get("quantization_config")
            or {}
        )
        if modelopt:
            config |= (modelopt.get("quantization") or modelopt) | {"quant_method": "modelopt"}
        return _declared(config)
    except (AttributeError, TypeError, re.error) as error:
        raise ValueError(f"its configuration cannot be read: {error}") from None
