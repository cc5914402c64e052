"""The arms of a comparison: a recipe, and where and when it applies."""

from collections.abc import Sequence
from dataclasses import dataclass

import fp4lab.torch as ft
from torch import nn

from .errors import ParityError

LAST_SHARE = 0.15


@dataclass(frozen=True)
class Arm:
    name: str
    recipe: str
    include: "ft.Selection | None" = None
    """With `exclude`, the layers under the recipe. The other linear layers run in BF16."""
    exclude: "ft.Selection | None" = None
    switch_at: float | None = None
    """The share of the steps after which every layer runs in BF16."""
    accumulate: str | None = None
    """By default `blackwell`, or `fp32` for operands that the hardware does not take."""

    def __post_init__(self) -> None:
        if self.switch_at is not None and not 0 <= self.switch_at <= 1:
            raise ParityError(f"{self.name}: switch_at must be from 0 to 1, not {self.switch_at}")


def last_blocks(names: Sequence[str]) -> list[str]:
    """The fewest final blocks that hold 15% of the layers, as NVIDIA's paper advises."""
    for count in range(1, len(names) + 1):
        chosen = ft.outer_blocks(last=count)(names)
        if len(chosen) >= LAST_SHARE * len(names):
            return chosen
    raise ParityError("the model's linear layers are not in numbered blocks")


def _fp4(name: str, recipe: str) -> Arm:
    return Arm(name, recipe, accumulate="blackwell")


# Emulating the accumulator of FP8 and BF16 takes several times as long, for an error far below
# that of their operands.
MAIN = (
    Arm("bf16", "bf16", accumulate="fp32"),
    Arm("fp8", "fp8", accumulate="fp32"),
    _fp4("te_nvfp4", "te_nvfp4"),
    _fp4("te_nvfp4_no_rht", "te_nvfp4_no_rht"),
    _fp4("mxfp4", "mxfp4"),
    _fp4("nvfp4_plain", "all=nvfp4"),
)
ABLATIONS = (
    _fp4("te_nvfp4_no_sr", "te_nvfp4:dy.round=nearest-even"),
    _fp4("te_nvfp4_no_2d", "te_nvfp4:w.block=16"),
    _fp4("te_nvfp4_sr_forward", "te_nvfp4:fprop.round=stochastic"),
    Arm("te_nvfp4_mlp_only", "te_nvfp4", include=ft.mlp, accumulate="blackwell"),
    Arm("te_nvfp4_last_bf16", "te_nvfp4", exclude=last_blocks, accumulate="blackwell"),
    Arm("te_nvfp4_late_bf16", "te_nvfp4", switch_at=0.82, accumulate="blackwell"),
)
NAMED = {arm.name: arm for arm in MAIN + ABLATIONS}


def arm_of(recipe: Arm | str) -> Arm:
    """Text is the name of an arm above, or else any recipe string."""
    if isinstance(recipe, Arm):
        return recipe
    return NAMED.get(recipe.strip().lower(), Arm(recipe, recipe))


def emulated_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, ft.Linear | ft.Conv1D)
    }


def apply_arm(arm: Arm, model: nn.Module, seed: int, spared: "ft.Selection | None" = None) -> None:
    try:
        ft.convert(model, "bf16", exclude=spared, seed=seed, accumulate="fp32")
        ft.set_recipe(
            model, arm.recipe, include=arm.include, exclude=arm.exclude, accumulate=arm.accumulate
        )
    except ValueError as error:
        raise ParityError(f"{arm.name}: {error}") from None


def switch_to_bf16(model: nn.Module) -> None:
    ft.set_recipe(model, "bf16", accumulate="fp32")
