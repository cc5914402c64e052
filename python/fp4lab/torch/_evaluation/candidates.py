"""The ways to quantize a model that are compared."""

import itertools
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from ... import _core
from ..._names import method_of, recipe_of, scheme_of, text_of
from ..._selection import planned_recipes
from .._selection import Layers
from .checkpoints import LoadedCheckpoint, load_checkpoint

if TYPE_CHECKING:  # It needs Transformers, and so is imported only where it is used.
    from ..attention import Attention

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = tuple[str, Any]
"""Where weights come from: "weights", "plan" or "checkpoint", and the value of that setting."""

WIDE = "none"
SAME = "same"
NEAREST = "nearest"
DEFAULT_WEIGHTS = ("nvfp4", "mxfp4", "fp8")


@dataclass(frozen=True)
class Schemes:
    """Of one linear layer's weight and input. None leaves the tensor as it is."""

    weights: str | None = None
    activations: str | None = None


@dataclass(frozen=True)
class Candidate:
    """One way to quantize a model. What it does not name stays as it is."""

    name: str
    layers: Mapping[str, Schemes] = field(default_factory=dict)
    """By a layer's name, its name in a plan, or a glob. A later entry overrides an earlier one."""
    embedding: str | None = None
    attention: "Attention | None" = None
    checkpoint: LoadedCheckpoint | None = None
    """Whose model runs in place of the original."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """What it was made from, for the report."""
    method: str = NEAREST
    """How its weights' scales and codes are chosen."""


def canonical(scheme: str | None) -> str | None:
    return None if scheme in (None, WIDE) else scheme_of(scheme).name


def expanded(schemes: Iterable[str], words: Sequence[str] = (WIDE,)) -> list[str]:
    """With their sweeps spelt out. `words` stand for themselves."""
    found = []
    for text in schemes:
        pieces = _core.expand_braces(text_of(text, "a scheme", "nvfp4"))
        if any(piece in words for piece in pieces):
            found += [piece if piece in words else scheme_of(piece).name for piece in pieces]
            continue
        sweep, skipped = _core.expand_sweep(text)
        found += [scheme.name for scheme in sweep]
        for reason in skipped:
            warnings.warn(f"skipped {reason}", stacklevel=4)
    return found


def attention_pairs(kv: Sequence[str], attention: Sequence[str]) -> list[tuple[str, str]]:
    """Every combination, with the sweeps spelt out."""
    caches, products = (
        [piece for text in texts for piece in _core.expand_braces(text)] or [WIDE]
        for texts in (kv, attention)
    )
    return list(itertools.product(caches, products))


def fprop_schemes(recipe: str) -> Schemes:
    """To a recipe, BF16 means that the tensor is not quantized."""
    schemes = _core.fprop_schemes(recipe_of(recipe))
    return Schemes(*(None if scheme == "bf16" else scheme for scheme in schemes))


