"""The command line of the parity runner."""

import argparse
import os
import runpy
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from .arms import NAMED
from .errors import ParityError
from .files import printable
from .models import MODELS
from .runner import run_parity
from .settings import Settings
from .sizes import Sizes
from .task import Task, seed_generators
from .text import Batching, text_task, tiny_shakespeare

PROGRAM = "studies/pretraining/run"
MOST_PASSES = 4
QUICK: dict[str, Any] = {
    "width": 64,
    "blocks": 2,
    "pattern": "M-*-",
    "context": 64,
    "steps": 450,
    "evaluations": 5,
}
FLAGS: dict[type, dict[str, tuple[type, str]]] = {
    Settings: {
        "steps": (int, "of each run"),
        "learning_rate": (float, "at its peak"),
        "warmup": (float, "the share of the steps in which the rate rises"),
        "decay": (float, "the share in which it falls a hundredfold"),
        "evaluations": (int, "points of each curve"),
        "threads": (int, "of each run; more than 1 needs --jobs 1"),
    },
    Batching: {
        "batch": (int, "windows in a step"),
        "context": (int, "bytes in a window"),
        "validation_batches": (int, "at most"),
    },
    Sizes: {
        "width": (int, "of the residual stream"),
        "heads": (int, "of attention"),
        "kv_heads": (int, "of attention's keys and values"),
        "mlp_width": (int, "by default 3 times the width, or 4 in the hybrid"),
        "blocks": (int, "of the Transformer"),
        "pattern": (str, "the hybrid's blocks: M Mamba-2, - feed-forward, * attention"),
        "state": (int, "of a Mamba-2 channel"),
        "mamba_heads": (int, "of Mamba-2"),
        "groups": (int, "of Mamba-2 heads that share B and C"),
    },
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Trains a model under each recipe on paired seeds, and compares the losses. "
        "Run it again to go on from its checkpoints.",
        epilog=f"A recipe is any recipe string, or one of: {', '.join(NAMED)}.",
    )
    add = parser.add_argument
    add("text", nargs="?", type=Path, metavar="TEXT", help="by default Tiny Shakespeare")
    add("--model", choices=MODELS, help="by default transformer")
    add(
        "--task", type=Path, metavar="FILE.py", help="your model and batches: a file that sets task"
    )
    add("--quick", action="store_true", help="a smaller model, for about two minutes on two cores")
    add("--recipe", nargs="+", action="extend", help="the baseline first (bf16 te_nvfp4 mxfp4)")
    add("--seeds", type=int, default=3, metavar="N", help="(3)")
    add("--jobs", type=int, metavar="N", help="runs at a time; by default one a core")
    add("-o", "--output", type=Path, metavar="FOLDER", help="by default under ./parity")
    add("--force", action="store_true", help="replace even files that fp4lab did not write")
    for kind, flags in FLAGS.items():
        group, defaults = parser.add_argument_group(kind.__name__.lower()), kind()
        for name, (parse, text) in flags.items():
            default = getattr(defaults, name)
            group.add_argument(
                f"--{name.replace('_', '-')}",
                type=parse,
                metavar={int: "N", float: "X"}.get(parse, "TEXT"),
                help=text if default is None else f"{text} ({default})",
            )
    return parser


def _fields_of(kind: Any, given: dict[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(kind) if field.name in given}


def _own_task(path: Path, given: dict[str, Any]) -> Task:
    for name in ("text", "model", "quick", *FLAGS[Batching], *FLAGS[Sizes]):
        if given.get(name):
            flag = "a text" if name == "text" else f"--{name.replace('_', '-')}"
            raise ParityError(f"{flag} is for the built-in models, and does not go with --task")
    if not path.is_file():
        raise ParityError(f"{path}: no such file")
    sys.path.insert(0, str(path.parent))
    seed_generators("task")
    task = runpy.run_path(str(path)).get("task")
    if not isinstance(task, Task):
        raise ParityError(f"{path}: it must set the name 'task' to a pretraining.Task")
    return task


def _note_repeats(text: Path, tokens: int) -> None:
    if (passes := tokens / text.stat().st_size) > MOST_PASSES:
        note = f"{text}: training goes through it {passes:.0f} times, so the model may overfit"
        print(printable(note), file=sys.stderr)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _run(given: dict[str, Any]) -> None:
    given = (QUICK if given["quick"] and "task" not in given else {}) | given
    settings = Settings(**_fields_of(Settings, given))
    if "task" in given:
        task, name = _own_task(given["task"], given), given["task"].stem
    else:
        model, text = given.get("model", "transformer"), given.get("text") or tiny_shakespeare()
        sizes, shape = Sizes(**_fields_of(Sizes, given)), Batching(**_fields_of(Batching, given))
        task = text_task(text, model, sizes, shape)
        _note_repeats(text, settings.steps * shape.batch * shape.context)
        name = f"{model}-quick" if given["quick"] else model
    folder = given.get("output", Path("parity", name))
    report = run_parity(
        task,
        given.get("recipe", ["bf16", "te_nvfp4", "mxfp4"]),
        folder=folder,
        seeds=given["seeds"],
        settings=settings,
        jobs=given.get("jobs", _cores() if settings.threads == 1 else 1),
        force=given["force"],
    )
    print(f"{report}\n\nTables and curves: {printable(str(folder))}")


def main(words: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(words))
    try:
        _run({name: value for name, value in arguments.items() if value is not None})
    except (ParityError, OSError) as error:
        print(f"{PROGRAM}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{PROGRAM}: stopped; the same command goes on from its checkpoints", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    # An optimizer's step starts CUDA if it sees a GPU, and CUDA does not survive a fork.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
