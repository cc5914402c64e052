"""Tensors from files."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from . import _core
from ._arrays import Array, widened
from ._quantized import Quantized

_TYPES = {
    "F64": "f8",
    "F32": "f4",
    "F16": "f2",
    "BF16": "u2",
    "I64": "i8",
    "I32": "i4",
    "I16": "i2",
    "I8": "i1",
    "U64": "u8",
    "U32": "u4",
    "U16": "u2",
    "U8": "u1",
    "BOOL": "?",
    "C64": "c8",
    "C128": "c16",
}
_MOST_NOTES = 5


def _as_bfloat16(bits: Array) -> Array:
    try:
        import ml_dtypes
    except ImportError:
        return widened(bits)
    return np.asarray(bits.view(ml_dtypes.bfloat16))


class Tensors(Mapping[str, Array | Quantized]):
    """What `load` gives: the tensors by name, each mapped from its file when it is asked for."""

    def __init__(
        self, path: str | os.PathLike[str], dtype: str = "", shape: Sequence[int] = ()
    ) -> None:
        self._path = os.fspath(path)
        self._file = _core.Checkpoint(path, dtype, shape)
        for note in self._file.notes()[:_MOST_NOTES]:
            warnings.warn(note, stacklevel=3)
        self._types = self._file.types()
        for name, parts in self._file.quantized_parts().items():
            for part in parts:
                self._types.pop(part, None)
            # Where the original is there too, it keeps the name.
            self._types[f"{name}.codes" if name in self._types else name] = ""

    def _read(self, name: str) -> Array:
        """With BF16 as uint16, and formats of 8 bits or fewer as their bytes."""
        memory, type_name, shape, strides = self._file.read(name)
        dtype = np.dtype(_TYPES.get(type_name, "u1"))
        if type_name not in _TYPES and memory.size != np.prod(shape) and not strides:
            return (
                memory.reshape(*shape[:-1], -1)
                if memory.size % np.prod(shape[:-1], dtype=int) == 0
                else memory
            )
        return np.ndarray(
            shape, dtype, memory, strides=[step * dtype.itemsize for step in strides] or None
        )

    def __getitem__(self, name: str) -> Array | Quantized:
        type_name = self._types[name]
        if not type_name:
            name = name.removesuffix(".codes")
            return Quantized(self._file.read_quantized(name), self._file.block_axis(name))
        return _as_bfloat16(self._read(name)) if type_name == "BF16" else self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors of {self._path!r}>"


def load(
    path: str | os.PathLike[str], *, dtype: str | None = None, shape: Sequence[int] | None = None
) -> Tensors:
    """Opens any file or folder that the command reads. Nothing in it is executed.

    Values are read-only NumPy arrays, and what `fp4lab quantize` wrote is a `Quantized`. BF16 is
    ml_dtypes' type, or float32 if that is not installed; narrower formats are their bytes. Other
    libraries' quantized weights are decoded. `dtype` and `shape` are as the command's flags.
    """
    return Tensors(path, dtype or "", shape or ())
