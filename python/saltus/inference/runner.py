"""Drives a backend's kernels on a set of chains, in calls short enough to show progress by."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saltus.backends.contract import Chains, Dynamics, Engine, Trace
from saltus.inference.supervise import Status
from saltus.model.problem import Problem

# Multiply-adds for each core in one call: about a fifth of a second on the cpu backend.
_CALL_PRODUCTS = 1e10
# A call starts with one more gradient, which must stay a small share of it.
_MIN_CALL_PASSES = 100

# A part of a run. All that it hands on to the next is in the `State`.
Stage = Callable[[], object]


@dataclass
class State:
    """All that a run has found so far."""

    chains: Chains
    # [chain]: the time in which a chain crosses the posterior. Unknown counts as very long.
    length: np.ndarray
    caution: np.ndarray  # [chain], a factor on Adam's rates
    moments: np.ndarray | None = None  # Adam's
    log_sds: np.ndarray | None = None  # of a variational Gaussian
    window: Trace | None = None  # the draws in hand
    filled: int = 0  # of the window's draws

    @classmethod
    def of(cls, chains: Chains) -> "State":
        count = len(chains.weights)
        return cls(chains, np.full(count, np.inf), np.ones(count))

    def open(self, window: Trace) -> None:
        self.window, self.filled = window, 0

    def close(self) -> Trace:
        window, self.window = self.window, None
        assert window is not None
        return window


@dataclass
class Runner:
    problem: Problem
    engine: Engine
    cores: float
    state: State
    status: Status
    after_call: Callable[[slice], None] = lambda slots: None  # told which draws are new

    def advance(self, dynamics: Dynamics, thin: int, progress: float) -> None:
        """Fills the window, and reports ``progress`` in all. How it is cut changes no draw."""
        state, data, trace = self.state, self.problem.data, self.state.window
        assert trace is not None
        draws, rows = trace.weights.shape[1], min(dynamics.batching.rows or data.rows, data.rows)
        # The integrator's own work is about that of 30 rows, and a step's overhead 10,000 products.
        products = 3 * self.problem.table.size * (rows + 30) + 1e4
        budget = _CALL_PRODUCTS * self.cores / (products * len(state.chains.weights))
        # Langevin dynamics start a call with a forward pass alone.
        budget = max(budget, 10 * data.rows / rows if dynamics.batching.rows else _MIN_CALL_PASSES)
        steps = thin * state.chains.steps.mean()
        while (first := state.filled) < draws:
            count = min(int(budget / max(steps, 1)) + 1, draws - first)
            self.engine.advance(data, state.chains, dynamics, trace, first, count, thin)
            self.status.advance(progress * count / draws)
            steps = trace.statistic("n_steps")[:, first : first + count].mean()
            state.filled += count
            self.after_call(slice(first, state.filled))
