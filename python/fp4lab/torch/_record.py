"""Recording x, w and dy of a model's linear layers."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._arrays import Array, as_floats
from .._recording import Recording
from ._linear import is_recomputing
from ._selection import Selection, choose, is_conv1d, linear_layers, stacked_experts


def _copy(tensor: torch.Tensor, dtype: torch.dtype) -> Array:
    return as_floats(
        tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format),
        "a recorded tensor",
    )


class _Recorder:
    def __init__(self, recording: Recording, weights: bool) -> None:
        self._recording = recording
        self._weights = weights
        self._awaiting_gradients: set[str] = set()
        self.is_open = True

    def add(
        self,
        name: str,
        x: torch.Tensor,
        w: torch.Tensor,
        y: torch.Tensor,
        part: slice = slice(None),
    ) -> None:
        """`part` is the rows of x and y that are this layer's. `y` must not be a view."""
        if not is_recomputing() and y.requires_grad:
            self._awaiting_gradients.add(name)
        elif is_recomputing() and name in self._awaiting_gradients:
            return
        rows = x.detach().reshape(-1, x.shape[-1])[part]
        layer = self._recording.layer(name)
        if self._weights and layer.w is None:
            layer.w = _copy(w, y.dtype)
        runs = layer.sample(len(rows), y.requires_grad)
        for run in runs:
            run.x = _copy(rows[run.rows], y.dtype)

        def keep_gradient(dy: torch.Tensor) -> None:
            if self.is_open:
                gradient = dy.reshape(-1, dy.shape[-1])[part]
                for run in runs:
                    run.dy = _copy(gradient[run.rows], dy.dtype)

        if y.requires_grad and runs:
            y.register_hook(keep_gradient)


@contextlib.contextmanager
def _watching(name: str, module: torch.nn.Module, recorder: _Recorder) -> Iterator[None]:
    # An offloaded weight is there only inside the call, where no hook can see it.
    attribute = "_old_forward" if hasattr(module, "_old_forward") else "forward"
    own = module.__dict__.get(attribute)
    forward = getattr(module, attribute)

    def recorded(*args: Any, **kwargs: Any) -> torch.Tensor:
        # The hook of a view is lost if the view is changed in place.
        y = forward(*args, **kwargs).clone()
        recorder.add(
            name,
            (*args, *kwargs.values())[0],
            module.weight.T if is_conv1d(module) else module.weight,
            y,
        )
        return y

    setattr(module, attribute, recorded)
    try:
        yield
    finally:
        if own is None:
            delattr(module, attribute)
        else:
            setattr(module, attribute, own)


class _ExpertWatcher(torch.overrides.TorchFunctionMode):
    """Stacked experts are no modules, so their products are found by their weights' memory."""

    def __init__(self, stacks: dict[str, torch.Tensor], recorder: _Recorder) -> None:
        super().__init__()
        self._names = {id(stack): name for name, stack in stacks.items()}
        self._recorder = recorder

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        y = function(*args, **(kwargs or {}))
        kind = getattr(function, "__name__", "").strip("_")
        if (
            kind not in ("linear", "matmul", "mm", "grouped_mm")
            or len(args) < 2
            or not isinstance(args[1], torch.Tensor)
        ):
            return y
        x, w = args[:2]
        stack = w if w._base is None else w._base
        name = self._names.get(id(stack))
        offsets = (kwargs or {}).get(
            "offs", args[2] if kind == "grouped_mm" and len(args) > 2 else None
        )
        if name is None or w.ndim != (2 if offsets is None else 3):
            return y
        y = y.clone()
        if offsets is None:
            expert = (w.storage_offset() - stack.storage_offset()) // stack.stride(0)
            self._recorder.add(f"{name}[{expert}]", x, w if kind == "linear" else w.T, y)
            return y
        ends = offsets.tolist()
        for expert, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            self._recorder.add(f"{name}[{expert}]", x, w[expert].T, y, slice(start, end))
        return y


def _as_group(name: str) -> str:
    """mlp.experts.3.up as mlp.experts.up[3]."""
    parts = name.split(".")
    for at in range(1, len(parts) - 1):
        if parts[at].isdigit() and parts[at - 1].endswith("experts"):
            return ".".join(parts[:at] + parts[at + 1 :]) + f"[{parts[at]}]"
    return name


@contextlib.contextmanager
def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    include: "Selection | None" = None,
    exclude: "Selection | None" = None,
    max_rows: int | None = 4096,
    weights: bool = True,
    seed: int = 0,
    force: bool = False,
) -> Iterator[None]:
    """Saves x, w and, if a backward pass runs inside, dy of the chosen layers.

    The safetensors file is for `fp4lab analyze`, `layer` and `plan`, and appears only if the block
    ends without an error. Layers are chosen as in `convert`, and expert g is recorded as NAME[g].
    `max_rows` caps each layer's rows over all calls, sampled in runs of 16. With `weights=False`,
    give the commands the checkpoint through --weights. `force` replaces even a file that fp4lab
    did not write.
    """
    recording = Recording(path, max_rows, seed, force)
    recorder = _Recorder(recording, weights)
    layers, stacks = linear_layers(model), stacked_experts(model)
    chosen = choose(model, [*layers, *stacks], include, exclude)
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, recorder, "is_open", False)
        # The fused inference path of torch.nn's Transformer would pass its linear layers by.
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        for name in chosen:
            if name in layers:
                undo.enter_context(_watching(_as_group(name), layers[name], recorder))
        if watched := {name: stacks[name] for name in chosen if name in stacks}:
            undo.enter_context(_ExpertWatcher(watched, recorder))
        yield
    recording.save()
