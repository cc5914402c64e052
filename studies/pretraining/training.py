"""One run: an arm and a seed, from its checkpoint to its end."""

import copy
import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import fp4lab.torch as ft
import torch
from torch import nn

from .arms import Arm, apply_arm, emulated_layers, switch_to_bf16
from .checkpoint import Checkpoint, checkpoint_path, plain
from .errors import ParityError
from .noise import exact_wgrads, gradient_to_noise
from .settings import Settings
from .task import Batch, Task, digest, seed_generators, training_batches, validation_batches

CHECKPOINT_SECONDS = 60
DIVERGENT_RISE = 1.0
# Wide enough for another processor's roundings.
PROBE_TOLERANCE = 1e-4
# A model may call one layer many times in a step, and each call needs random bits of its own.
CALLS_PER_STEP = 1 << 20


@dataclass(frozen=True)
class Run:
    task: Task
    arm: Arm
    seed: int
    settings: Settings
    folder: Path


@dataclass
class History:
    probe: list[float]
    """The first batch's unquantized loss and gradient norm, which show a change in the code."""
    step: int = 0
    tokens: int = 0
    batches: str = ""
    """The digest of those used so far."""
    train_losses: list[float] = field(default_factory=list)
    curve: list[dict[str, Any]] = field(default_factory=list)
    noise: list[dict[str, Any]] = field(default_factory=list)
    unquantized_val_loss: float = math.nan
    diverged: bool = False
    finished: bool = False


