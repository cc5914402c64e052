"""A checkpoint's KV cache, under the scales that it stores."""

import math
import re
from collections.abc import Mapping

from torch import Tensor
from torch.nn import Module

from ..attention import Attention
from ..attention._models import attention_layers
from ..attention._operand import Operand
from ..attention._options import Storage
from .declared import with_unit_scale

# The attention, and what the scale is for. Older writers have one for both, or a projection's own.
_SCALE = re.compile(r"(.+?)(?:(?:\.(?:[kv]|qkv)_proj)?\.(k|v|kv)_|\.([kv])_proj\.output_)scale")


def _layer_of(stored: str, layers: Mapping[Module, str], model: Module) -> str:
    """A loader may add or move the modules around a block."""
    if stored in layers.values():
        return stored
    decoder = set(model.get_decoder().modules())
    tail = stored.split(".")[-3:]
    alike = [
        name for each, name in layers.items() if each in decoder and name.split(".")[-3:] == tail
    ]
    if len(alike) != 1:
        raise ValueError(f"{stored!r} has a scale for it, and is no attention layer of the model")
    return alike[0]


def stored_cache(schemes: tuple[str, str], entries: Mapping[str, Tensor], model: Module) -> Storage:
    """A scale that is not stored is 1, as in runtimes."""
    name = schemes[0] if schemes[0] == schemes[1] else "{}/v={}".format(*schemes)
    layers = attention_layers(model, Attention.parse(name, None))
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    scales: dict[str, dict[str, tuple[float, ...]]] = {"k": {}, "v": {}}
    for entry, stored in entries.items():
        if not (found := _SCALE.fullmatch(entry)):
            continue
        values = tuple(stored.flatten().tolist())
        if len(values) not in (1, heads) or not all(0 < each < math.inf for each in values):
            raise ValueError(f"{entry!r} is not one positive number, or one for each head")
        for tensor in found[2] or found[3]:
            scales[tensor][_layer_of(found[1], layers, model)] = values
    k, v = (
        Operand(tensor, with_unit_scale(scheme), stored_scales=tuple(own.items()))
        for scheme, (tensor, own) in zip(schemes, scales.items(), strict=True)
    )
    return Storage(name, k, v, recent=0)
