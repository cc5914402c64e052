"""Putting a recipe into a model."""

import warnings
from typing import TypeVar

import torch

from .. import _core
from .._names import counter_of, recipe_of
from ._linear import Conv1D, Emulated, Linear
from ._selection import Selection, choose, is_conv1d, linear_layers, stacked_experts

Model = TypeVar("Model", bound=torch.nn.Module)


def _emulated(model: torch.nn.Module) -> dict[str, Emulated]:
    layers = {
        name: module for name, module in model.named_modules() if isinstance(module, Emulated)
    }
    if not layers:
        raise ValueError("the model has no fp4lab layer; call convert first")
    return layers


def _is_plain(module: torch.nn.Module) -> bool:
    kind = type(module)
    known = (
        isinstance(module, Emulated)
        or kind.__name__ == "Conv1D"
        or kind.forward is torch.nn.Linear.forward
    )
    return (
        known
        and not torch.nn.utils.parametrize.is_parametrized(module)
        and not torch.nn.parameter.is_lazy(module.weight)
    )


def convert(
    model: Model,
    recipe: str = "te_nvfp4",
    *,
    include: "Selection | None" = None,
    exclude: "Selection | None" = None,
    seed: int = 0,
    accumulate: str | None = None,
) -> Model:
    """Makes the model's linear layers, and Transformers' Conv1D, compute under a recipe.

    The layers are changed in place, and keep their parameters and hooks, so an optimizer made
    earlier still works. `include=mlp` takes the feed-forward layers only, and
    `exclude=outer_blocks(2, 8)` keeps the first two and the last eight blocks as they are. The
    output head and the routers of experts are left alone, unless `include` names them in full.
    """
    recipe_of(recipe)
    counter_of(seed, "seed")
    _core.GemmSettings(accumulate, 1, 0, False)
    layers = linear_layers(model)
    chosen = choose(model, list(layers), include, exclude)
    left = [name for name in chosen if not _is_plain(layers[name])]
    for name in chosen:
        if name in left:
            continue
        layer = layers[name]
        layer.__class__ = Conv1D if is_conv1d(layer) else Linear
        # Accelerate's offloading hooks hold on to the old class's method.
        if hasattr(layer, "_old_forward"):
            layer._old_forward = type(layer).forward.__get__(layer)
        layer._configure(recipe, name, seed, accumulate)
    for module in model.modules():
        # In inference this layer has a fused path that would pass its linear layers by.
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, torch.nn.TransformerEncoder):
            module.use_nested_tensor = False
    if left := left + list(stacked_experts(model)):
        warnings.warn(
            f"{len(left)} layers are not plain linear ones and are left, such as {left[0]!r}",
            stacklevel=2,
        )
    return model


def set_recipe(
    model: torch.nn.Module,
    recipe: str,
    *,
    include: "Selection | None" = None,
    exclude: "Selection | None" = None,
) -> None:
    """Switches converted layers to another recipe, such as 'bf16', from their next forward pass."""
    canonical = recipe_of(recipe).name
    layers = _emulated(model)
    for name in choose(model, list(linear_layers(model)), include, exclude, spares=False):
        if name in layers:
            layers[name].recipe = canonical


def set_step(model: torch.nn.Module, step: int) -> None:
    """Sets every layer's count of passes, so that a resumed run draws the same random bits."""
    for layer in _emulated(model).values():
        layer.step = counter_of(step, "step")
