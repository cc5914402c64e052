"""Choosing a model's layers by name."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import torch

from .. import _core

Selection: TypeAlias = "str | Callable[[Sequence[str]], Iterable[str]] | Iterable[Selection]"
"""A glob that matches a layer's whole name, a function that picks from all names, or a list."""

_BLOCK = re.compile(r"((?:.*?\.)??)(\d+)(?:\.|$)")


def mlp(names: Sequence[str]) -> list[str]:
    """A selection of the feed-forward layers, as Transformers and torch.nn name them."""
    return [layer.layer for layer in _core.layer_roles(list(names)) if layer.is_feed_forward]


def outer_blocks(first: int = 0, last: int = 0) -> Callable[[Sequence[str]], list[str]]:
    """A selection of the layers in the first and last blocks, to exclude and so leave alone.

    A block is told by the first number in a layer's name. Each stack, such as an encoder's, counts
    by itself.
    """
    if first < 0 or last < 0:
        raise ValueError(f"the numbers of blocks cannot be {first} and {last}")

    def select(names: Sequence[str]) -> list[str]:
        places = {
            name: (found[1], int(found[2])) for name in names if (found := _BLOCK.match(name))
        }
        outer: set[tuple[str, int]] = set()
        for stack in {stack for stack, _ in places.values()}:
            blocks = sorted({place for place in places.values() if place[0] == stack})
            outer.update(blocks[:first], blocks[::-1][:last])
        return [name for name, place in places.items() if place in outer]

    return select


def _picked(selection: Selection, names: Sequence[str]) -> set[str]:
    if isinstance(selection, str):
        found = {name for name in names if name == selection or fnmatchcase(name, selection)}
        if not found:
            raise ValueError(
                f"no layer matches {selection!r}; a glob matches a whole name, such as {names[0]!r}"
            )
        return found
    if callable(selection):
        return set(selection(names))
    return set().union(*(_picked(part, names) for part in selection))


def is_conv1d(module: torch.nn.Module) -> bool:
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__) and hasattr(
        module, "weight"
    )


def linear_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Without those whose weights their parent uses directly, so that they are never called."""
    uncalled = {
        id(module.out_proj)
        for module in model.modules()
        if isinstance(module, torch.nn.MultiheadAttention)
    }
    return {
        name: module
        for name, module in model.named_modules()
        if (isinstance(module, torch.nn.Linear) or is_conv1d(module)) and id(module) not in uncalled
    }


def stacked_experts(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters that hold a matrix for each expert."""
    return {
        name: weight
        for name, weight in model.named_parameters()
        if weight.ndim == 3 and "expert" in name
    }


def _spared(model: torch.nn.Module) -> set[str]:
    """The output head and the routers of experts, which recipes leave alone."""
    head = getattr(model, "get_output_embeddings", lambda: None)()
    spared = set()
    for name, module in model.named_modules():
        parent, _, own = name.rpartition(".")
        routes = own in ("gate", "router", "shared_expert_gate") and hasattr(
            model.get_submodule(parent), "experts"
        )
        if module is head or own == "lm_head" or routes:
            spared.add(name)
    return spared


def choose(
    model: torch.nn.Module,
    names: Sequence[str],
    include: "Selection | None",
    exclude: "Selection | None",
    spares: bool = True,
) -> list[str]:
    """With `spares`, the head and the routers are chosen only by their names in full."""
    if not names:
        raise ValueError("the model has no linear layer")
    include = (
        include
        if include is None or isinstance(include, str) or callable(include)
        else list(include)
    )
    chosen = set(names) if include is None else _picked(include, names)
    if spares:
        named = include if isinstance(include, list) else [include]
        chosen -= {name for name in _spared(model) if name not in named}
    chosen -= set() if exclude is None else _picked(exclude, names)
    if not chosen:
        raise ValueError("no layer is left to choose")
    return [name for name in names if name in chosen]
