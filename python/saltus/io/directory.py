"""A run on disk: files of draws that only grow, and a checkpoint that says how many are whole."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from saltus.backends.contract import STATISTICS, Trace
from saltus.data.rows import DataSummary
from saltus.io import schema
from saltus.io.atomic import sync
from saltus.io.container import FilePath
from saltus.lowering.binding import LoweredModel
from saltus.mcmc.run import Sink
from saltus.mcmc.state import State

CHECKPOINT = "checkpoint.saltus"
# Each is [draw, chain, ...], little-endian.
_FILES = {"weights.f32": "<f4", "scales.f64": "<f8", "statistics.f64": "<f8"}
_WINDOW_BYTES = 1 << 25
# A checkpoint is due after this long, and never so soon that it would take over 1% of the time.
_SECONDS_BETWEEN, _WAITS_A_WRITE = 1.0, 100


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system lifts the lock when the process ends, however it does."""
    import fcntl  # which Windows lacks, and the rest of Saltus does not need

    with (path / "lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(f"Another run is writing to {path}.") from None
        yield


@dataclass
class Directory(Sink):
    path: Path
    lowered: LoweredModel
    summary: DataSummary
    encoder: Any  # as records
    backend: str
    state: State

    def __post_init__(self) -> None:
        self._due = time.perf_counter() + _SECONDS_BETWEEN

    @classmethod
    @contextlib.contextmanager
    def create(cls, where: FilePath, *contents: Any) -> Iterator["Directory"]:
        """A new folder appears with its first checkpoint already in it."""
        path = Path(where).resolve()
        with contextlib.ExitStack() as stack:
            first = path
            if not path.exists():
                first = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
                first.mkdir(parents=True)
                stack.callback(shutil.rmtree, first, ignore_errors=True)
            stack.enter_context(_locked(first))
            if any((first / name).exists() for name in (CHECKPOINT, *_FILES)):
                raise FileExistsError(
                    f"{where} already holds a run. Resume it, or choose another directory."
                )
            directory = cls(first, *contents)
            directory.save(directory.state)
            try:
                directory.path = first.rename(path)
            except OSError as error:
                raise FileExistsError(f"Another run has just created {where} ({error}).") from None
            sync(path.parent)
            yield directory

    @classmethod
    def read(cls, where: FilePath) -> "Directory":
        """For reading only, which another process's writing does not disturb."""
        path = Path(where).resolve()
        if not (path / CHECKPOINT).is_file():
            raise FileNotFoundError(f"{where} holds no run: it has no {CHECKPOINT}.")

        def build(tree: dict[str, Any]) -> Directory:
            state, summary = schema.from_records((tree["state"], tree["summary"]))
            chains = state.chains
            lowered = schema.model_from_tree(tree["model"], chains.weights, chains.scales)
            return cls(path, lowered, summary, tree["encoder"], tree["backend"], state)

        directory = schema.read(path / CHECKPOINT, build)
        for file, kind, shape in directory._files(directory.state.kept):
            if (file.stat().st_size if file.exists() else 0) < np.prod(shape) * kind.itemsize:
                raise ValueError(
                    f"{file} is missing or cut short: it should hold {shape[0]:,} draws."
                )
        return directory

    @classmethod
    @contextlib.contextmanager
    def open(cls, where: FilePath) -> Iterator["Directory"]:
        path = cls.read(where).path
        with _locked(path):
            yield cls.read(path)

    def _files(self, draws: int) -> Iterable[tuple[Path, np.dtype, tuple[int, int, int]]]:
        chains = self.state.chains
        widths = chains.weights.shape[1], chains.scales.shape[1], len(STATISTICS)
        for (name, kind), width in zip(_FILES.items(), widths, strict=True):
            yield self.path / name, np.dtype(kind), (draws, len(chains.weights), width)

    def window(self, state: State) -> tuple[Trace, int]:
        a_draw = sum(kind.itemsize * int(np.prod(shape)) for _, kind, shape in self._files(1))
        count = min(_WINDOW_BYTES // a_draw + 1, state.length.kept - state.kept)
        return Trace.empty(state.chains, count, state.length.thin), 0

    def put(self, window: Trace, slots: slice, kept: int) -> None:
        """Whatever a killed run wrote past its checkpoint is written again, with the same bytes."""
        for (path, kind, shape), draws in zip(self._files(kept), window[:3], strict=True):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(int(np.prod(shape)) * kind.itemsize)
                file.write(draws[:, slots].transpose(1, 0, 2).astype(kind, order="C").data)

    def save(self, state: State, if_due: bool = False) -> None:
        if (start := time.perf_counter()) < self._due and if_due:
            return
        for path, _, _ in self._files(0) if state.kept else ():
            sync(path)
        if state.window is not None:
            # The slots still to be filled hold whatever was in memory before.
            for array in (*state.window[:3], state.window.gradients):
                if array is not None:
                    array[:, state.filled :] = 0
        tree = {name: getattr(self, name) for name in ("summary", "encoder", "backend")}
        tree |= {"model": schema.model_to_tree(self.lowered), "state": state}
        schema.write(self.path / CHECKPOINT, tree)
        end = time.perf_counter()
        self._due = end + max(_SECONDS_BETWEEN, _WAITS_A_WRITE * (end - start))

    def draws(self, kept: int) -> Trace:
        """Maps of the files."""
        if not kept:
            raise ValueError(f"The run in {self.path} has no draws yet. Use sl.resume.")
        weights, scales, statistics = (
            np.asarray(np.memmap(path, kind, "r", shape=shape)).transpose(1, 0, 2)
            for path, kind, shape in self._files(kept)
        )
        return Trace(weights, scales, statistics)
