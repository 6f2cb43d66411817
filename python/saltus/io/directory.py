"""A run on disk: files of draws that only grow, and a checkpoint that says how many are whole."""

import contextlib
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from saltus.backends.contract import STATISTICS, Trace
from saltus.data.rows import DataSummary
from saltus.io import schema
from saltus.io.atomic import sync, sync_folder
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
    """The system lifts its lock when the process ends, however it does.

    Some network mounts have none. There a file stands in, which is broken once its process is gone.
    """
    import filelock

    with contextlib.ExitStack() as stack:
        try:
            try:
                stack.enter_context(filelock.FileLock(path / "lock", timeout=0))
            except filelock.Timeout:
                raise
            except (OSError, NotImplementedError):
                stack.enter_context(filelock.SoftFileLock(path / "held", timeout=0.2))
        except filelock.Timeout as error:
            raise RuntimeError(
                f"Another run is writing to {path}. If none is, delete {error.lock_file}."
            ) from None
        yield


@dataclass
class Directory(Sink):
    path: Path
    lowered: LoweredModel
    summary: DataSummary
    encoder: Any  # as records
    backend: str
    state: State
    checksums: list[int] | None = None  # each file's CRC-32, up to the checkpoint's last draw

    def __post_init__(self) -> None:
        self._due = time.perf_counter() + _SECONDS_BETWEEN

    @classmethod
    @contextlib.contextmanager
    def create(cls, where: FilePath, *contents: Any) -> Iterator["Directory"]:
        """A new folder appears with its first checkpoint already in it."""
        path = Path(where).resolve()
        directory = replace(cls(path, *contents), checksums=[0] * len(_FILES))
        if is_new := not path.exists():
            first = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
            first.mkdir(parents=True)
            try:
                replace(directory, path=first).save(directory.state)
                try:
                    first.rename(path)
                except OSError as error:
                    message = f"Another run has just created {where} ({error})."
                    raise FileExistsError(message) from None
            finally:
                shutil.rmtree(first, ignore_errors=True)
            sync_folder(path.parent)
        with _locked(path):
            if not is_new:
                if any((path / name).exists() for name in (CHECKPOINT, *_FILES)):
                    raise FileExistsError(
                        f"{where} already holds a run. Resume it, or choose another directory."
                    )
                directory.save(directory.state)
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
            about = lowered, summary, tree["encoder"], tree["backend"]
            return cls(path, *about, state, tree["checksums"])

        return schema.read(path / CHECKPOINT, build)

    def checked(self) -> "Directory":
        """Reads every draw. A run of format 1 gets its checksums here."""
        found = []
        for at, (file, kind, shape) in enumerate(self._files(self.state.kept)):
            size = int(np.prod(shape)) * kind.itemsize
            if (file.stat().st_size if file.exists() else 0) < size:
                raise ValueError(
                    f"{file} is missing or cut short: it should hold {shape[0]:,} draws."
                )
            found.append(zlib.crc32(np.memmap(file, mode="r", shape=size).data) if size else 0)
            if self.checksums is not None and self.checksums[at] != found[at]:
                raise ValueError(f"{file} is damaged: its checksum does not match.")
        return replace(self, checksums=found)

    @classmethod
    @contextlib.contextmanager
    def open(cls, where: FilePath) -> Iterator["Directory"]:
        path = cls.read(where).path
        with _locked(path):
            yield cls.read(path).checked()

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
        assert self.checksums is not None
        arrays = window[:3]
        for at, (path, kind, shape) in enumerate(self._files(kept)):
            draws = arrays[at][:, slots].transpose(1, 0, 2).astype(kind, order="C").data
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(int(np.prod(shape)) * kind.itemsize)
                file.write(draws)
            self.checksums[at] = zlib.crc32(draws, self.checksums[at])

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
        tree = {
            name: getattr(self, name) for name in ("summary", "encoder", "backend", "checksums")
        }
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
