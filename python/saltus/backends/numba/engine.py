"""The kernel contract on Numba. It threads over chains, and over tiles in prediction."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from saltus.backends.blas import single_threaded_blas
from saltus.backends.contract import (
    Ascent,
    Batching,
    Chains,
    Draws,
    Dynamics,
    Evaluation,
    Pullback,
    Readout,
    Summary,
    Trace,
)
from saltus.backends.numba import adam, gibbs, network, posterior, samplers
from saltus.backends.numba.integrator import Integrator, stream_of
from saltus.backends.numba.posterior import Posterior
from saltus.backends.numba.source import ALL_ROWS, Batch, Source
from saltus.backends.quantiles import search_quantiles
from saltus.model.arrays import panel_runs
from saltus.model.data import Data
from saltus.model.table import Table

_UNUSED = np.empty(0, dtype=np.float32)
_PIECE_VALUES = 1 << 21


def _writable(array: np.ndarray) -> np.ndarray:
    """Numba would compile a second copy of a kernel for read-only arrays."""
    return np.require(array, requirements="W")


@dataclass(frozen=True)
class NumbaEngine:
    table: Table
    threads: int
    cancel: np.ndarray

    def _for_each(self, count: int, task: Callable[[int], None]) -> None:
        with single_threaded_blas():
            if min(count, self.threads) <= 1:
                for index in range(count):
                    task(index)
            else:
                with ThreadPoolExecutor(self.threads) as pool:
                    list(pool.map(task, range(count)))

    def _posterior(self, data: Data, state: Chains | Evaluation, chain: int) -> Posterior:
        return Posterior.at(self.table, data, state.weights[chain], state.scales[chain])

    def _batch(self, data: Data, batching: Batching, chains: Chains, chain: int) -> Batch:
        return Batch.of(batching, data.rows, self.table.hidden_units, chains, chain)

    def value_and_grad(self, data: Data, evaluation: Evaluation) -> None:
        def task(point: int) -> None:
            p = self._posterior(data, evaluation, point)
            evaluation.log_density[point] = posterior.value_and_grad(
                p, evaluation.scale_gradient[point]
            )
            evaluation.weight_gradient[point] = p.gradient

        self._for_each(len(evaluation.weights), task)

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
        slots = slice(first, first + count)
        gains = np.zeros((count, thin)) if trace.gains is None else trace.gains[slots]
        gradients = trace.weights[:, :0] if trace.gradients is None else trace.gradients

        def task(c: int) -> None:
            integrator = Integrator.of(chains, c, dynamics.isokinetic, trace.power, self.cancel)
            tuning = chains.step_size[c], chains.step_limit[c], chains.steps[c], chains.coherence[c]
            kept = (array[c, slots] for array in (*trace[:3], gradients))
            state = (
                self._posterior(data, chains, c),
                self._batch(data, dynamics.batching, chains, c),
            )
            chains.step_size[c] = samplers.advance(
                integrator, *state, dynamics, *tuning, gains, *kept
            )
            chains.events[c] = integrator.stream[2]

        self._for_each(len(chains.weights), task)

    def gibbs(self, data: Data, chains: Chains) -> None:
        def task(chain: int) -> None:
            p, stream = self._posterior(data, chains, chain), stream_of(chains, chain)
            posterior.condition(p)
            posterior.evaluate(p)
            gibbs.sweep(p, stream)
            chains.events[chain] = stream[2]

        self._for_each(len(chains.weights), task)

    def optimize(self, data: Data, chains: Chains, ascent: Ascent) -> None:
        def task(c: int) -> None:
            p, stream = self._posterior(data, chains, c), stream_of(chains, c)
            means, log_sds = p.position, _UNUSED
            if ascent.log_sds is not None:
                p, log_sds = p._replace(position=means.copy()), ascent.log_sds[c]
            batch = self._batch(data, ascent.batching, chains, c)
            state = means, log_sds, ascent.moments[c], ascent.objective[c]
            adam.climb(p, batch, stream, self.cancel, ascent.units, ascent.rates[c], *state)
            chains.events[c] = stream[2]

        self._for_each(len(chains.weights), task)

    def _station(self, data: Data) -> tuple[Table, network.Tile, Source, Batch]:
        source = Source.of(data)
        return self.table, network.Tile.of(self.table, source), source, ALL_ROWS

    def pullback(self, data: Data, pullback: Pullback) -> None:
        weights, cotangents = map(_writable, pullback[:2])

        def task(d: int) -> None:
            units = (_UNUSED.reshape(0, 0) if out is None else out[d] for out in pullback[3:])
            total = np.zeros(self.table.size)
            network.pullback(*self._station(data), weights[d], cotangents[d], total, *units)
            if pullback.gradient is not None:
                pullback.gradient[d] = total

        self._for_each(len(weights), task)

    def forward(self, data: Data, draws: Draws, readout: Readout, out: np.ndarray) -> None:
        weights, noise, center = (_UNUSED if each is None else _writable(each) for each in draws)

        def task(index: int) -> None:
            first = index * network.TILE_ROWS
            rows = np.arange(first, min(first + network.TILE_ROWS, data.rows))
            network.forward(*self._station(data), rows, weights, noise, center, int(readout), out)

        self._for_each(-(-data.rows // network.TILE_ROWS), task)

    def _read(self, data: Data, draws: Draws, readout: Readout) -> np.ndarray:
        out = np.empty((len(draws.weights), data.rows, readout.columns(self.table)), np.float32)
        self.forward(data, draws, readout, out)
        return out.astype(np.float64)

    def summarize(self, data: Data, draws: Draws, summary: Summary) -> None:
        values_in_row = len(draws.weights) * Readout.MEAN.columns(self.table)
        for rows in panel_runs(data.rows, _PIECE_VALUES // values_in_row):
            part = data.part(rows)
            if summary.log_prob is not None:
                terms = self._read(part, draws, Readout.LOG_LIKELIHOOD)[..., 0]
                summary.log_prob[rows] = special.logsumexp(terms, axis=0) - np.log(len(terms))
            if summary.moments is None and summary.quantiles is None:
                continue
            means = self._read(part, draws, Readout.MEAN)
            spreads = self._read(part, draws, Readout.SPREAD)
            if summary.moments is not None:
                summary.moments[:, rows] = means.mean(0), means.var(0), spreads.mean(0)
            if summary.quantiles is not None and summary.levels is not None:
                df, levels = summary.tails.df if summary.tails else 0, summary.levels[:, 0]
                law = functools.partial(stats.t, df) if df else stats.norm
                components = means, np.sqrt(spreads * (1 - 2 / df if df else 1))
                summary.quantiles[:, rows] = search_quantiles(law, components, levels)
