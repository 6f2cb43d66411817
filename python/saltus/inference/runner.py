"""Drives a backend's kernels on a set of chains, in calls short enough to show progress by."""

from dataclasses import dataclass

import numpy as np

from saltus.backends.contract import Ascent, Chains, Dynamics, Engine, Trace
from saltus.inference.supervise import Status
from saltus.model.problem import Problem

# Multiply-adds for each core in one call: about a fifth of a second on the cpu backend.
_CALL_PRODUCTS = 1e10
# A call starts with one more gradient, which must stay a small share of it.
_MIN_CALL_STEPS = 100


@dataclass
class Runner:
    problem: Problem
    engine: Engine
    cores: int
    chains: Chains
    status: Status

    def advance(self, dynamics: Dynamics, trace: Trace, thin: int, progress: float) -> None:
        """Fills ``trace``, and reports ``progress`` in all. How it is cut changes no draw."""
        draws = trace.weights.shape[1]
        # The integrator's own work is about that of 30 rows, and a step's overhead 10,000 products.
        products = 3 * self.problem.table.size * (self.problem.data.rows + 30) + 1e4
        budget = _CALL_PRODUCTS * self.cores / (products * len(self.chains.weights))
        steps, first = thin * self.chains.steps.mean(), 0
        while first < draws:
            count = min(int(max(budget, _MIN_CALL_STEPS) / max(steps, 1)) + 1, draws - first)
            self.engine.advance(self.problem.data, self.chains, dynamics, trace, first, count, thin)
            self.status.advance(progress * count / draws)
            steps = trace.statistic("n_steps")[:, first : first + count].mean()
            first += count

    def optimize(self, units: np.ndarray, rates: np.ndarray, progress: float) -> None:
        ascent = Ascent(units.astype(np.float32), rates, np.empty(len(self.chains.weights)))
        self.engine.optimize(self.problem.data, self.chains, ascent)
        self.status.advance(progress)
