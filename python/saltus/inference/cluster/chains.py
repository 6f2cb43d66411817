"""Chains spread over workers. Each call of a kernel becomes one task for each block of chains.

A task takes its chains' whole state and returns the next, so Dask can run it again anywhere.
"""

import contextlib
import copy
import dataclasses
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from saltus import backends
from saltus.backends.contract import Ascent, Chains, Dynamics, Engine, Trace
from saltus.model import arguments
from saltus.model.data import Data
from saltus.model.scaling import aligned_empty
from saltus.model.table import Table

try:
    import distributed
except ImportError as error:
    raise ImportError("client= needs Dask: install Saltus with its dask extra.") from error

_POLL_SECONDS = 0.1
_ATTEMPTS = 3
# A round trip takes some 20 ms, so calls are this many times longer than in one process.
_LONGER_CALLS = 5


class Station:
    """Rows on a worker. It keeps its engine, which on a GPU keeps the rows there."""

    def __init__(self, table: Table, data: Data, backend: str, threads: int | None) -> None:
        self.table, self.data, self._choice = copy.deepcopy(table), data, (backend, threads)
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
            self._engine = backends.choose(name, threads).engine(self.table)
        return self._engine


class Cluster(NamedTuple):
    client: Any
    backend: str
    threads: int | None

    @classmethod
    def of(cls, client: Any, backend: str, threads: int | None) -> "Cluster":
        arguments.instance("client", client, distributed.Client, "dask.distributed.Client()")
        arguments.one_of("backend", backend, backends.NAMES)
        return cls(client, backend, threads)

    def workers(self, cancel: np.ndarray | None = None) -> dict[str, int]:
        """Each one's threads. A cluster that has none yet is waited for."""
        while not (found := self.client.nthreads()) and not (cancel is not None and cancel[0]):
            with contextlib.suppress(TimeoutError):
                self.client.wait_for_workers(1, timeout=_POLL_SECONDS)
        return dict(sorted(found.items()))

    @property
    def cores(self) -> float:
        workers = self.workers()
        each = (
            backends.GPU_CORES * len(workers) if self.backend == "cuda" else sum(workers.values())
        )
        return _LONGER_CALLS * each

    def engine(self, table: Table, cancel: np.ndarray | None = None) -> Any:
        assert cancel is not None
        return _ClusterEngine(self, table, cancel)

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


def _arrays(record: Any) -> Iterator[tuple[str, np.ndarray]]:
    fields = vars(record) if isinstance(record, Chains) else record._asdict()
    return ((name, value) for name, value in fields.items() if isinstance(value, np.ndarray))


def _block(record: Any, block: slice, shared: tuple[str, ...] = ()) -> Any:
    """Views of some chains' rows of each array."""
    parts: dict[str, Any] = {k: v[block] for k, v in _arrays(record) if k not in shared}
    return (
        dataclasses.replace(record, **parts)
        if isinstance(record, Chains)
        else record._replace(**parts)
    )


def _update(record: Any, results: Any, shared: tuple[str, ...] = ()) -> None:
    for name, array in _arrays(record):
        if name not in shared:
            array[...] = getattr(results, name)


def _call(
    station: Station, operation: str, arguments: Callable[[], tuple[Any, ...]]
) -> tuple[Any, ...]:
    """Works on copies, so that a second attempt starts from the same state."""
    own = copy.deepcopy(arguments())
    getattr(station.engine, operation)(station.data, *own)
    return own


class _ClusterEngine:
    def __init__(self, cluster: Cluster, table: Table, cancel: np.ndarray) -> None:
        self._cluster, self._table, self._cancel = cluster, table, cancel
        self._station: Any = None

    def _each_block(
        self,
        operation: str,
        data: Data,
        count: int,
        arguments: Callable[[slice], Callable[[], tuple[Any, ...]]],
    ) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        cluster, client = self._cluster, self._cluster.client
        for attempt in range(_ATTEMPTS):
            workers = list(cluster.workers(self._cancel))[:count]
            if not workers:
                return iter(())
            if self._station is None or self._station.status != "finished":
                station = Station(self._table, data, cluster.backend, cluster.threads)
                (self._station,) = client.scatter([station], broadcast=True, hash=False)
            edges = np.linspace(0, count, len(workers) + 1).round().astype(int).tolist()
            blocks = list(map(slice, edges, edges[1:]))
            futures = [
                client.submit(
                    _call,
                    self._station,
                    operation,
                    arguments(block),
                    key=f"saltus-{operation}-{uuid.uuid4().hex}",
                    workers=[worker],
                    allow_other_workers=True,
                )
                for block, worker in zip(blocks, workers, strict=True)
            ]
            try:
                return zip(blocks, cluster.gather(futures, self._cancel) or (), strict=False)
            except CancelledError:
                # Every worker that held the rows has gone, so they are sent again.
                self._station = None
                if attempt + 1 == _ATTEMPTS:
                    raise
        raise AssertionError

    def advance(
        self,
        data: Data,
        chains: Chains,
        dynamics: Dynamics,
        trace: Trace,
        first: int,
        count: int,
        thin: int,
    ) -> None:
        slots, differentiates = slice(first, first + count), trace.gradients is not None
        gains = None if trace.gains is None else trace.gains[slots]

        def arguments(block: slice) -> Callable[[], tuple[Any, ...]]:
            own, power = _block(chains, block), None if trace.power is None else trace.power[block]

            def on_worker() -> tuple[Any, ...]:
                window = Trace.empty(own, count)
                gradients = np.empty_like(window.weights) if differentiates else None
                return (
                    own,
                    dynamics,
                    window._replace(gradients=gradients, power=power, gains=gains),
                    0,
                    count,
                    thin,
                )

            return on_worker

        for block, (moved, _, window, *_) in self._each_block(
            "advance", data, len(chains.weights), arguments
        ):
            _update(_block(chains, block), moved)
            for name, array in _arrays(trace._replace(gains=None)):
                array[block if name == "power" else (block, slots)] = getattr(window, name)

    def gibbs(self, data: Data, chains: Chains) -> None:
        def arguments(block: slice) -> Callable[[], tuple[Any, ...]]:
            own = _block(chains, block)
            return lambda: (own,)

        for block, (moved,) in self._each_block("gibbs", data, len(chains.weights), arguments):
            _update(_block(chains, block), moved)

    def optimize(self, data: Data, chains: Chains, ascent: Ascent) -> None:
        def arguments(block: slice) -> Callable[[], tuple[Any, ...]]:
            own = _block(chains, block), _block(ascent, block, ("units",))
            return lambda: own

        for block, (moved, climbed) in self._each_block(
            "optimize", data, len(chains.weights), arguments
        ):
            _update(_block(chains, block), moved)
            _update(_block(ascent, block, ("units",)), climbed, ("units",))
