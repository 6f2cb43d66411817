"""Rows spread over workers. The chains run here, and each gradient is a round of tasks.

The blocks' sums are added in the order of the blocks, in float64, so the draws depend on how ``X``
is chunked and not on the workers.
"""

import hashlib
import itertools
import uuid
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends.contract import Evaluation
from saltus.backends.relay import Relay
from saltus.inference.cluster.chains import Cluster, Station
from saltus.model import arrays
from saltus.model.data import Data
from saltus.model.model import Model
from saltus.model.problem import Problem, Setup, set_up, tally
from saltus.model.scaling import Scaling
from saltus.model.table import Table
from saltus.posterior.record import Digest, evenly_spaced

_ROWS_HERE = 1024  # for first guesses and the diagnosis
# Each chain waits on a thread of its own, so that their round trips overlap.
_WAITING_THREADS = 16
_Targets = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # y, weights and known errors


def _checked(block: np.ndarray, first_row: int) -> np.ndarray:
    return arrays.finite_numbers("X", np.asarray(block).reshape(len(block), -1), first_row)


def _station(
    inputs: np.ndarray, setup: Setup, parts: _Targets, backend: str, threads: int | None
) -> Station:
    problem = setup.join(inputs, *parts, by_rows=False)
    return Station(problem.table, problem.data, backend, threads)


def _summary(station: Station, most: int) -> tuple[str, int, np.ndarray]:
    data = station.data
    return data.fingerprint(), data.rows, data.some_rows(evenly_spaced(data.rows, most)).inputs()


def _pass(
    station: Station, weights: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sums = np.empty((1, 2 * len(station.table.floors)))
    evaluation = Evaluation.at(weights[None].copy(), scales[None].copy())._replace(sums=sums)
    station.engine.value_and_grad(station.data, evaluation)
    return evaluation.weight_gradient[0], sums[0]


class _Workers(NamedTuple):
    cluster: Cluster
    stations: list[Any]
    cores: float

    def engine(self, table: Table, cancel: np.ndarray | None = None) -> Any:
        assert cancel is not None
        client, count = self.cluster.client, len(self.stations)

        def one_pass(
            weights: np.ndarray, scales: np.ndarray, gradient: np.ndarray, sums: np.ndarray
        ) -> None:
            key = f"saltus-pass-{uuid.uuid4().hex}"
            point = {"weights": weights.copy(), "scales": scales.copy()}
            futures = client.map(
                _pass, self.stations, key=[f"{key}-{i}" for i in range(count)], **point
            )
            if (parts := self.cluster.gather(futures, cancel)) is not None:
                gradient[:], sums[:] = (
                    np.sum(each, axis=0, dtype=np.float64) for each in zip(*parts, strict=True)
                )

        return Relay.of_python(table, one_pass).engine(
            backends.choose("cpu", _WAITING_THREADS), table, cancel
        )


def spread(
    cluster: Cluster,
    model: Model | Setup,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    y_error: ArrayLike | None,
) -> tuple[Problem, _Workers, Digest]:
    """Prepares each block of ``X`` on a worker. The targets and weights pass through here."""
    client = cluster.client
    if cluster.backend == "numba":
        raise ValueError("Rows on workers need the cpu or cuda backend, but backend is 'numba'.")
    if not hasattr(X, "chunks") or X.ndim not in (1, 2):
        raise TypeError(
            "X must be a Dask array of shape (rows, inputs). For a frame, use "
            "X.to_dask_array(True)."
        )
    X = X if np.isfinite(X.shape).all() else X.compute_chunk_sizes()
    X = X[:, None] if X.ndim == 1 else X.rechunk({1: -1})
    labels = arrays.read_column("y", y, X.shape)
    weights = arrays.read_weights(sample_weight, X.shape)
    errors = None if y_error is None else arrays.read_errors(y_error, X.shape)
    edges = np.cumsum([0, *X.chunks[0]]).tolist()
    runs = {
        i: slice(*pair)
        for i, pair in enumerate(itertools.pairwise(edges))
        if weights[slice(*pair)].any()
    }
    if not runs:
        raise ValueError("X has no rows of any weight.")

    workers, delayed = itertools.cycle(cluster.workers()), X.to_delayed().ravel()
    homes = [{"workers": [next(workers)], "allow_other_workers": True} for _ in runs]
    blocks = [
        client.submit(_checked, client.compute(delayed[i], **home), run.start, pure=False, **home)
        for (i, run), home in zip(runs.items(), homes, strict=True)
    ]
    setup = model
    if not isinstance(setup, Setup):
        scaling = Scaling.identity(X.shape[1])
        if setup.standardize is True:
            shares = [np.array(weights[run]) for run in runs.values()]
            parts = client.gather(
                client.map(Scaling.fit, blocks, shares, centered=setup.network.bias)
            )
            scaling = Scaling.pooled(
                parts, np.array([each.sum(dtype=np.float64) for each in shares])
            )
        setup = set_up(setup, scaling, labels, weights, None)
    elif X.shape[1] != setup.table.widths[0]:
        raise ValueError(
            f"X has shape {X.shape}, but the model needs (rows, {setup.table.widths[0]})."
        )

    def own(rows: slice | np.ndarray) -> _Targets:
        return labels[rows], np.array(weights[rows]), None if errors is None else errors[rows]

    stations = [
        client.submit(
            _station, block, setup, own(run), cluster.backend, cluster.threads, pure=False, **home
        )
        for block, run, home in zip(blocks, runs.values(), homes, strict=True)
    ]
    prints, counts, samples = zip(
        *client.gather(client.map(_summary, stations, most=_ROWS_HERE // len(runs) + 1)),
        strict=True,
    )

    # The targets of the rows kept here only give the first guesses their size.
    inputs = np.concatenate(samples)
    some = np.flatnonzero(weights)[evenly_spaced(sum(counts), len(inputs))]
    here = replace(setup, inputs=Scaling.identity(X.shape[1])).join(
        inputs, *own(some), by_rows=False
    )
    tallies = tally(
        setup.model.likelihood.takes, setup.targets.encode(labels, weights > 0), weights
    )
    data: Data = here.data._replace(tallies=tallies)
    fingerprint = hashlib.sha256("".join(prints).encode()).hexdigest()
    digest = Digest(sum(counts), inputs.std(axis=0, dtype=np.float64), fingerprint)
    venue = _Workers(cluster, stations, cluster.cores * len(inputs) / sum(counts))
    return replace(here, inputs=setup.inputs, data=data), venue, digest
