"""Adam, in rounds. A chain whose round goes wrong returns to its start, and takes smaller steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from saltus.backends.contract import Ascent, Batching, Chains
from saltus.inference.runner import Runner, Stage
from saltus.model.problem import Problem

# As in cpp/core/adam.hpp.
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_RAMP_STEPS = 10
_RETREAT = 0.1
_RATE = 0.07  # between the best for relu and for tanh, on validation rows of covertype
_ROWS_FOR_FIRST_GUESS, _MOST_LOOSENING = 1000, 8


def default_rate(problem: Problem, batching: Batching) -> float:
    """Smaller batches are noisier, and take more steps in an epoch."""
    return _RATE * math.sqrt(min(batching.rows / min(problem.data.rows, 512), 1))


def loosen_priors(problem: Problem, chains: Chains) -> None:
    """Widens the learned scales that a long climb starts under.

    Many rows call for larger weights than the first guess allows, and a scale that is too small
    holds down the very weights that it is estimated from.
    """
    scales = problem.table.groups[:, 4]
    factor = np.clip(math.sqrt(problem.data.rows / _ROWS_FOR_FIRST_GUESS), 1, _MOST_LOOSENING)
    chains.scales[:, scales[problem.table.learned[scales]]] *= factor


@dataclass(frozen=True)
class Climb:
    """The rate rises to ``peak``, in each weight's ``units``, and falls to zero along a cosine."""

    runner: Runner
    units: np.ndarray
    batching: Batching
    steps: int
    peak: float

    def rounds(self, most: int) -> list[range]:
        edges = np.unique(np.linspace(0, self.steps, most + 1).round().astype(int)).tolist()
        return [range(*pair) for pair in itertools.pairwise(edges)]

    def stages(self, most: int, progress: float) -> Iterator[Stage]:
        for steps in self.rounds(most):
            yield partial(self.run, steps, progress * len(steps) / self.steps)

    def _rates(self, steps: range) -> np.ndarray:
        t = np.arange(steps.start, steps.stop)
        shape = np.minimum((t + 1) / _RAMP_STEPS, 1) * (1 + np.cos(np.pi * t / self.steps)) / 2
        # The corrections for moments that start at zero are 1 in float64 after this many steps.
        taken = np.minimum(t + 1, 4000)
        return self.peak * shape * np.sqrt(1 - _SQUARE_DECAY**taken) / (1 - _MEAN_DECAY**taken)

    def run(self, steps: range, progress: float) -> np.ndarray:
        """One round. Returns the objective, [chain, step], which is NaN if it was undone."""
        runner, state = self.runner, self.runner.state
        count, size = state.chains.weights.shape
        if state.moments is None:
            state.moments = np.zeros((count, 2 if state.log_sds is None else 4, size), np.float32)
        changing = [
            a for a in (state.chains.weights, state.moments, state.log_sds) if a is not None
        ]
        before = [array.copy() for array in changing]
        rates = np.outer(state.caution, self._rates(steps))
        objective = np.empty((count, len(steps)))
        units = self.units.astype(np.float32)
        ascent = Ascent(units, rates, self.batching, state.log_sds, state.moments, objective)
        runner.engine.optimize(runner.problem.data, state.chains, ascent)
        runner.status.advance(progress)

        first, late = objective[:, 0], np.median(objective[:, len(steps) // 2 :], axis=1)
        with np.errstate(invalid="ignore"):
            # Far more than a minibatch's noise, or than a bold early step costs.
            sound = late > first - 30 * (np.abs(first) + runner.problem.data.total_weight + size)
        for array in (objective, *changing):
            sound &= np.isfinite(array.reshape(count, -1)).all(axis=1)
        for array, saved in zip(changing, before, strict=True):
            array[~sound] = saved[~sound]
        # A rate that only just stays finite would still wreck the network.
        state.caution[~sound] = np.minimum(state.caution[~sound] * _RETREAT, _RATE / self.peak)
        objective[~sound] = np.nan
        if steps.stop == self.steps:
            state.moments = None
        return objective
