"""Adam, in rounds. A chain whose round goes wrong returns to its start, and takes smaller steps."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from saltus.backends.contract import AdamSchedule, Batching, Chains, Engine
from saltus.data.rows import Data
from saltus.fitting.progress import Status
from saltus.lowering.binding import BoundModel

# As in cpp/core/adam.hpp.
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_RAMP_STEPS = 10
_RETREAT = 0.1
_RATE = 0.07  # between the best for relu and for tanh, on validation rows of covertype
_ROWS_FOR_FIRST_GUESS, _MOST_LOOSENING = 1000, 8


def default_rate(bound: BoundModel, batching: Batching) -> float:
    """Smaller batches are noisier, and take more steps in an epoch."""
    return _RATE * math.sqrt(min(batching.rows / min(bound.data.rows, 512), 1))


def loosen_priors(bound: BoundModel, chains: Chains) -> None:
    """Widens the learned scales that a long optimisation starts under.

    Many rows call for larger weights than the first guess allows, and a scale that is too small
    holds down the very weights that it is estimated from.
    """
    scales = bound.program.groups["scale"]
    uses = bound.data.rows * bound.program.reuse
    factor = np.clip(math.sqrt(uses / _ROWS_FOR_FIRST_GUESS), 1, _MOST_LOOSENING)
    chains.scales[:, scales[bound.program.learned[scales]]] *= factor


@dataclass
class AdamState:
    """What passes from one round to the next, beside the chains."""

    learning_rate_factor: np.ndarray  # [chain]
    moments: np.ndarray | None = None
    log_sds: np.ndarray | None = None  # of a variational Gaussian


@dataclass(frozen=True)
class Adam:
    """The rate rises to ``peak``, in each weight's typical size, and falls along a cosine."""

    engine: Engine
    data: Data
    status: Status
    typical_sizes: np.ndarray
    batching: Batching
    steps: int
    peak: float

    def rounds(self, most: int) -> list[range]:
        edges = np.unique(np.linspace(0, self.steps, most + 1).round().astype(int)).tolist()
        return [range(*pair) for pair in itertools.pairwise(edges)]

    def _rates(self, steps: range) -> np.ndarray:
        t = np.arange(steps.start, steps.stop)
        shape = np.minimum((t + 1) / _RAMP_STEPS, 1) * (1 + np.cos(np.pi * t / self.steps)) / 2
        # The corrections for moments that start at zero are 1 in float64 after this many steps.
        taken = np.minimum(t + 1, 4000)
        return self.peak * shape * np.sqrt(1 - _SQUARE_DECAY**taken) / (1 - _MEAN_DECAY**taken)

    def run(self, chains: Chains, state: AdamState, steps: range, progress: float) -> np.ndarray:
        """One round. Returns the objective, [chain, step], which is NaN if it was undone."""
        count, size = chains.weights.shape
        if state.moments is None:
            state.moments = np.zeros((count, 2 if state.log_sds is None else 4, size), np.float32)
        changing = [a for a in (chains.weights, state.moments, state.log_sds) if a is not None]
        before = [array.copy() for array in changing]
        factors = state.learning_rate_factor
        rates = np.outer(factors, self._rates(steps))
        objective = np.empty((count, len(steps)))
        sizes = self.typical_sizes.astype(np.float32)
        carried = state.log_sds, state.moments
        schedule = AdamSchedule(sizes, rates, self.batching, *carried, objective)
        self.engine.optimize(self.data, chains, schedule)
        self.status.advance(progress)

        first, late = objective[:, 0], np.median(objective[:, len(steps) // 2 :], axis=1)
        with np.errstate(invalid="ignore"):
            # Far more than a minibatch's noise, or than a bold early step costs.
            sound = late > first - 30 * (np.abs(first) + self.data.total_weight + size)
        for array in (objective, *changing):
            sound &= np.isfinite(array.reshape(count, -1)).all(axis=1)
        for array, saved in zip(changing, before, strict=True):
            array[~sound] = saved[~sound]
        # A rate that only just stays finite would still wreck the network.
        factors[~sound] = np.minimum(factors[~sound] * _RETREAT, _RATE / self.peak)
        objective[~sound] = np.nan
        if steps.stop == self.steps:
            state.moments = None
        return objective
