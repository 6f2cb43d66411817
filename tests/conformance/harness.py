"""Drives the kernel contract directly, below the public API."""

import numpy as np

from saltus.backends.contract import AdamSchedule, Chains, Draws, Evaluation, Readout, Trace
from saltus.data.observations import Observations
from saltus.lowering.binding import bind


class Rig:
    """Some chains on a problem."""

    def __init__(
        self, backend, model, X, y, chains=1, seed=0, sample_weight=None, by_rows=False, **columns
    ):
        self.bound = bind(model, X, Observations(y, sample_weight, **columns), by_rows)
        self.program, self.data = self.bound.program, self.bound.data
        self.engine = backend.engine(self.program)
        weights = np.random.default_rng(seed).standard_normal((chains, self.program.size)) / 2
        self.chains = Chains.at(weights, np.tile(self.program.typical_scales(), (chains, 1)), seed)

    def tune(self, step_size, steps, decoherence_length=0.0):
        self.chains.step_size[:], self.chains.steps[:] = step_size, steps
        self.chains.decoherence_length[:] = decoherence_length
        return self

    def stretch_metric(self, rank, curvature=2.0):
        """Gives every chain one arbitrary metric that follows the scales."""
        random, (count, size) = np.random.default_rng(1), self.chains.weights.shape
        directions = np.linalg.qr(random.standard_normal((size, rank)))[0].T
        parts = curvature * random.uniform(0.5, 2, size), directions, random.uniform(0.6, 1.4, rank)
        tiled = (np.repeat(part[None], count, 0).astype(np.float32, order="C") for part in parts)
        self.chains.curvature, self.chains.directions, self.chains.stretch = tiled
        return self

    def advance(self, dynamics, draws=1, thin=1, **extras):
        trace = Trace.empty(self.chains, draws, thin)._replace(**extras)
        self.engine.advance(self.data, self.chains, dynamics, trace, slice(0, draws))
        return trace

    def evaluate(self, weights=None, scales=None):
        weights = self.chains.weights if weights is None else np.ascontiguousarray(weights)
        scales = self.chains.scales if scales is None else np.ascontiguousarray(scales)
        evaluation = Evaluation.at(weights, scales)
        self.engine.value_and_grad(self.data, evaluation)
        return evaluation

    def schedule(self, rates, batching, log_sds=None):
        count, size = self.chains.weights.shape
        moments = np.zeros((count, 2 if log_sds is None else 4, size), np.float32)
        rates = np.tile(rates, (count, 1))
        return AdamSchedule(
            np.ones(size, np.float32), rates, batching, log_sds, moments, np.empty_like(rates)
        )

    def optimize(self, *arguments):
        schedule = self.schedule(*arguments)
        self.engine.optimize(self.data, self.chains, schedule)
        return schedule

    def outputs(self):
        draws = Draws(self.chains.weights, self.program.noise_scales(self.chains.scales))
        out = np.empty((len(draws.weights), self.data.rows, self.program.outputs), np.float32)
        self.engine.forward(self.data, draws, Readout.OUTPUTS, out)
        return out
