"""Where kernels run, and the choice among the backends of this process."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.backends import cpu, cuda
from saltus.backends.contract import Engine
from saltus.backends.cpu import instruction_sets
from saltus.data import devices
from saltus.data.observations import Observations
from saltus.lowering import binding
from saltus.lowering.binding import AnyModel, BoundModel
from saltus.lowering.program import Program

NAMES = ("auto", "cpu", "cuda", "numba")
MAX_THREADS = 4096
GPU_CORES = 200
_NO_NATIVE = (
    "Saltus was installed without its compiled kernels, since no suitable C++ compiler was found. "
    "Install GCC 11+ or Clang 14+ and Python's headers, then reinstall Saltus"
)


@dataclass(frozen=True)
class Backend:
    """This one runs in this process. Those in ``backends.dask`` pass work on to a cluster."""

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

    @property
    def local(self) -> "Backend":
        """The one to predict on."""
        return Backend(self.name, self.threads, self.instruction_set)

    def place(self, X: Any) -> Any:
        """``X`` where this backend can read it. On the GPU, an array that is there stays there."""
        if self.name == "cuda" and devices.is_on_gpu(X):
            return devices.as_cupy(X)
        return devices.to_host(X)

    def bind(self, model: AnyModel, X: Any, given: Observations, by_rows: bool) -> BoundModel:
        if hasattr(type(X), "__dask_graph__"):
            raise ValueError(
                "X is a Dask array, so its rows stay on the workers: pass client=, or X.compute()."
            )
        return binding.bind(model, self.place(X), given, by_rows)

    def engine(self, program: Program, cancel: np.ndarray | None = None) -> Engine:
        """Setting ``cancel[0]``, an int32, from another thread ends a running call early."""
        cancel = np.zeros(1, dtype=np.int32) if cancel is None else cancel
        if self.name == "cpu":
            return cpu.engine(program, self.instruction_set, self.threads, cancel)
        if program.likelihood.custom is not None:
            raise ValueError(f"likelihoods.Custom needs backend='cpu', but it is {self.name!r}.")
        if self.name == "cuda":
            if not program.is_perceptron:
                raise ValueError(
                    "backend='cuda' takes only dense layers in a row, with one activation and no "
                    "skip path. Use backend='cpu'."
                )
            return cuda.CudaEngine(program, cancel)
        from saltus.backends.numba.engine import NumbaEngine

        return NumbaEngine(program, self.threads, cancel)


def available_backends() -> tuple[str, ...]:
    """The values of ``backend=`` that work on this machine."""
    names = ("cpu", "numba") if instruction_sets() else ("numba",)
    with contextlib.suppress(RuntimeError):
        cuda.check_usable()
        return (*names, "cuda")
    return names


def _default_threads() -> int:
    import joblib

    # This respects the process's affinity and a container's quota.
    return min(int(joblib.cpu_count()), MAX_THREADS)


def choose_local(name: str, threads: int | None) -> Backend:
    """Resolves the ``backend=`` and ``threads=`` arguments.

    ``"auto"`` never takes ``"cuda"``, since the size at which a GPU wins has not been measured.
    """
    arguments.one_of("backend", name, NAMES)
    if name == "cuda":
        if threads is not None:
            raise ValueError(f"threads has no meaning for backend='cuda', but is {threads!r}.")
        cuda.check_usable()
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