def has_risen(losses: list[float], first_val_loss: float, last_val_loss: float) -> bool:
    """Whether a run ends far above its best or its start. A spike that passes is no divergence."""
    span = max(len(losses) // 10, 1)
    means = [
        statistics.fmean(losses[max(end - span, 0) : end]) for end in range(len(losses), 0, -span)
    ]
    return max(means[0] - min(means), last_val_loss - first_val_loss) > DIVERGENT_RISE


def make_optimizer(model: nn.Module, settings: Settings) -> torch.optim.AdamW:
    """Only matrices decay."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in trained if w.ndim >= 2], "weight_decay": settings.weight_decay},
        {"params": [w for w in trained if w.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, settings.betas, fused=True)


class Trainer:
    """Making one checks the run and its checkpoint, and trains nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._validation = validation_batches(run.task)
        seed_generators("model", run.seed)
        self._unquantized = copy.deepcopy(run.task.make_model()).float()
        if emulated_layers(self._unquantized):
            raise ParityError(f"{run.task.name}: pass the model as it is, without converting it")
        self.model = copy.deepcopy(self._unquantized)
        apply_arm(run.arm, self.model, run.seed, run.task.exclude)
        self._layers = emulated_layers(self.model)
        self._optimizer = make_optimizer(self.model, run.settings)
        first = list(itertools.islice(training_batches(run.task, run.seed), 8))
        self.start = {
            "initial weights": digest(self.model.state_dict()),
            "first batches": digest(first),
        }
        self._batches = training_batches(run.task, run.seed)
        self.checkpoint = Checkpoint(
            checkpoint_path(run.folder, run.task.name, run.arm.name, run.seed), self._identity()
        )
        self.history = History(probe=[])
        self.history.probe = self._probe(first[0])
        if saved := self.checkpoint.load():
            self._resume(saved)

    def _identity(self) -> dict[str, Any]:
        run = self._run
        identity = {
            **{f"task's {name}": value for name, value in run.task.settings.items()},
            **asdict(run.settings),
            "recipe": run.arm.recipe,
            "switch_at": run.arm.switch_at,
            "accumulate": run.arm.accumulate,
            "layers' recipes": digest({name: layer.recipe for name, layer in self._layers.items()}),
            "seed": run.seed,
            "validation batches": digest(self._validation),
            **self.start,
        }
        return plain(identity)

    def _probe(self, batch: Batch) -> list[float]:
        loss = self._backward(self._unquantized, batch)
        if not math.isfinite(loss):
            raise ParityError(f"{self._run.task.name}: the loss is {loss} before any training")
        gradients = [w.grad for w in self._unquantized.parameters() if w.grad is not None]
        return [loss, math.hypot(*(float(gradient.norm()) for gradient in gradients))]

    def _resume(self, saved: dict[str, Any]) -> None:
        probe, self.history = self.history.probe, History(**saved["history"])
        for then, now in zip(self.history.probe, probe, strict=True):
            if not math.isclose(then, now, rel_tol=PROBE_TOLERANCE):
                raise self.checkpoint.mismatch("the model or its loss computes something else")
        seen = ""
        for batch in itertools.islice(self._batches, self.history.step):
            seen = digest(batch, seen)
        if seen != self.history.batches:
            raise self.checkpoint.mismatch("the training batches differ")
        self.model.load_state_dict(saved["model"])
        if not self.history.finished:
            self._optimizer.load_state_dict(saved["optimizer"])

    def _save(self) -> None:
        self.checkpoint.save(
            {
                "history": asdict(self.history),
                "model": self.model.state_dict(),
                "optimizer": None if self.history.finished else self._optimizer.state_dict(),
            }
        )

    def _validation_loss(self, model: nn.Module) -> float:
        task = self._run.task
        seed_generators("validation", self._run.seed)
        model.eval()
        with torch.no_grad():
            losses = [float(task.loss(model, batch)) for batch in self._validation]
        counts = [int(task.count_tokens(batch)) for batch in self._validation]
        return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)

    def _backward(self, model: nn.Module, batch: Batch) -> float:
        seed_generators("step", self._run.seed, self.history.step)
        model.train()
        model.zero_grad()
        loss = self._run.task.loss(model, batch)
        loss.backward()
        return float(loss.detach())

    def _backward_with_noise(self, batch: Batch) -> float:
        self._unquantized.load_state_dict(self.model.state_dict())
        self._backward(self._unquantized, batch)
        with exact_wgrads(self._layers) as wgrads:
            loss = self._backward(self.model, batch)
        for name, layer in self._layers.items():
            found, exact = layer.weight.grad, self._unquantized.get_submodule(name).weight.grad
            if found is not None and exact is not None and layer.weight in wgrads:
                self.history.noise.append(
                    {
                        "step": self.history.step,
                        "layer": name,
                        "wgrad": gradient_to_noise(found, wgrads[layer.weight]),
                        "total": gradient_to_noise(found, exact),
                    }
                )
        return loss

    def step(self) -> None:
        run, history, settings = self._run, self.history, self._run.settings
        if run.arm.switch_at is not None and history.step >= run.arm.switch_at * settings.steps:
            switch_to_bf16(self.model)
        batch = next(self._batches)
        history.step += 1
        history.tokens += int(run.task.count_tokens(batch))
        history.batches = digest(batch, history.batches)
        ft.set_step(self.model, history.step * CALLS_PER_STEP)
        if history.step == 1 or settings.evaluates_at(history.step):
            loss = self._backward_with_noise(batch)
        else:
            loss = self._backward(self.model, batch)
        history.train_losses.append(loss)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), settings.max_gradient_norm)
        history.diverged = not (math.isfinite(loss) and math.isfinite(norm))
        if not history.diverged:
            for group in self._optimizer.param_groups:
                group["lr"] = settings.rate_at(history.step)
            self._optimizer.step()

    def _evaluate(self) -> None:
        history = self.history
        loss = math.nan if history.diverged else self._validation_loss(self.model)
        history.curve.append({"step": history.step, "tokens": history.tokens, "val_loss": loss})
        history.diverged = not math.isfinite(loss)
        history.finished = history.diverged or history.step == self._run.settings.steps
        if history.finished and not history.diverged:
            history.diverged = has_risen(history.train_losses, history.curve[0]["val_loss"], loss)
            self._unquantized.load_state_dict(self.model.state_dict())
            history.unquantized_val_loss = self._validation_loss(self._unquantized)

    def train(self, after_step: Callable[[History], None]) -> None:
        history = self.history
        if not history.curve:
            self._evaluate()
            self._save()
        saved_at = time.monotonic()
        while not history.finished:
            self.step()
            evaluates = history.diverged or self._run.settings.evaluates_at(history.step)
            if evaluates:
                self._evaluate()
            if evaluates or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save()
                saved_at = time.monotonic()
            after_step(history)
