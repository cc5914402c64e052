"""One module for each library, with its `VERSION` and `run(case, *tensors)`.

`run` gives the library's results under the names and in the order of fp4lab's. Importing the
module of a library that is absent raises ModuleNotFoundError.
"""

import importlib

import numpy as np
import torch


def load(library):
    return importlib.import_module(f"{__name__}.{library}")


def tensor_of(array):
    """A copy, since the inputs are cached and a library may write to them."""
    return torch.from_numpy(array.view(np.uint8).copy()).view(getattr(torch, array.dtype.name))


def bytes_of(part):
    return torch.as_tensor(part).flatten().contiguous().view(torch.uint8).numpy()


def run(case, arguments):
    """The bytes of each part of the library's result."""
    tensors = [None if array is None else tensor_of(array) for array in arguments]
    parts = load(case.library).run(case, *tensors)
    return {name: bytes_of(part) for name, part in parts.items()}