def _of_plan(plan: PathLike | Mapping[str, Any], layers: Layers, number: int) -> Candidate:
    name = f"plan {number}" if isinstance(plan, Mapping) else os.fspath(plan)
    try:
        report = plan if isinstance(plan, Mapping) else json.loads(Path(plan).read_bytes())
        recipes = planned_recipes(report, layers)
        schemes = {layer: fprop_schemes(recipe) for layer, recipe in recipes.items()}
    except json.JSONDecodeError as error:
        raise ValueError(f"{name}: a plan is JSON, and this is not: {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None
    return Candidate(name, schemes, settings={"plan": name})


def _of_checkpoint(path: PathLike, model: torch.nn.Module, chosen: Sequence[str]) -> Candidate:
    loaded = load_checkpoint(path, model)
    schemes = {name: Schemes(None, scheme) for name, scheme in loaded.activations.items()}
    # Weights that were saved decoded do not show which layers are quantized.
    schemes = schemes or dict.fromkeys(chosen, Schemes())
    name = os.fspath(path)
    return Candidate(name, schemes, checkpoint=loaded, settings={"checkpoint": name})


def _with_activations(base: Candidate, scheme: str) -> Candidate:
    if scheme == SAME and base.checkpoint:
        return base
    layers = {
        name: Schemes(own.weights, own.weights if scheme == SAME else canonical(scheme))
        for name, own in base.layers.items()
    }
    shown = base.settings.get("weights", SAME) if scheme == SAME else scheme
    is_implied = shown == WIDE and "weights" in base.settings
    return replace(base, name=base.name + ("" if is_implied else f" a={shown}"), layers=layers)


def _with_methods(base: Candidate, methods: Sequence[str]) -> list[Candidate]:
    """A checkpoint has its codes already."""
    if base.checkpoint or all(own == Schemes() for own in base.layers.values()):
        return [base]
    names = (method_of(piece).name for text in methods for piece in _core.expand_braces(text))
    return [
        replace(base, name=base.name + ("" if name == NEAREST else f" method={name}"), method=name)
        for name in dict.fromkeys(names)
    ]


def _with_attention(base: Candidate, kv: str, attention: str, keeps_cache: bool) -> Candidate:
    given = {key: text for key, text in (("kv", kv), ("attention", attention)) if text != WIDE}
    cache = base.checkpoint.cache if base.checkpoint else None
    if not (given or cache):
        return base
    from ..attention import Attention

    emulated = Attention.parse(given.get("kv"), given.get("attention"))
    shown = {"kv": kv} | given if cache and not keeps_cache else given
    if cache and keeps_cache:
        emulated, given = replace(emulated, kv=cache), given | {"kv": cache.name}
    return replace(
        base,
        name=" ".join([base.name, *(f"{key}={text}" for key, text in shown.items())]),
        attention=emulated if given else None,
        settings={**base.settings, **given},
    )


def _require_replaced(base: Candidate, settings: Mapping[str, Sequence[str]]) -> None:
    """Without all that it declares, a checkpoint would score better than it is served."""
    for setting, what in base.checkpoint.unknown.items() if base.checkpoint else ():
        if not settings[setting] or SAME in settings[setting]:
            raise ValueError(
                f"{base.name}: it declares {what}. Name a scheme with `{setting}`, or give "
                f"`{setting}=none` to score it without"
            )


def combine(
    model: torch.nn.Module,
    chosen: Sequence[str],
    sources: Sequence[Source],
    activations: Sequence[str],
    methods: Sequence[str],
    kv: Sequence[str],
    attention: Sequence[str],
) -> list[Candidate]:
    """Every combination, in the order given; the last argument varies fastest.

    A scheme of weights applies to the `chosen` layers. One of activations applies to the layers
    that the source quantizes, in place of those that a plan or a checkpoint has. Likewise, `kv`
    replaces a checkpoint's cache.
    """
    layers = Layers(model)
    bases = []
    for number, (kind, value) in enumerate(sources or [("weights", WIDE)], 1):
        if kind == "plan":
            bases.append(_of_plan(value, layers, number))
        elif kind == "checkpoint":
            bases.append(_of_checkpoint(value, model, chosen))
        else:
            for scheme in expanded([value]):
                schemes = dict.fromkeys(chosen, Schemes(canonical(scheme)))
                bases.append(Candidate(f"w={scheme}", schemes, settings={"weights": scheme}))
    inputs = expanded(activations, (WIDE, SAME))
    for base in bases:
        _require_replaced(base, {"activations": inputs, "kv": kv, "attention": attention})
    if inputs:
        bases = [_with_activations(*each) for each in itertools.product(bases, inputs)]
    bases = [each for base in bases for each in _with_methods(base, methods or [NEAREST])]
    pairs = attention_pairs(kv, attention)
    found = [_with_attention(base, *pair, not kv) for base in bases for pair in pairs]
    return [replace(each, name=each.name.removeprefix(f"w={WIDE} ")) for each in found]
