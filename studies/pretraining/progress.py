"""Progress on standard error, shared by the processes that train."""

import multiprocessing
import sys
import time

from .files import printable
from .training import History, Run

SECONDS_BETWEEN_LINES = 10


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


class Progress:
    def __init__(self, steps: int, quiet: bool) -> None:
        self._steps = steps
        self._quiet = quiet
        self._start = time.monotonic()
        self._done = multiprocessing.Value("q", 0)
        self._shown_at = multiprocessing.Value("d", self._start)

    def after_step(self, run: Run, history: History) -> None:
        now = time.monotonic()
        with self._done.get_lock():
            skipped = run.settings.steps - history.step if history.diverged else 0
            self._done.value += 1 + skipped
            share = self._done.value / self._steps
            is_due = history.finished or now - self._shown_at.value > SECONDS_BETWEEN_LINES
            if self._quiet or not is_due:
                return
            self._shown_at.value = now
        if history.diverged:
            state = f"diverged by step {history.step}"
        elif history.finished:
            state = f"done, validation loss {history.curve[-1]['val_loss']:.4f}"
        else:
            state = f"step {history.step}/{run.settings.steps}, loss {history.train_losses[-1]:.3f}"
        left = _duration((now - self._start) * (1 - share) / share)
        name = printable(f"{run.task.name}, {run.arm.name}, seed {run.seed}")
        sys.stderr.write(f"[{share:4.0%}, {left} left] {name}: {state}\n")
