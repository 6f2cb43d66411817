"""The kernel contract on Numba. It threads over chains, and over tiles in prediction."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special, stats

from saltus.backends import contract
from saltus.backends.blas import single_threaded_blas
from saltus.backends.contract import Chains, Draws, Evaluation, Pullback, Readout, Summary, Trace
from saltus.backends.numba import adam, conditional, gibbs, network, samplers
from saltus.backends.numba.conditional import Conditional
from saltus.backends.numba.integrator import Integrator, stream_of
from saltus.backends.numba.source import ALL_ROWS, Batch, Source, Tile, tile_rows
from saltus.data.arrays import panel_runs
from saltus.data.rows import Data
from saltus.lowering.program import Program
from saltus.model.likelihoods.quantiles import by_bracketing

_UNUSED = np.empty(0, dtype=np.float32)
_PIECE_VALUES = 1 << 21


def _writable(array: np.ndarray) -> np.ndarray:
    """Numba would compile a second copy of a kernel for read-only arrays."""
    return np.require(array, requirements="W")


class NumbaEngine:
    def __init__(self, program: Program, threads: int, cancel: np.ndarray) -> None:
        if program.external is not None:
            raise ValueError("The numba backend has no twin for this program.")
        self.program = program._replace(hyperpriors=program.each_hyperprior())
        self.threads, self.cancel = threads, cancel

    def _for_each(self, count: int, task: Callable[[int], None]) -> None:
        with single_threaded_blas():
            if min(count, self.threads) <= 1:
                for index in range(count):
                    task(index)
            else:
                with ThreadPoolExecutor(self.threads) as pool:
                    list(pool.map(task, range(count)))

    def _conditional(self, data: Data, state: Chains | Evaluation, chain: int) -> Conditional:
        return Conditional.at(self.program, data, state.weights[chain], state.scales[chain])

    def _batch(self, data: Data, batching: contract.Batching, chains: Chains, chain: int) -> Batch:
        return Batch.of(batching, data.rows, self.program.masks, chains, chain)

    def value_and_grad(self, data: Data, evaluation: Evaluation) -> None:
        if evaluation.data_sums is not None:
            raise ValueError("Only a native backend gives the sums of a pass.")

        def task(point: int) -> None:
            p = self._conditional(data, evaluation, point)
            slopes = evaluation.scale_gradient[point]
            evaluation.log_density[point] = conditional.value_and_grad(p, slopes)
            evaluation.weight_gradient[point] = p.gradient

        self._for_each(len(evaluation.weights), task)

    def advance(
        self, data: Data, chains: Chains, dynamics: contract.Dynamics, trace: Trace, slots: slice
    ) -> None:
        no_gains = np.zeros((slots.stop - slots.start, trace.thin))
        gains = no_gains if trace.gains is None else trace.gains[slots]
        gradients = trace.weights[:, :0] if trace.gradients is None else trace.gradients

        def task(c: int) -> None:
            squares = trace.squared_gradients
            integrator = Integrator.of(chains, c, dynamics.isokinetic, squares, self.cancel)
            tuning = chains.step_size[c], chains.step_limit[c], chains.steps[c]
            kept = (array[c, slots] for array in (*trace[:3], gradients))
            p = self._conditional(data, chains, c)
            batch = self._batch(data, dynamics.batching, chains, c)
            chains.step_size[c] = samplers.advance(
                integrator, p, batch, dynamics, *tuning, chains.decoherence_length[c], gains, *kept
            )
            chains.events[c] = integrator.stream[2]

        self._for_each(len(chains.weights), task)

    def gibbs(self, data: Data, chains: Chains) -> None:
        def task(chain: int) -> None:
            p, stream = self._conditional(data, chains, chain), stream_of(chains, chain)
            conditional.condition(p)
            conditional.evaluate(p)
            gibbs.sweep(p, stream)
            chains.events[chain] = stream[2]

        self._for_each(len(chains.weights), task)

    def optimize(self, data: Data, chains: Chains, schedule: contract.AdamSchedule) -> None:
        def task(c: int) -> None:
            p, stream = self._conditional(data, chains, c), stream_of(chains, c)
            means, log_sds = p.position, _UNUSED
            if schedule.log_sds is not None:
                p, log_sds = p._replace(position=means.copy()), schedule.log_sds[c]
            batch = self._batch(data, schedule.batching, chains, c)
            state = means, log_sds, schedule.moments[c], schedule.objective[c]
            rates = schedule.typical_sizes, schedule.rates[c]
            adam.optimize(p, batch, stream, self.cancel, *rates, *state)
            chains.events[c] = stream[2]

        self._for_each(len(chains.weights), task)

    def _workspace(self, data: Data) -> tuple[Program, Tile, Source, Batch]:
        source = Source.of(data)
        return self.program, Tile.of(self.program, source), source, ALL_ROWS

    def pullback(self, data: Data, pullback: Pullback) -> None:
        weights, cotangents = map(_writable, pullback[:2])

        def task(d: int) -> None:
            units = (_UNUSED.reshape(0, 0) if out is None else out[d] for out in pullback[3:])
            total = np.zeros(self.program.size)
            network.pullback(*self._workspace(data), weights[d], cotangents[d], total, *units)
            if pullback.gradient is not None:
                pullback.gradient[d] = total

        self._for_each(len(weights), task)

    def forward(self, data: Data, draws: Draws, readout: Readout, out: np.ndarray) -> None:
        weights, noise, center = (_UNUSED if each is None else _writable(each) for each in draws)

        most = tile_rows(self.program)

        def task(index: int) -> None:
            rows = np.arange(index * most, min((index + 1) * most, data.rows))
            network.forward(*self._workspace(data), rows, weights, noise, center, int(readout), out)

        self._for_each(-(-data.rows // most), task)

    def _read(self, data: Data, draws: Draws, readout: Readout) -> np.ndarray:
        out = np.empty((len(draws.weights), data.rows, readout.columns(self.program)), np.float32)
        self.forward(data, draws, readout, out)
        return out.astype(np.float64)

    def summarize(self, data: Data, draws: Draws, summary: Summary) -> None:
        values_in_row = len(draws.weights) * Readout.MEAN.columns(self.program)
        for rows in panel_runs(data.rows, _PIECE_VALUES // values_in_row):
            part = data.part(rows)
            if summary.log_prob is not None:
                terms = self._read(part, draws, Readout.LOG_LIKELIHOOD)[..., 0]
                summary.log_prob[rows] = special.logsumexp(terms, axis=0) - np.log(len(terms))
            if summary.moments is None and summary.quantiles is None:
                continue
            means = self._read(part, draws, Readout.MEAN)
            aleatorics = self._read(part, draws, Readout.ALEATORIC)
            if summary.moments is not None:
                summary.moments[:, rows] = means.mean(0), means.var(0), aleatorics.mean(0)
            if summary.quantiles is not None and summary.levels is not None:
                df, levels = summary.cdf_fit.df if summary.cdf_fit else 0, summary.levels[:, 0]
                family = functools.partial(stats.t, df) if df else stats.norm
                components = means, np.sqrt(aleatorics * (1 - 2 / df if df else 1))
                flat = [each.reshape(len(each), -1) for each in components]
                weights = np.full(flat[0].shape, 1 / len(means))
                found = by_bracketing(family, levels[:, None] + 0 * weights[0], weights, flat)
                summary.quantiles[:, rows] = found.reshape(-1, *means.shape[1:])
