"""The backends behind the kernel contract, and the choice among them."""

import contextlib
import functools
import importlib.util
import os
import warnings
from typing import Any, NamedTuple, Protocol

import numpy as np

from saltus.backends.contract import Engine
from saltus.model import arguments, devices
from saltus.model.likelihoods import Custom
from saltus.model.table import Table

NAMES = ("auto", "cpu", "cuda", "numba")
MAX_THREADS = 4096
GPU_CORES = 200
_NO_NATIVE = (
    "Saltus was installed without its compiled kernels, since no suitable C++ compiler was found. "
    "Install GCC 11+ or Clang 14+ and Python's headers, then reinstall Saltus"
)


class Venue(Protocol):
    """Where a run's kernels are called: a backend, or something that passes the calls on."""

    @property
    def cores(self) -> float: ...

    def engine(self, table: Table, cancel: np.ndarray | None = None) -> Engine: ...


class Backend(NamedTuple):
    """Where kernels run in this process."""

    name: str
    threads: int
    instruction_set: str | None = None  # of the cpu backend

    def __str__(self) -> str:
        if self.name == "cuda":
            return self.name
        detail = f"{self.instruction_set}, " if self.instruction_set else ""
        return f"{self.name} ({detail}{self.threads} thread{'s' * (self.threads > 1)})"

    @property
    def cores(self) -> int:
        """Roughly how many CPU cores it is worth. It sets the length of calls, and no result."""
        return GPU_CORES if self.name == "cuda" else self.threads

    def place(self, X: Any) -> Any:
        """``X`` where this backend can read it. On the GPU, an array that is there stays there."""
        if self.name == "cuda" and devices.is_on_gpu(X):
            return devices.as_cupy(X)
        return devices.to_host(X)

    def engine(self, table: Table, cancel: np.ndarray | None = None) -> Engine:
        """Setting ``cancel[0]``, an int32, from another thread ends a running call early."""
        cancel = np.zeros(1, dtype=np.int32) if cancel is None else cancel
        if isinstance(table.custom, Custom):
            from saltus.backends.compiled import likelihood_engine

            return likelihood_engine(self, table, cancel)
        if self.name == "numba":
            from saltus.backends.numba.engine import NumbaEngine

            return NumbaEngine(table, self.threads, cancel)
        if self.name == "cuda":
            from saltus.backends.cuda import CudaEngine

            return CudaEngine(table, cancel)
        from saltus import _cpu

        # A pickle may have come from another processor.
        usable = instruction_sets()
        chosen = self.instruction_set if self.instruction_set in usable else usable[0]
        return _cpu.Engine(table, chosen, self.threads, cancel)


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Those that the cpu backend can use here, the fastest first. Empty if it was not built."""
    if importlib.util.find_spec("saltus._cpu") is None:
        return ()
    from saltus import _cpu

    return tuple(_cpu.instruction_sets())


def available_backends() -> tuple[str, ...]:
    """The values of ``backend=`` that work on this machine."""
    from saltus.backends.cuda import check_usable

    names = ("cpu", "numba") if instruction_sets() else ("numba",)
    with contextlib.suppress(RuntimeError):
        check_usable()
        return (*names, "cuda")
    return names


def _default_threads() -> int:
    import joblib

    # This respects the process's affinity and a container's quota.
    return min(int(joblib.cpu_count()), MAX_THREADS)


def choose(name: str, threads: int | None) -> Backend:
    """Resolves the ``backend=`` and ``threads=`` arguments.

    ``"auto"`` never takes ``"cuda"``, since the size at which a GPU wins has not been measured.
    """
    arguments.one_of("backend", name, NAMES)
    if name == "cuda":
        from saltus.backends.cuda import check_usable

        if threads is not None:
            raise ValueError(f"threads has no meaning for backend='cuda', but is {threads!r}.")
        check_usable()
        return Backend("cuda", 1)
    if threads is None:
        threads = _default_threads()
    threads = arguments.whole("threads", threads, 1, MAX_THREADS)
    if name == "numba":
        return Backend("numba", threads)
    if not instruction_sets():
        if name == "cpu":
            raise RuntimeError(f"{_NO_NATIVE}, or pass backend='numba'.")
        warnings.warn(f"{_NO_NATIVE} for full speed. Running on Numba.", stacklevel=3)
        return Backend("numba", threads)
    wanted = os.environ.get("SALTUS_INSTRUCTION_SET") or instruction_sets()[0]
    instruction_set = arguments.one_of("SALTUS_INSTRUCTION_SET", wanted, instruction_sets())
    return Backend("cpu", threads, instruction_set)
