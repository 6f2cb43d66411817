"""Rows spread over workers. The chains run here, and each gradient is a round of tasks.

The blocks' sums are added in the order of the blocks, in float64, so the draws depend on how ``X``
is chunked and not on the workers.
"""

import hashlib
import itertools
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from saltus.backends.backend import choose_local
from saltus.backends.callbacks import external_gradient
from saltus.backends.contract import Engine, Evaluation
from saltus.backends.dask.cluster import Cluster, WorkerRows
from saltus.data import arrays
from saltus.data import inputs as forms
from saltus.data.arrays import evenly_spaced
from saltus.data.observations import Observations
from saltus.data.rows import DataSummary
from saltus.data.scaling import Scaling
from saltus.lowering.binding import (
    AnyModel,
    BoundModel,
    LoweredModel,
    check_network,
    lower_to_data,
    scales_inputs,
)
from saltus.lowering.program import Program
from saltus.model.network import Network
from saltus.model.specification import Specification

_ROWS_HERE = 1024  # for first guesses and the diagnosis
# Each chain waits on a thread of its own, so that their round trips overlap.
_WAITING_THREADS = 16


def _checked(block: np.ndarray, first_row: int, network: Network) -> np.ndarray:
    return forms.read(arrays.finite_numbers("X", np.asarray(block), first_row), network)


def _prepared(
    inputs: np.ndarray, model: LoweredModel, given: Observations, choice: Any
) -> WorkerRows:
    bound = model.join(inputs, given, by_rows=False)
    return WorkerRows(bound.program, bound.data, choice)


def _summary(rows: WorkerRows, most: int) -> tuple[str, int, np.ndarray]:
    data = rows.data
    return data.fingerprint(), data.rows, data.some_rows(evenly_spaced(data.rows, most)).inputs()


def _pass(rows: WorkerRows, weights: np.ndarray, scales: np.ndarray) -> tuple[Any, Any]:
    gradient, sums = np.empty_like(weights[None]), np.empty((1, 2 * rows.program.targets))
    evaluation = Evaluation.at(weights[None].copy(), scales[None].copy())
    evaluation = evaluation._replace(data_gradient=gradient, data_sums=sums)
    rows.engine.value_and_grad(rows.data, evaluation)
    return gradient[0], sums[0]


def _in_blocks_of_rows(X: Any, network: Network) -> Any:
    if not hasattr(X, "chunks") or not 1 <= X.ndim <= 4:
        raise TypeError(
            "X must be a Dask array with one to four axes. For a frame, use X.to_dask_array(True)."
        )
    X = X if np.isfinite(X.shape).all() else X.compute_chunk_sizes()
    X = X.reshape(*X.shape, *[1] * max((3 if network.levels else 2) - X.ndim, 0))
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


@dataclass(frozen=True)
class RowsOnWorkers(Cluster):
    """``bind`` leaves the rows on the workers, and its engines then call on those."""

    cores = 0  # The cost of a round of tasks is unknown, so calls are as short as they can be.
    blocks: list[Any] = field(default_factory=list)

    def engine(self, program: Program, cancel: np.ndarray | None = None) -> Engine:
        stop = np.zeros(1, np.int32) if cancel is None else cancel

        def one_pass(
            weights: np.ndarray, scales: np.ndarray, gradient: np.ndarray, sums: np.ndarray
        ) -> None:
            keys = [f"saltus-pass-{uuid.uuid4().hex}" for _ in self.blocks]
            point = {"weights": weights.copy(), "scales": scales.copy()}
            futures = self.client.map(_pass, self.blocks, key=keys, **point)
            if (parts := self.gather(futures, stop)) is not None:
                gradient[:] = np.sum([part[0] for part in parts], axis=0, dtype=np.float64)
                sums[:] = np.sum([part[1] for part in parts], axis=0)

        external = external_gradient(one_pass, program.size, program.scale_count, program.targets)
        here = choose_local("cpu", _WAITING_THREADS)
        return here.engine(program._replace(external=external), stop)

    def bind(self, model: AnyModel, X: Any, given: Observations, by_rows: bool) -> BoundModel:
        """Prepares each block of ``X`` on a worker. The targets and weights pass through here."""
        if by_rows:
            raise ValueError(
                "Rows on workers need a sampler that reads all of them, such as sl.MAMS()."
            )
        if self.name == "numba":
            raise ValueError(
                "Rows on workers need the cpu or cuda backend, but backend is 'numba'."
            )
        network = (model if isinstance(model, Specification) else model.specification).network
        client, X = self.client, _in_blocks_of_rows(X, network)
        shape = tuple(map(int, X.shape[1:]))
        if isinstance(model, Specification):
            check_network(model, X)
        else:
            model.check_shape(X, X.shape)
        given = given.checked(X.shape)
        weights, delayed = given.sample_weight, X.to_delayed().ravel()
        edges = itertools.pairwise(np.cumsum([0, *X.chunks[0]]).tolist())
        runs = {i: slice(*pair) for i, pair in enumerate(edges) if weights[slice(*pair)].any()}
        if not runs:
            raise ValueError("X has no rows of any weight.")

        workers = itertools.cycle(self.workers())
        homes = [{"workers": [next(workers)], "allow_other_workers": True} for _ in runs]
        blocks = [
            client.submit(
                _checked, client.compute(delayed[i], **at), run.start, network, pure=False, **at
            )
            for (i, run), at in zip(runs.items(), homes, strict=True)
        ]
        if isinstance(model, Specification):
            scaling = None
            if scales_inputs(model, shape):
                shares = [np.array(weights[run]) for run in runs.values()]
                parts = client.map(forms.fit_scaling, blocks, shares, centered=network.bias)
                totals = np.array([each.sum(dtype=np.float64) for each in shares])
                found = np.array([(each.center, each.sd) for each in client.gather(parts)])
                scaling = Scaling(*found.swapaxes(0, 1)).pooled(totals)
            model = lower_to_data(model, shape, scaling, given)
        model = model.reading(given)
        self.blocks[:] = [
            client.submit(
                _prepared, block, model, given.of_rows(run), self.choice, pure=False, **at
            )
            for block, run, at in zip(blocks, runs.values(), homes, strict=True)
        ]
        summaries = client.map(_summary, self.blocks, most=_ROWS_HERE // len(runs) + 1)
        prints, counts, samples = zip(*client.gather(summaries), strict=True)

        # The targets of the rows kept here only give the first guesses their size.
        inputs, unscaled = np.concatenate(samples), Scaling.identity(shape[-1])
        some = np.flatnonzero(weights)[evenly_spaced(sum(counts), len(inputs))]
        here = replace(model, inputs=unscaled).join(inputs, given.of_rows(some), by_rows=False)
        values = model.targets.encode(given.y, weights > 0, given.y_upper)
        data = here.data._replace(target_counts=model.count_values(values, weights))
        fingerprint = hashlib.sha256("".join(prints).encode()).hexdigest()
        summary = DataSummary(sum(counts), inputs.std(axis=0, dtype=np.float64), fingerprint)
        return replace(here, inputs=model.inputs).holding(data, summary)
