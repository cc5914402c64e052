"""The converted layers, and their counts of passes."""

import contextlib
import functools
import importlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _core, _passes
from .._imports import after_import
from .._names import counter_of, recipe_of
from .._products import check_accumulation
from ._dtensor import multiply_shards
from ._layer_ops import IS_TRACEABLE, Draw, enrol, multiply
from ._products import UNNAMED
from ._ranks import Group, Ranks, is_distributed, is_dtensor

_STEPS = "fp4lab_steps"


def is_recomputing() -> bool:
    """Whether this forward pass runs within a backward one, as checkpointing makes it."""
    return bool(torch._C._current_graph_task_id() != -1)


@functools.cache
def _number_of(name: str) -> int:
    return _passes.layer_number(name) if name else UNNAMED


@functools.cache
def _is_expert(name: str) -> bool:
    return name.endswith("]") or _core.layer_roles([name])[0].role == "expert"


class Emulated(torch.nn.Module):
    """What the layers share. It adds no key to the state dict, so checkpoints fit either way."""

    recipe: str
    name: str
    seed: int
    step: int
    accumulate: str | None
    observer: "Callable[[Emulated, torch.Tensor, torch.Tensor, torch.Tensor, int], None] | None"
    """Called in the backward pass with the layer, x [M, K], w [N, K], dy [M, N] and the step.

    x and w require gradients only if the pass computes them. A copy of the layer has no observer.
    """
    observer = None
    _ranks = Ranks()
    # Of a layer that is no module: the module that calls it, and all the experts of its stack.
    _caller: Sequence[torch.nn.Module] = ()
    _stack: "Sequence[Emulated]" = ()

    def _configure(self, recipe: str, name: str, seed: int, accumulate: str | None) -> None:
        self.recipe = recipe_of(recipe).name
        self.name = name
        self.seed = counter_of(seed, "seed")
        self.step = 0
        self.accumulate = accumulate
        self._has_counted = False
        self._enrol()

    def _enrol(self) -> None:
        self._key = enrol(self)
        # Not a buffer: it stays on the host, and DDP must not broadcast it.
        self._handle = torch.tensor(self._key, device="cpu")
        _follow_trainer()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "observer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._enrol()

    def _batch_groups(self, counts: bool) -> list[Group]:
        """An expert may have no tokens on some ranks, so it waits for none of them."""
        if _is_expert(self.name):
            return []
        owner = self._caller[0] if self._caller else self
        return self._ranks.batch_groups(owner, counts or owner.training)

    def _draw(self, counts: bool) -> Draw:
        """Begins a pass. `counts` says whether a backward pass can follow."""
        recomputes = is_recomputing()
        repeats = self._has_counted and recomputes
        seed, step = counter_of(self.seed, "seed"), counter_of(self.step - repeats, "step")
        own = self.__dict__  # Module.__setattr__ is slow
        own["step"] = step + (counts or repeats)
        if not recomputes:
            own["_has_counted"] = counts
        groups = []
        if is_distributed():
            groups = self._batch_groups(counts)
            seed ^= self._ranks.first(self, groups) << 32
        return Draw(seed, _number_of(self.name), step, self._key, bool(groups))

    def _multiply(
        self, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        if is_dtensor(w) or is_dtensor(x):
            return multiply_shards(self, x, w, bias)
        return multiply(self, x, w, bias)

    if not IS_TRACEABLE:
        _multiply = torch.compiler.disable(_multiply)


def inner_emulations(module: torch.nn.Module) -> dict[str, Emulated]:
    """Those of the module's layers that are no modules, by their paths from it."""
    emulations: dict[str, Emulated] = vars(module).get("_inner_emulations", {})
    return emulations


def _counters(module: torch.nn.Module) -> dict[str, Emulated]:
    return {"": module} if isinstance(module, Emulated) else inner_emulations(module)


def emulations(model: torch.nn.Module) -> Iterator[tuple[str, Emulated]]:
    """Every converted layer of a model, with its name there. Expert g of a stack is NAME[g]."""
    for prefix, module in model.named_modules():
        for path, each in _counters(module).items():
            yield ".".join(filter(None, (prefix, path))), each


def _write_steps(module: torch.nn.Module, _state: Any, _prefix: str, metadata: Any) -> None:
    metadata[_STEPS] = {path: each.step for path, each in _counters(module).items()}


def _read_steps(module: torch.nn.Module, _state: Any, _prefix: str, metadata: Any, *_: Any) -> None:
    for path, each in _counters(module).items():
        each.step = metadata.get(_STEPS, {}).get(path, each.step)


def save_steps(module: torch.nn.Module) -> None:
    """Puts the counts of passes into the state dict's metadata, which a plain model passes over."""
    if _write_steps not in module._state_dict_hooks.values():
        module._register_state_dict_hook(_write_steps)
        module._register_load_state_dict_pre_hook(_read_steps, with_module=True)


@functools.cache
def _follow_trainer() -> None:
    """Makes Transformers' Trainer save and restore the counts, if the program ever imports it."""
    after_import("transformers.trainer", lambda: importlib.import_module("._trainer", __package__))


def _class_forward(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def wrappable_forward(module: torch.nn.Module) -> tuple[str, Callable[..., Any]]:
    """The attribute to replace, and its function in a form that follows a change of class.

    Accelerate's offloading calls `_old_forward`, and the weights are there only inside that call.
    """
    attribute = "_old_forward" if hasattr(module, "_old_forward") else "forward"
    forward = getattr(module, attribute)
    if isinstance(forward, types.MethodType) and forward.__name__ == "forward":
        forward = functools.partial(_class_forward, module)
    return attribute, forward


@contextlib.contextmanager
def wrapped_forward(module: torch.nn.Module, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Inside, the module calls `wrapper` with its own forward, and then the arguments."""
    attribute, forward = wrappable_forward(module)
    own = vars(module).get(attribute)
    setattr(module, attribute, functools.partial(wrapper, forward))
    try:
        yield
    finally:
        if own is None:
            delattr(module, attribute)
        else:
            setattr(module, attribute, own)


class Linear(Emulated, torch.nn.Linear):
    """`torch.nn.Linear`, with its output and both gradients computed under a recipe.

    `seed`, `name` and the attribute `step` choose the bits of stochastic rounding. A layer without
    a name is told from others by its weights. `step` counts the calls that can be followed by a
    backward pass.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        recipe: str = "te_nvfp4",
        name: str = "",
        seed: int = 0,
        accumulate: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        check_accumulation(recipe, accumulate)
        self._configure(recipe, name, seed, accumulate)
        save_steps(self)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self._multiply(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe!r}"


class Conv1D(Emulated):
    """What `convert` makes of Transformers' Conv1D, whose weight is [in, out]."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._multiply(x, self.weight.T, self.bias)

    def extra_repr(self) -> str:
        return f"nx={self.weight.shape[0]}, nf={self.weight.shape[1]}, recipe={self.recipe!r}"
