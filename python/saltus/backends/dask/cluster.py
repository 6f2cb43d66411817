"""What the two ways of using a Dask cluster share."""

import contextlib
import copy
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.backends.backend import Backend, choose_local
from saltus.backends.contract import Engine
from saltus.data.rows import Data
from saltus.data.scaling import aligned_empty
from saltus.lowering.program import Program

try:
    import distributed
except ImportError as error:
    raise ImportError("client= needs Dask: install Saltus with its dask extra.") from error

_POLL_SECONDS = 0.1
connect = functools.partial(distributed.Client, set_as_default=False)


class WorkerRows:
    """Rows on a worker. It keeps its engine, which on a GPU keeps the rows there."""

    def __init__(self, program: Program, data: Data, choice: tuple[str, int | None]) -> None:
        self.program, self.data, self._choice = copy.deepcopy(program), data, choice
        self._engine: Engine | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Dask leaves arrays wherever they lay in its message, and kernels need them aligned."""
        panels = state["data"].features
        state["data"] = state["data"]._replace(features=None)
        vars(self).update(copy.deepcopy(state))
        if isinstance(panels, np.ndarray):
            features = aligned_empty(panels.shape)
            features[...] = panels
        else:
            features = copy.deepcopy(panels)
        self.data = self.data._replace(features=features)

    def __sizeof__(self) -> int:
        """Dask moves tasks to large data, and small data to tasks."""
        return self.data.nbytes

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            name, threads = self._choice
            if name != "cuda":
                threads = threads or distributed.get_worker().state.nthreads
            self._engine = choose_local(name, threads).engine(self.program)
        return self._engine


@dataclass(frozen=True)
class Cluster(Backend):
    client: Any = None
    choice: tuple[str, int | None] = ("auto", None)  # each worker's backend and threads

    def __post_init__(self) -> None:
        arguments.instance("client", self.client, distributed.Client, "dask.distributed.Client()")

    def workers(self, cancel: np.ndarray | None = None) -> dict[str, int]:
        """Each one's threads. A cluster that has none yet is waited for."""
        while not (found := self.client.nthreads()) and not (cancel is not None and cancel[0]):
            with contextlib.suppress(TimeoutError):
                self.client.wait_for_workers(1, timeout=_POLL_SECONDS)
        return dict(sorted(found.items()))

    def gather(self, futures: list[Any], cancel: np.ndarray) -> list[Any] | None:
        """Their results, or None if the run was cancelled first."""
        while not cancel[0]:
            with contextlib.suppress(TimeoutError):
                # Unlike `distributed.wait`, this needs no default client.
                for future in futures:
                    future.exception(timeout=_POLL_SECONDS)
                return self.client.gather(futures)
        self.client.cancel(futures)
        return None
