"""A run on disk: files of draws that only grow, and a checkpoint that says how many are whole."""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import STATISTICS, Batching, Chains, Trace
from saltus.inference import samplers
from saltus.inference.run import Checkpoint, Length
from saltus.inference.runner import State
from saltus.model.problem import Setup
from saltus.posterior import saving
from saltus.posterior.record import Digest, Record
from saltus.storage import container
from saltus.storage.atomic import sync

CHECKPOINT = "checkpoint.saltus"
RECORDS = (Checkpoint, Length, State, Chains, Trace, Batching, *samplers.SAMPLERS)
# Each is [draw, chain, ...], little-endian.
_FILES = {"weights.f32": "<f4", "scales.f64": "<f8", "statistics.f64": "<f8"}
_WINDOW_BYTES = 1 << 25
# A checkpoint is due after this long, and never so soon that it would take over 1% of the time.
_SECONDS_BETWEEN, _WAITS_A_WRITE = 1.0, 100


def _records() -> Iterator[type]:
    yield from (*saving.RECORDS, *RECORDS)
    from saltus.tabular.encoder import RECORDS as OF_TABLES

    yield from OF_TABLES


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


class Directory:
    def __init__(
        self, path: Path, setup: Setup, digest: Digest, checkpoint: Checkpoint, backend: str
    ) -> None:
        self.path = path
        self.setup = setup
        self.digest = digest
        self.checkpoint = checkpoint
        self.backend = backend
        self._due = time.perf_counter() + _SECONDS_BETWEEN

    @classmethod
    @contextlib.contextmanager
    def create(cls, where: container.FilePath, *contents: Any) -> Iterator["Directory"]:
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
            directory.save(directory.checkpoint)
            try:
                directory.path = first.rename(path)
            except OSError as error:
                raise FileExistsError(f"Another run has just created {where} ({error}).") from None
            sync(path.parent)
            yield directory

    @classmethod
    def read(cls, where: container.FilePath) -> "Directory":
        """For reading only, which another process's writing does not disturb."""
        path = Path(where).resolve()
        if not (path / CHECKPOINT).is_file():
            raise FileNotFoundError(f"{where} holds no run: it has no {CHECKPOINT}.")

        def build(tree: dict[str, Any]) -> Directory:
            checkpoint = tree["checkpoint"]
            setup = saving.setup_from_tree(tree, checkpoint.state.chains.weights.shape[-1])
            return cls(path, setup, tree["digest"], checkpoint, tree["backend"])

        directory = container.read(path / CHECKPOINT, _records(), build)
        for file, kind, shape in directory._files(directory.checkpoint.kept):
            if (file.stat().st_size if file.exists() else 0) < np.prod(shape) * kind.itemsize:
                raise ValueError(
                    f"{file} is missing or cut short: it should hold {shape[0]:,} draws."
                )
        return directory

    @classmethod
    @contextlib.contextmanager
    def open(cls, where: container.FilePath) -> Iterator["Directory"]:
        path = cls.read(where).path
        with _locked(path):
            yield cls.read(path)

    def _files(self, draws: int) -> Iterable[tuple[Path, np.dtype, tuple[int, int, int]]]:
        chains = self.checkpoint.state.chains
        widths = chains.weights.shape[1], chains.scales.shape[1], len(STATISTICS)
        for (name, kind), width in zip(_FILES.items(), widths, strict=True):
            yield self.path / name, np.dtype(kind), (draws, len(chains.weights), width)

    def window(self, chains: Chains, kept: int, total: int) -> tuple[Trace, int]:
        a_draw = sum(kind.itemsize * int(np.prod(shape)) for _, kind, shape in self._files(1))
        return Trace.empty(chains, min(_WINDOW_BYTES // a_draw + 1, total - kept)), 0

    def put(self, window: Trace, slots: slice, kept: int) -> None:
        """Whatever a killed run wrote past its checkpoint is written again, with the same bytes."""
        for (path, kind, shape), draws in zip(self._files(kept), window, strict=False):
            assert draws is not None
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(int(np.prod(shape)) * kind.itemsize)
                file.write(draws[:, slots].transpose(1, 0, 2).astype(kind, order="C").data)

    def offer(self, checkpoint: Checkpoint) -> None:
        if time.perf_counter() >= self._due:
            self.save(checkpoint)

    def save(self, checkpoint: Checkpoint) -> None:
        start = time.perf_counter()
        for path, _, _ in self._files(0) if checkpoint.kept else ():
            sync(path)
        state = checkpoint.state
        if state.window is not None:
            # The slots still to be filled hold whatever was in memory before.
            for array in state.window[:4]:
                if array is not None:
                    array[:, state.filled :] = 0
        rest = {"digest": self.digest, "checkpoint": checkpoint, "backend": self.backend}
        container.write(self.path / CHECKPOINT, saving.setup_to_tree(self.setup) | rest)
        end = time.perf_counter()
        self._due = end + max(_SECONDS_BETWEEN, _WAITS_A_WRITE * (end - start))

    def record(self, checkpoint: Checkpoint, setup: Setup, backend: Backend) -> Record:
        """Its draws are maps of the files."""
        if not checkpoint.kept:
            raise ValueError(f"The run in {self.path} has no draws yet. Use sl.resume.")
        weights, scales, statistics = (
            np.asarray(np.memmap(path, kind, "r", shape=shape)).transpose(1, 0, 2)
            for path, kind, shape in self._files(checkpoint.kept)
        )
        record = checkpoint.record(setup, backend, Trace(weights, scales, statistics))
        return replace(record, directory=self.path, digest=self.digest)
