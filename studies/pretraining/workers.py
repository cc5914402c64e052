"""Work in forked processes, so that a user's model and batches need not be picklable."""

import multiprocessing
import multiprocessing.connection
import signal
import sys
from collections.abc import Callable, Iterable
from multiprocessing.process import BaseProcess

from .errors import ParityError
from .files import printable


def _in_child(work: Callable[[], None]) -> None:
    # The parent answers Ctrl-C, and its request to end must unwind a half-written file.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        work()
    except (ParityError, OSError) as error:
        sys.exit(printable(str(error)))


def _wait_for_one(running: dict[int, BaseProcess]) -> None:
    ready = multiprocessing.connection.wait(running)
    process = running.pop(next(sentinel for sentinel in running if sentinel in ready))
    process.join()
    if status := process.exitcode:
        cause = (
            "the error above"
            if status > 0
            else f"signal {-status} (if memory ran out, use fewer jobs)"
        )
        raise ParityError(f"{process.name} stopped with {cause}; the checkpoints are kept")


def run_all(works: Iterable[tuple[str, Callable[[], None]]], jobs: int) -> None:
    """Each work has a name for errors. With one job, all of them run in this process."""
    running: dict[int, BaseProcess] = {}
    try:
        for name, work in works:
            if jobs == 1:
                work()
                continue
            if len(running) == jobs:
                _wait_for_one(running)
            context = multiprocessing.get_context("fork")
            child = context.Process(target=_in_child, name=name, args=(work,))
            child.start()
            running[child.sentinel] = child
        while running:
            _wait_for_one(running)
    finally:
        for process in running.values():
            process.terminate()
            process.join()
