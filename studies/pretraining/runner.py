"""Training every arm on every seed."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from .arms import Arm, arm_of
from .errors import ParityError
from .progress import Progress
from .report import Report, make_report
from .settings import Settings
from .task import Task, seed_generators
from .training import History, Run, Trainer
from .verdicts import SHORTER, shorter_name
from .workers import run_all


def plan_runs(
    task: Task, recipes: Iterable[Arm | str], seeds: Iterable[int], settings: Settings, folder: Path
) -> list[Run]:
    """The baseline also trains on a shorter schedule, which shows what a token is worth."""
    arms, seeds = [arm_of(recipe) for recipe in recipes], list(seeds)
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
    seed_generators("validation batches")
    task = replace(task, validation=list(task.validation))
    if not task.validation:
        raise ParityError(f"{task.name}: there are no validation batches")
    return [Run(task, arm, seed, schedule, folder) for seed in seeds for arm, schedule in schedules]


def _check_runs(runs: Sequence[Run]) -> list[History]:
    """Finds a bad recipe, a stale checkpoint or unpaired runs before any time is spent."""
    histories = []
    starts: dict[str, dict[int, dict[str, str]]] = {}
    for run in runs:
        trainer = Trainer(run)
        histories.append(trainer.history)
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
    return histories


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
        histories = _check_runs(runs)
        left = [(run, h.step) for run, h in zip(runs, histories, strict=True) if not h.finished]
        progress = Progress(sum(run.settings.steps - step for run, step in left), quiet)
        run_all(
            (
                (f"{run.arm.name}, seed {run.seed}", functools.partial(_train, run, progress))
                for run, _ in left
            ),
            jobs,
        )
        return list(zip(runs, _check_runs(runs) if left else histories, strict=True))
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
) -> Report:
    """Trains each recipe on each seed, and compares it with the first recipe.

    `folder` receives the checkpoints, the tables and the figure. A second call goes on where the
    first stopped, and may add recipes and seeds. `jobs` runs train at a time.
    """
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    recipes = [recipes] if isinstance(recipes, str) else recipes
    runs = plan_runs(task, recipes, seeds, settings or Settings(), Path(folder))
    report = make_report(train_runs(runs, jobs, quiet), runs[0].arm.name)
    report.save(Path(folder))
    return report
