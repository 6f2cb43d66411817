"""Runs a job on a thread of its own, while this one shows progress and listens for Ctrl-C."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.1
# Kernels stop within a step. Only Numba's compiler takes longer, and it can be left to finish.
_PATIENCE_SECONDS = 0.7


class Cancelled(Exception):
    """Unwinds a job whose caller was interrupted."""


@dataclass
class Status:
    """What a job and its supervisor share."""

    total: float
    done: float = 0.0
    phase: str = "Warming up"
    cancel: np.ndarray = field(default_factory=lambda: np.zeros(1, dtype=np.int32))

    def advance(self, amount: float) -> None:
        if self.cancel[0]:
            raise Cancelled
        self.done += amount


@contextlib.contextmanager
def _progress_bar(status: Status) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<10}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("elapsed"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(status.phase, total=status.total)
        yield lambda: bar.update(
            task, completed=status.done, description=status.phase, refresh=True
        )


def supervise(job: Callable[[], _Result], status: Status, progress: bool) -> _Result:
    """Returns what ``job`` does, or raises what it raised."""
    results: list[_Result] = []
    errors: list[BaseException] = []
    finished = threading.Event()

    def run() -> None:
        try:
            results.append(job())
            status.done = status.total
        except BaseException as error:
            errors.append(error)
        finally:
            finished.set()

    worker = threading.Thread(target=run, name="saltus", daemon=True)
    with _progress_bar(status) if progress else contextlib.nullcontext(lambda: None) as show:
        try:
            worker.start()  # Ctrl-C may come while this waits, with the job already under way.
            while not finished.wait(_POLL_SECONDS):
                show()
            show()
        finally:
            status.cancel[0] = 1
            if finished.wait(_PATIENCE_SECONDS):
                worker.join()
    if errors:
        raise errors.pop()
    return results.pop()
