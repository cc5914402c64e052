"""Running a model with its attention quantized."""

import contextlib
import functools
import warnings
from collections.abc import Iterator

from torch import Tensor
from torch.nn import Module

from ._attend import attend
from ._calibration import Calibration
from ._interface import intercept
from ._models import attention_layers
from ._operand import Operand, Quantizer
from ._options import Attention
from ._sequence import Sequence


@contextlib.contextmanager
def emulate_attention(
    model: Module, attention: Attention, scales: Calibration | None = None
) -> Iterator[None]:
    """Inside, the model's attention is quantized. It carries no gradient.

    `scales` comes from `calibrate_attention`. Without it, tensor scales are taken per token and
    head, and what has no such form is refused, as is a model that cannot be emulated.
    """
    if attention == Attention():
        yield
        return
    layers = attention_layers(model, attention)
    if scales is None and attention.needs_calibration:
        operand = next(each for each in attention.operands() if each.needs_calibration)
        tensor = operand.tensor[-1].upper()
        what = f"the mean of {tensor}" if operand.centered else f"a scale of {tensor}"
        raise ValueError(
            f"{attention.name} needs `scales` from calibrate_attention, since {what} "
            "would otherwise depend on later tokens"
        )
    if scales is not None:
        scales.require(attention)
    for note in attention.products.notes if attention.products else ():
        warnings.warn(f"attention: {note}; /accumulate=fp32 asks for that", stacklevel=3)

    @functools.cache
    def quantizers(layer: str) -> dict[Operand, Quantizer]:
        return {
            operand: scales.quantizer(layer, operand)
            if scales is not None and operand.uses_calibration
            else Quantizer.uncalibrated(operand, layer)
            for operand in attention.operands()
        }

    def handle(layer: str, x: Sequence) -> Tensor:
        return attend(x, attention, quantizers(layer))

    with intercept(model, layers, attention.before_rope, handle, quantizes=True):
        yield
