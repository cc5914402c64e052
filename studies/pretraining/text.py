"""A task that predicts the next byte of a text file."""

import codecs
import functools
import hashlib
import urllib.request
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .errors import ParityError
from .files import replacing
from .models import MODELS
from .sizes import Sizes, require_positive
from .task import Task

ROOT = Path(__file__).resolve().parents[2]
SHAKESPEARE = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a/data/tinyshakespeare/input.txt"
)
SHAKESPEARE_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
HELD_OUT = 10
"""The last of this many parts of the text is for validation."""
# UTF-32's mark starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Text = NDArray[np.uint8]


@dataclass(frozen=True)
class Batching:
    batch: int = 8
    context: int = 128
    validation_batches: int = 24

    def __post_init__(self) -> None:
        require_positive(asdict(self))


def tiny_shakespeare() -> Path:
    """A copy beside the checkout, or else one that is downloaded once."""
    cached = ROOT / ".cache" / "tinyshakespeare.txt"
    for path in (ROOT.parent / "shared" / "data" / cached.name, cached):
        if path.is_file():
            return path
    try:
        with urllib.request.urlopen(SHAKESPEARE, timeout=30) as response:
            text = response.read()
    except OSError as error:
        raise ParityError(f"{SHAKESPEARE}: {error}; name a text file instead") from None
    if hashlib.sha256(text).hexdigest() != SHAKESPEARE_SHA256:
        raise ParityError(f"{SHAKESPEARE}: this is not the expected text; name a text file instead")
    with replacing(cached) as file:
        file.write(text)
    return cached


def read_text(path: Path) -> Text:
    """The file's bytes, mapped, without a byte-order mark. UTF-16 and UTF-32 become UTF-8."""
    if not path.is_file():
        raise ParityError(f"{path}: {'not a plain' if path.exists() else 'no such'} file")
    with path.open("rb") as file:
        head = file.read(1 << 16)
    for mark, encoding in MARKS.items():
        if head.startswith(mark):
            return np.frombuffer(path.read_bytes().decode(encoding, "replace").encode(), np.uint8)
    # A stray zero is still text.
    if head.count(0) > len(head) // 1000 + 1 or head.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise ParityError(
            f"{path}: this is not text; it may be compressed, or UTF-16 without a mark"
        )
    skipped = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    return np.memmap(path, np.uint8, "r")[skipped:] if head else np.zeros(0, np.uint8)


def _batches(
    text: Text, starts: NDArray[np.int64], shape: Batching
) -> Iterator[tuple[Tensor, ...]]:
    whole = starts[: len(starts) // shape.batch * shape.batch].reshape(-1, shape.batch, 1)
    for rows in whole:
        windows = torch.from_numpy(text[rows + np.arange(shape.context + 1)].astype(np.int64))
        yield windows[:, :-1], windows[:, 1:]


def _epoch(text: Text, shape: Batching) -> Iterator[tuple[Tensor, ...]]:
    """Windows that do not overlap, in a random order."""
    count, spare = divmod(len(text) - 1, shape.context)
    starts = np.random.randint(spare + 1) + np.random.permutation(count) * shape.context
    return _batches(text, starts, shape)


def text_task(path: Path, model: str, sizes: Sizes, shape: Batching) -> Task:
    text = read_text(path)
    needed = HELD_OUT * (shape.batch * shape.context + 1)
    if len(text) < needed:
        raise ParityError(
            f"{path}: the text is too short for the batch. It has {len(text):,} bytes, and "
            f"{shape.batch} windows of {shape.context} need {needed:,}, since a tenth is held out"
        )
    cut = len(text) - len(text) // HELD_OUT
    windows = (len(text) - cut - 1) // shape.context
    count = min(windows, shape.validation_batches * shape.batch)
    starts = np.arange(count, dtype=np.int64) * windows // count * shape.context
    return Task(
        model,
        functools.partial(MODELS[model], sizes),
        functools.partial(_epoch, text[:cut], shape),
        list(_batches(text[cut:], starts, shape)),
        settings={**asdict(sizes), **asdict(shape), "text's size": len(text)},
    )
