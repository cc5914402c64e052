"""Training every arm on every seed."""

import functools
import operator
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from .arms import Arm, arm_of, emulated_layers
from .checkpoint import Checkpoint
from .errors import ParityError
from .files import printable
from .progress import Progress
from .report import Report, make_report, require_replaceable
from .settings import Settings
from .task import Task, validation_batches
from .training import History, Run, Trainer
from .verdicts import SHORTER, shorter_name
from .workers import run_all


def plan_runs(
    task: Task, recipes: Iterable[Arm | str], seeds: Iterable[int], settings: Settings, folder: Path
) -> list[Run]:
    """The baseline also trains on a shorter schedule, which shows what a token is worth."""
    arms, seeds = [arm_of(recipe) for recipe in recipes], list(map(operator.index, seeds))
    if len(arms) < 2:
        raise ParityError("name at least two recipes; the first is the baseline")
    if len(seeds) < 2:
        raise ParityError("an interval needs at least two seeds")
    schedules = [(arm, settings) for arm in arms]
    shorter = replace(settings, steps=round(SHORTER * settings.steps))
    schedules.append((replace(arms[0], name=shorter_name(arms[0].name)), shorter))
    names = [f"recipe {arm.name}" for arm, _ in schedules] + [f"seed {seed}" for seed in seeds]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ParityError(f"the {repeated[0]} is given twice")
    task = replace(task, validation=validation_batches(task))
    return [Run(task, arm, seed, schedule, folder) for seed in seeds for arm, schedule in schedules]


def _checked_checkpoints(runs: Sequence[Run], quiet: bool) -> list[Checkpoint]:
    """Finds a bad recipe, a stale checkpoint or unpaired runs before any time is spent."""
    checkpoints = []
    starts: dict[str, dict[int, dict[str, str]]] = {}
    for run in runs:
        trainer = Trainer(run)
        checkpoints.append(trainer.checkpoint)
        if not quiet and run.task.name not in starts:
            names = list(emulated_layers(trainer.model))
            line = f"{run.task.name}: recipes apply to {len(names)} layers, the last {names[-1]}"
            print(printable(f"{line}. Checking the runs."), file=sys.stderr)
        first = starts.setdefault(run.task.name, {}).setdefault(run.seed, trainer.start)
        for what in first:
            if trainer.start[what] != first[what]:
                raise ParityError(
                    f"{run.task.name}: the {what} differ between runs of one seed; "
                    "draw them from the global generators"
                )
    for name, by_seed in starts.items():
        if len({tuple(start.values()) for start in by_seed.values()}) == 1:
            raise ParityError(
                f"{name}: the seed changes neither the weights nor the batches, so the runs "
                "would show no noise; shuffle the batches, or pass them as a list"
            )
    return checkpoints


def _history(checkpoint: Checkpoint) -> History:
    saved = checkpoint.load()
    return History(**saved["history"]) if saved else History(probe=[])


def _train(run: Run, progress: Progress) -> None:
    torch.set_num_threads(run.settings.threads)
    Trainer(run).train(functools.partial(progress.after_step, run))


def train_runs(runs: Sequence[Run], jobs: int, quiet: bool = False) -> list[tuple[Run, History]]:
    if jobs < 1:
        raise ParityError(f"jobs must be at least 1, not {jobs}")
    if jobs > 1 and any(run.settings.threads > 1 for run in runs):
        raise ParityError("OpenMP's threads do not survive a fork, so use either jobs or threads")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        checkpoints = _checked_checkpoints(runs, quiet)
        histories = map(_history, checkpoints)
        left = [(run, h.step) for run, h in zip(runs, histories, strict=True) if not h.finished]
        progress = Progress(sum(run.settings.steps - step for run, step in left), quiet)
        run_all(
            (
                (f"{run.arm.name}, seed {run.seed}", functools.partial(_train, run, progress))
                for run, _ in left
            ),
            jobs,
        )
        return list(zip(runs, map(_history, checkpoints), strict=True))
    finally:
        torch.set_num_threads(threads)


def run_parity(
    task: Task,
    recipes: Iterable[Arm | str] = ("bf16", "te_nvfp4"),
    *,
    folder: str | os.PathLike[str],
    seeds: int | Iterable[int] = 3,
    settings: Settings | None = None,
    jobs: int = 1,
    quiet: bool = False,
    force: bool = False,
) -> Report:
    """Trains each recipe on each seed, and compares it with the first recipe.

    `folder` receives the checkpoints, the tables and the figure. A second call goes on where the
    first stopped, and may add recipes and seeds. `jobs` runs train at a time. `force` replaces
    even tables that fp4lab did not write.
    """
    if not force:
        require_replaceable(Path(folder))
    seeds = seeds if isinstance(seeds, Iterable) else range(seeds)
    recipes = [recipes] if isinstance(recipes, str) else recipes
    runs = plan_runs(task, recipes, seeds, settings or Settings(), Path(folder))
    report = make_report(train_runs(runs, jobs, quiet), runs[0].arm.name)
    report.save(Path(folder), force=force)
    return report
