"""Chains spread over workers. Each call of a kernel becomes one task for each block of chains.

A task takes its chains' whole state and returns the next, so Dask can run it again anywhere.
"""

import copy
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from saltus.backends.backend import GPU_CORES
from saltus.backends.contract import AdamSchedule, Chains, Dynamics, Engine, Trace
from saltus.backends.dask.cluster import Cluster, WorkerRows
from saltus.data.rows import Data
from saltus.lowering.program import Program

_ATTEMPTS = 3
# A round trip takes some 20 ms, so calls are this many times longer than in one process.
_LONGER_CALLS = 5
# Makes a task's arguments on its worker, so that empty traces are not sent.
_Arguments = Callable[[], tuple[Any, ...]]


class ChainsOnWorkers(Cluster):
    @property
    def cores(self) -> int:
        workers = self.workers().values()
        on_gpus = self.choice[0] == "cuda"
        return _LONGER_CALLS * (GPU_CORES * len(workers) if on_gpus else sum(workers))

    def engine(self, program: Program, cancel: np.ndarray | None = None) -> Engine:
        return _Engine(self, program, np.zeros(1, np.int32) if cancel is None else cancel)


def _arrays(record: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Those that have a row for each chain."""
    for name, value in record._asdict().items():
        if isinstance(value, np.ndarray) and name not in ("typical_sizes", "gains"):
            yield name, value


def _block(record: Any, block: slice) -> Any:
    """Views of some chains' rows."""
    return record._replace(**{name: array[block] for name, array in _arrays(record)})


def _call(rows: WorkerRows, operation: str, arguments: _Arguments) -> tuple[Any, ...]:
    """Works on copies, so that a second attempt starts from the same state."""
    own = copy.deepcopy(arguments())
    getattr(rows.engine, operation)(rows.data, *own)
    return own


class _Engine:
    """Operations on chains go to the workers. The others are brief, and run in this process."""

    def __init__(self, cluster: Cluster, program: Program, cancel: np.ndarray) -> None:
        self._cluster, self._program, self._cancel = cluster, program, cancel
        here = cluster.local.engine(program, cancel)
        self.value_and_grad, self.pullback = here.value_and_grad, here.pullback
        self.forward, self.summarize = here.forward, here.summarize
        self._rows: dict[str, Any] = {}  # by worker

    def _rows_on(self, worker: str, data: Data) -> Any:
        """Each worker's have their own key, or Dask's memory manager would drop all but one."""
        if worker not in self._rows or self._rows[worker].status != "finished":
            rows = WorkerRows(self._program, data, self._cluster.choice)
            options = {"workers": [worker], "hash": False, "timeout": 2}
            (self._rows[worker],) = self._cluster.client.scatter([rows], **options)
        return self._rows[worker]

    def _each_block(
        self, operation: str, data: Data, count: int, arguments: Callable[[slice], _Arguments]
    ) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        cluster, client = self._cluster, self._cluster.client
        for attempt in range(_ATTEMPTS):
            workers = list(cluster.workers(self._cancel))[:count]
            if not workers:
                return iter(())
            edges = np.linspace(0, count, len(workers) + 1).round().astype(int).tolist()
            blocks = list(map(slice, edges, edges[1:]))
            try:
                futures = []
                for block, worker in zip(blocks, workers, strict=True):
                    task = _call, self._rows_on(worker, data), operation, arguments(block)
                    at = {"workers": [worker], "allow_other_workers": True}
                    futures.append(client.submit(*task, key=f"saltus-{uuid.uuid4().hex}", **at))
                return zip(blocks, cluster.gather(futures, self._cancel) or (), strict=False)
            except (CancelledError, OSError):
                # A worker has gone, and its rows with it.
                if attempt + 1 == _ATTEMPTS:
                    raise
        raise AssertionError

    def _in_place(self, operation: str, data: Data, *records: Any) -> None:
        def arguments(block: slice) -> _Arguments:
            own = tuple(_block(record, block) for record in records)
            return lambda: own

        for block, results in self._each_block(operation, data, len(records[0].weights), arguments):
            for record, result in zip(records, results, strict=True):
                for name, array in _arrays(record):
                    array[block] = getattr(result, name)

    def advance(
        self, data: Data, chains: Chains, dynamics: Dynamics, trace: Trace, slots: slice
    ) -> None:
        count, thin, differentiates = (
            slots.stop - slots.start,
            trace.thin,
            trace.gradients is not None,
        )
        gains = None if trace.gains is None else trace.gains[slots]

        def arguments(block: slice) -> _Arguments:
            own, squares = _block(chains, block), _block(trace, block).squared_gradients

            def on_worker() -> tuple[Any, ...]:
                window = Trace.empty(own, count, thin)
                window = window._replace(squared_gradients=squares, gains=gains)
                gradients = np.empty_like(window.weights) if differentiates else None
                return own, dynamics, window._replace(gradients=gradients), slice(0, count)

            return on_worker

        results = self._each_block("advance", data, len(chains.weights), arguments)
        for block, (moved, _, window, *_) in results:
            for name, array in _arrays(chains):
                array[block] = getattr(moved, name)
            for name, array in _arrays(trace):
                array[block if array.ndim == 2 else (block, slots)] = getattr(window, name)

    def gibbs(self, data: Data, chains: Chains) -> None:
        self._in_place("gibbs", data, chains)

    def optimize(self, data: Data, chains: Chains, schedule: AdamSchedule) -> None:
        self._in_place("optimize", data, chains, schedule)
