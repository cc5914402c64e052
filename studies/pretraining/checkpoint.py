"""One file for each run: what it is, what it has measured, and the state to go on from."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .errors import ParityError
from .files import replacing
from .task import digest

VERSION = 1


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint is loaded without running its code, so it cannot hold NumPy's types or paths."""
    text = json.dumps(values, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return dict(json.loads(text))


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: dict[str, Any]
    """All that decides the run's bits, as `plain` values, under names fit for an error."""

    def save(self, state: dict[str, Any]) -> None:
        with replacing(self.path) as file:
            contents = {"identity": self.identity, "state": state}
            torch.save({"version": VERSION, "digest": digest(contents), **contents}, file)

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        saved = self._read()
        for name in self.identity | saved["identity"]:
            then, now = saved["identity"].get(name), self.identity.get(name)
            if then != now:
                raise self.mismatch(f"{name}: {then} then, {now} now")
        return dict(saved["state"])

    def mismatch(self, difference: str) -> ParityError:
        return ParityError(
            f"{self.path}: this checkpoint is from other settings ({difference}); "
            "use the same ones, or another folder"
        )

    def _read(self) -> dict[str, Any]:
        damaged = ParityError(
            f"{self.path}: this checkpoint is damaged; delete it to repeat its run"
        )
        with self.path.open("rb") as file:
            try:
                saved = dict(torch.load(file, weights_only=True))
            except Exception as error:  # The loader has no error type of its own.
                raise damaged from error
        if saved.get("version", VERSION) != VERSION:
            raise ParityError(f"{self.path}: this checkpoint is from a later version of fp4lab")
        if saved.get("digest") != digest({key: saved.get(key) for key in ("identity", "state")}):
            raise damaged
        return saved


def checkpoint_path(folder: Path, model: str, recipe: str, seed: int) -> Path:
    def safe(name: str) -> str:
        plain = re.sub(r"[^a-z0-9_]", "_", name)[:40]
        return name if plain == name else f"{plain}_{digest(name)[:8]}"

    return folder / "checkpoints" / f"{safe(model)}-{safe(recipe)}-{seed}.pt"
