"""Which layer a traced product is. Under `scan`, one product stands for a stack of layers."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from ._tracing import SPREAD, Scan, as_step, count_call, is_repeated, surroundings


@dataclasses.dataclass(frozen=True)
class Site:
    name: str  # without a place in any stack
    names: tuple[str, ...]  # of each layer that it stands for
    recipes: tuple[str | None, ...]  # likewise; None computes as plain JAX does
    seed: int = 0
    accumulate: str | None = None
    lengths: tuple[int, ...] = ()  # of the stacks that it lies in, from the outermost on
    experts: int = 0  # how many NAME[g] it has; without, its groups share its name
    is_unique: bool = True  # whether no other product has its names
    over: tuple[str, ...] = ()  # the axes of a shard_map that share one tensor scale

    def name_of(self, index: int, group: int) -> str:
        return f"{self.names[index]}[{group}]" if self.experts else self.names[index]


class Place(NamedTuple):
    """What is known only when the product runs, as uint32 scalars."""

    index: Any  # in `Site.names`
    step: Any  # or None
    turn: Any  # of the other loops around it; None if they cannot be counted
    first_group: Any


def stacked_names(path: Sequence[str], stacks: Sequence[tuple[int, int]]) -> tuple[str, ...]:
    """Such as layers.0.up and layers.1.up. A stack is the length of its own path, and its size."""
    names = []
    for indices in itertools.product(*(range(length) for _, length in stacks)):
        parts = list(path)
        for (depth, _), index in reversed(list(zip(stacks, indices, strict=True))):
            parts.insert(depth, str(index))
        names.append(".".join(parts))
    return tuple(names)


def site_of(
    path: Sequence[str],
    stacks: Sequence[tuple[int, int]],
    recipes: Mapping[str, str],
    seed: int,
    accumulate: str | None,
) -> Site:
    names, lengths = stacked_names(path, stacks), tuple(length for _, length in stacks)
    return Site(".".join(path), names, tuple(map(recipes.get, names)), seed, accumulate, lengths)


def scans_over(site: Site, shape: tuple[int, ...]) -> list[Scan]:
    """The scans that go through the site's stacks, told by the shape of its weights."""

    def holds_weights(given: tuple[int, ...]) -> bool:
        inner_stacks = len(given) - len(shape)
        return 0 <= inner_stacks < len(site.lengths) and given[inner_stacks:] == shape

    found = [
        scan
        for scan in surroundings().scans
        if scan.length in site.lengths and any(map(holds_weights, scan.shapes))
    ]
    # A scan over data may look the same, and a guess would give a layer another's recipe.
    return found if tuple(scan.length for scan in found) == site.lengths else []


def locate(site: Site, stacks: Sequence[Scan] = (), step: Any = None) -> tuple[Site, Place]:
    """`stacks` are the scans over the site's layers, and `step` replaces that of `at_step`."""
    if len(stacks) != len(site.lengths):
        if len(set(site.recipes)) > 1:
            raise ValueError(
                f"the layers of {site.name!r} have different recipes, so they must run in a scan "
                "inside a method of the converted model, or inside at_step, and no other scan "
                "around them may go through an array of their weights' shape"
            )
        site = dataclasses.replace(
            site, names=(site.name,), recipes=site.recipes[:1], lengths=(), is_unique=False
        )
        stacks = ()
    index = turn = jnp.uint32(0)
    for scan in surroundings().scans:
        if scan in stacks:
            index = index * scan.length + scan.index
        else:
            turn = turn * scan.length + scan.index
    if step is None and site.is_unique and any(site.recipes):
        # A shared layer, or a Python loop over microbatches, runs several times in a step.
        turn += jnp.uint32(count_call(site.names) * SPREAD % 2**32)
    step = surroundings().step if step is None else as_step(step)
    is_counted = site.is_unique and step is not None and not is_repeated()
    return site, Place(index, step, turn if is_counted else None, jnp.uint32(0))
