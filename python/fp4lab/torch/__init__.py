"""Linear layers for PyTorch that compute as Blackwell does, and a recorder of layers' tensors."""

from ._convert import convert, set_recipe, set_step
from ._linear import Conv1D, Linear
from ._record import record
from ._selection import Selection, mlp, outer_blocks

__all__ = [
    "Conv1D",
    "Linear",
    "Selection",
    "convert",
    "mlp",
    "outer_blocks",
    "record",
    "set_recipe",
    "set_step",
]
