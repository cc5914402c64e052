"""Gradient-to-noise: the norm of a weight's exact gradient over the norm of its error."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import fp4lab.torch as ft
from torch import Tensor, nn


def gradient_to_noise(found: Tensor, exact: Tensor) -> float:
    exact = exact.double()
    return float(exact.norm() / (found.double() - exact).norm())


@contextlib.contextmanager
def exact_wgrads(layers: dict[str, nn.Module]) -> Iterator[dict[Tensor, Tensor]]:
    """For each weight, dyᵀ·x in double precision over the passes made inside."""
    gradients: dict[Tensor, Tensor] = {}

    def add(layer: nn.Module, x: Tensor, dy: Tensor) -> None:
        product = dy.reshape(-1, dy.shape[-1]).double().T @ x.reshape(-1, x.shape[-1]).double()
        product = product.T if isinstance(layer, ft.Conv1D) else product
        gradients[layer.weight] = gradients.get(layer.weight, 0) + product

    def watch(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], y: Tensor) -> None:
        if y.requires_grad:
            x = (*args, *kwargs.values())[0].detach()
            y.register_hook(functools.partial(add, layer, x))

    with contextlib.ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_hook(watch, with_kwargs=True))
        yield gradients
