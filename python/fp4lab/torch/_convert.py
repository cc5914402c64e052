"""Putting a recipe into a model."""

import functools
from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any, TypeVar

import torch

from .._names import counter_of, recipe_of
from .._products import check_accumulation
from .._selection import Selection, chosen_recipes
from ._dtensor import through_wrapper
from ._inner import InnerLayer, follow_products
from ._linear import (
    Conv1D,
    Emulated,
    Linear,
    emulations,
    inner_emulations,
    save_steps,
    wrappable_forward,
)
from ._ranks import Group, Ranks
from ._selection import Layers, is_conv1d

Model = TypeVar("Model", bound=torch.nn.Module)


def _is_plain(module: torch.nn.Module) -> bool:
    kind = type(module)
    known = (
        isinstance(module, Emulated)
        or kind.__name__ in ("Conv1D", "FalconLinear")
        or kind.forward is torch.nn.Linear.forward
    )
    return (
        known
        and not torch.nn.utils.parametrize.is_parametrized(module)
        and not torch.nn.parameter.is_lazy(module.weight)
    )


def _fsdp_bases(layer: torch.nn.Module) -> tuple[type, ...]:
    """What `fully_shard` has put in front of the layer's own class."""
    first = type(layer).__bases__[0]
    return (first,) if first.__name__ in ("FSDPModule", "ReplicateModule") else ()


def _change_class(layer: torch.nn.Module, kind: type[torch.nn.Module]) -> None:
    bases = _fsdp_bases(layer)
    layer.__class__ = type(f"FSDP{kind.__name__}", (*bases, kind), {}) if bases else kind
    wrapper = vars(layer).get("forward")
    if hasattr(layer, "_old_forward"):
        setattr(layer, *wrappable_forward(layer))
    elif wrapper is not None and getattr(wrapper, "func", None) is not through_wrapper:
        layer.forward = functools.partial(through_wrapper, layer, wrapper)


def _restore(model: torch.nn.Module) -> None:
    for module in model.modules():
        inner_emulations(module).clear()
        if isinstance(module, Emulated):
            module.observer = None
            _change_class(module, getattr(module, "_plain_class", torch.nn.Linear))


def _emulate(layer: "torch.nn.Module | InnerLayer") -> dict[str, Emulated]:
    """The emulations, yet to be configured, by the suffixes of their names."""
    if not isinstance(layer, InnerLayer):
        layer._plain_class = type(layer).__bases__[1] if _fsdp_bases(layer) else type(layer)
        _change_class(layer, Conv1D if is_conv1d(layer) else Linear)
        save_steps(layer)
        return {"": layer}
    follow_products(layer.caller)
    save_steps(layer.caller)
    made = {suffix: Emulated() for suffix in layer.suffixes}
    stack = list(made.values())
    for each in stack:
        each._caller, each._stack = [layer.caller], stack
    inner_emulations(layer.caller).update({layer.path + end: each for end, each in made.items()})
    return made


def _emulations(layer: "torch.nn.Module | InnerLayer") -> list[Emulated]:
    if not isinstance(layer, InnerLayer):
        return [layer] if isinstance(layer, Emulated) else []
    known = inner_emulations(layer.caller)
    return [known[layer.path + end] for end in layer.suffixes if layer.path + end in known]


def _converted(layers: Layers) -> dict[str, list[Emulated]]:
    found = {name: each for name, layer in layers.all.items() if (each := _emulations(layer))}
    if not found:
        raise ValueError("the model has no fp4lab layer; call convert first")
    return found


def require_plain(layers: Layers, names: Iterable[str]) -> None:
    for name in names:
        layer = layers.all[name]
        if not isinstance(layer, InnerLayer) and not _is_plain(layer):
            raise ValueError(
                f"{name!r} is not a plain linear layer, and cannot be emulated: it has a forward "
                "of its own, or is parametrized or lazy; exclude it"
            )


def _avoid_fused_paths(model: torch.nn.Module) -> None:
    """These would pass the linear layers by."""
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, torch.nn.TransformerEncoder):
            module.use_nested_tensor = False
        elif isinstance(module, torch.nn.MultiheadAttention):
            follow_products(module)


def convert(
    model: Model,
    recipe: str | Mapping[str, Any] = "te_nvfp4",
    *,
    include: "Selection | None" = None,
    exclude: "Selection | None" = None,
    seed: int = 0,
    accumulate: str | None = None,
    batch_group: "Group | EllipsisType | None" = ...,
) -> Model:
    """Makes the chosen linear layers compute under a recipe, and all others as plain PyTorch does.

    The layers are changed in place, and keep their parameters and hooks, so an optimizer made
    earlier still works. `include=mlp` takes the feed-forward layers only, and
    `exclude=outer_blocks(2, 8)` leaves out the first two and the last eight blocks. The output
    head and the routers of experts are left out, unless `include` names them in full. In place of
    a recipe, the JSON report of `fp4lab plan` gives each layer its own.

    The ranks of `batch_group` quantize their batches as one process would the whole. By default
    they are FSDP2's ranks, if it shards the model. With None, each rank's batch stands alone.
    """
    counter_of(seed, "seed")
    if batch_group not in (..., None) and not hasattr(batch_group, "group_name"):
        raise TypeError(f"batch_group is a process group of this rank, not {batch_group!r}")
    layers = Layers(model)
    recipes = chosen_recipes(layers, recipe, include, exclude)
    for each in set(recipes.values()):
        check_accumulation(each, accumulate)
    require_plain(layers, recipes)

    observers = {name: emulated.observer for name, emulated in emulations(model)}
    _restore(model)
    ranks = Ranks(model, batch_group)
    for name, each in recipes.items():
        for suffix, emulated in _emulate(layers.all[name]).items():
            emulated._configure(each, name + suffix, seed, accumulate)
            emulated._ranks = ranks
    for name, emulated in emulations(model):
        emulated.observer = observers.get(name)
    _avoid_fused_paths(model)
    return model


def set_recipe(
    model: torch.nn.Module,
    recipe: str,
    *,
    include: "Selection | None" = None,
    exclude: "Selection | None" = None,
    accumulate: str | EllipsisType | None = ...,
) -> None:
    """Switches converted layers to another recipe, such as 'bf16', from their next forward pass.

    The others stay as they are. Without `accumulate`, each layer keeps its own.
    """
    canonical = recipe_of(recipe).name
    layers = Layers(model)
    converted = _converted(layers)
    models = {
        emulated: emulated.accumulate if accumulate is ... else accumulate
        for name in layers.choose(include, exclude, spares=False)
        for emulated in converted.get(name, [])
    }
    if not models:
        raise ValueError("none of the chosen layers is converted")
    for each in set(models.values()):
        check_accumulation(canonical, each)
    for emulated, each in models.items():
        emulated.recipe, emulated.accumulate = canonical, each


def set_step(model: torch.nn.Module, step: int) -> None:
    """Sets every layer's count of passes, which chooses its random bits."""
    for layer in _converted(Layers(model)).values():
        for emulated in layer:
            emulated.step = counter_of(step, "step")
