"""The kernel contract: the operations that a backend offers, and the records they work on.

Every operation is batched over chains or draws and writes into arrays that the caller owns. The
records mirror those in cpp/core/records.hpp.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from saltus.model.data import Data
from saltus.model.likelihoods import Observation
from saltus.model.table import Table

# The last axis of `Trace.statistics`, by ArviZ's names.
STATISTICS = (
    "lp",
    "acceptance_rate",
    "step_size",
    "n_steps",
    "diverging",
    "energy",
    "energy_error",
    "tree_depth",
    "reached_max_treedepth",
)
# The fields of `Chains` that kernels change.
MOVING = ("events", "rows_read", "weights", "velocity", "scales", "step_size")
NO_STEP_LIMIT = 1e20
LOT_RANGE = 1 << 16  # a dropout rate is rounded to a whole number of parts of this


@dataclass
class Chains:
    """All that the chains are. Each array has one row a chain."""

    seed: int
    identity: np.ndarray  # uint32, the chain's number in the whole run
    events: np.ndarray  # uint64, random events consumed so far
    rows_read: np.ndarray  # uint64, by minibatches so far
    weights: np.ndarray  # float32 [size]
    velocity: np.ndarray  # float32 [size]
    scales: np.ndarray  # [scale]
    step_size: np.ndarray
    step_limit: np.ndarray  # which step size control may not pass
    steps: np.ndarray  # mean integrator steps in a transition
    coherence: np.ndarray  # time in which the velocity is forgotten; 0 keeps none
    # The metric of cpp/core/metric.hpp, in float32. No curvature means the unit metric.
    curvature: np.ndarray | None  # [size]
    directions: np.ndarray  # [rank, size]
    stretch: np.ndarray  # [rank]

    @classmethod
    def at(cls, weights: np.ndarray, scales: np.ndarray, seed: int) -> "Chains":
        """Chains at rest, with the unit metric."""
        count, size = weights.shape
        return cls(
            seed=seed,
            identity=np.arange(count, dtype=np.uint32),
            events=np.zeros(count, dtype=np.uint64),
            rows_read=np.zeros(count, dtype=np.uint64),
            weights=np.array(weights, dtype=np.float32, order="C"),
            velocity=np.zeros((count, size), dtype=np.float32),
            scales=np.array(scales, dtype=np.float64, order="C"),
            step_size=np.ones(count),
            step_limit=np.full(count, NO_STEP_LIMIT),
            steps=np.ones(count),
            coherence=np.zeros(count),
            curvature=None,
            directions=np.empty((count, 0, size), dtype=np.float32),
            stretch=np.empty((count, 0), dtype=np.float32),
        )

    def moving_copy(self) -> "Chains":
        """It shares the arrays that no kernel writes to."""
        return replace(self, **{name: getattr(self, name).copy() for name in MOVING})


class Batching(NamedTuple):
    """How each step chooses its rows and units. cpp/core/minibatch.hpp describes the shuffle."""

    rows: int = 0  # 0 for all of them
    block_rows: int = 1
    window_rows: int = 2**62
    dropout: float = 0.0


class Dynamics(NamedTuple):
    """Which sampler ``advance`` runs."""

    isokinetic: bool = False
    adjusted: bool = True
    max_tree_depth: int = 0  # NUTS if positive
    step_jitter: float = 0.0
    length_jitter: float = 0.0
    # Joint moves of a scale and its weights, for each of a chain's `steps`, up to one a
    # transition. Each costs a gradient.
    rescale_rate: float = 1 / 16
    # Of step size control: the acceptance rate; or, for each weight, the variance of a step's
    # energy error if unadjusted, and the excess temperature with minibatches.
    target: float = 0.8
    batching: Batching = Batching()  # Langevin dynamics if it has rows
    momentum: float = 0.0  # the share of the velocity that a Langevin step keeps
    peak: float = 1.0  # the multiple of the step size that a Langevin transition starts at


class Trace(NamedTuple):
    """Where ``advance`` keeps draws, and what else it is to do along the way."""

    weights: np.ndarray  # float32 [chain, draw, size]
    scales: np.ndarray  # [chain, draw, scale]
    statistics: np.ndarray  # [chain, draw, len(STATISTICS)]
    gradients: np.ndarray | None = None  # float32 [chain, draw, size]
    power: np.ndarray | None = None  # float32 [chain, size]; gains each step's squared gradient
    gains: np.ndarray | None = None  # [draw, thin], of step size control

    @classmethod
    def empty(cls, chains: Chains, draws: int) -> "Trace":
        count, size = chains.weights.shape
        return cls(
            np.empty((count, draws, size), dtype=np.float32),
            np.empty((count, draws, chains.scales.shape[1])),
            np.empty((count, draws, len(STATISTICS))),
        )

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]


class Evaluation(NamedTuple):
    """The arguments and results of ``value_and_grad``. Each array has one row a point."""

    weights: np.ndarray  # float32 [size]
    scales: np.ndarray
    log_density: np.ndarray
    weight_gradient: np.ndarray  # float32 [size]
    scale_gradient: np.ndarray  # in the log of each scale
    # [2 * target], for a `Data.relay`, on native backends: the raw sums of the pass over the rows.
    # The weights' gradient is then also the pass's own, with no prior.
    sums: np.ndarray | None = None

    @classmethod
    def at(cls, weights: np.ndarray, scales: np.ndarray) -> "Evaluation":
        results = np.empty(len(weights)), np.empty_like(weights), np.empty_like(scales)
        return cls(weights, scales, *results)


class Ascent(NamedTuple):
    """A schedule for ``optimize``, and the state that it carries from call to call."""

    units: np.ndarray  # float32 [size], in which the rates are measured
    rates: np.ndarray  # [chain, step]
    batching: Batching
    log_sds: np.ndarray | None  # float32 [chain, size], of a Gaussian around the weights
    moments: np.ndarray  # float32 [chain, 2, size], or [chain, 4, size] with `log_sds`
    # [chain, step]: an estimate, before each step, of the log density of the targets and the
    # weights given the scales; or of the Gaussian's evidence lower bound.
    objective: np.ndarray


class Draws(NamedTuple):
    weights: np.ndarray  # float32 [draw, size]
    noise: np.ndarray  # [draw, target], floors included
    center: np.ndarray | None = None  # float32 [size], about which the network is linearised

    def some(self, chosen: np.ndarray | slice) -> "Draws":
        return Draws(self.weights[chosen], self.noise[chosen], self.center)


class Pullback(NamedTuple):
    """The arguments of ``pullback``, and the results that are wanted. All are float32."""

    weights: np.ndarray  # [draw, size]
    cotangents: np.ndarray  # [draw, row, output]
    gradient: np.ndarray | None = None  # [draw, size], summed over the rows
    values: np.ndarray | None = None  # [draw, row, hidden unit]
    deltas: np.ndarray | None = None  # [draw, row, hidden unit], the gradient in each unit's sum


class Readout(IntEnum):
    """What ``forward`` writes for each draw and row."""

    OUTPUTS = 0
    MEAN = 1  # of each target, or the probability of each class
    SPREAD = 2  # the variance of each target, or terms that add up to the entropy
    LOG_LIKELIHOOD = 3

    def columns(self, table: Table) -> int:
        if self == Readout.LOG_LIKELIHOOD:
            return 1
        if self == Readout.OUTPUTS or table.likelihood == Observation.CATEGORICAL:
            return int(table.widths[-1])
        return len(table.floors) * (2 if table.likelihood == Observation.BERNOULLI else 1)


class Tails(NamedTuple):
    """Student's t, in the form that kernels evaluate.

    With ``x = 1 / (1 + z² / df)`` and ``t = 1 / (1 + z sqrt(x) / 4)``, the mass beyond z is
    ``x^(df / 2) t`` times the polynomial ``fit`` of ``1 - t``, to about one part in a million.
    """

    df: float  # above 2
    peak: float  # of the density at unit variance
    fit: tuple[float, ...]  # eight coefficients, from the constant up


class Summary(NamedTuple):
    """What ``summarize`` is to reduce the draws to."""

    # [3, row, column]: the mean, the variance of the draws' means, and the mean spread.
    moments: np.ndarray | None = None
    log_prob: np.ndarray | None = None  # [row]
    quantiles: np.ndarray | None = None  # [level, row, target]
    # [level, 2]: a probability, and a component's quantile at unit variance.
    levels: np.ndarray | None = None
    tails: Tails | None = None  # of the components, unless they are normal

    def part(self, rows: slice) -> "Summary":
        """Views of some rows' results."""
        return Summary(
            None if self.moments is None else self.moments[:, rows],
            None if self.log_prob is None else self.log_prob[rows],
            None if self.quantiles is None else self.quantiles[:, rows],
            self.levels,
            self.tails,
        )


class Engine(Protocol):
    """A backend's kernels, for one table. It may keep a copy of the data, and nothing else."""

    def value_and_grad(self, data: Data, evaluation: Evaluation, /) -> None:
        """The joint log density of the weights and the log scales, and its gradient."""

    def advance(
        self,
        data: Data,
        chains: Chains,
        dynamics: Dynamics,
        trace: Trace,
        first: int,
        count: int,
        thin: int,
        /,
    ) -> None:
        """``count * thin`` transitions, each a move and a Gibbs sweep, kept from slot ``first``."""

    def gibbs(self, data: Data, chains: Chains, /) -> None:
        """One sweep over the prior scales and the noise."""

    def optimize(self, data: Data, chains: Chains, ascent: Ascent, /) -> None:
        """Adam steps on the weights, with the scales held fixed."""

    def pullback(self, data: Data, pullback: Pullback, /) -> None:
        """The backward pass from a given gradient in the outputs."""

    def forward(self, data: Data, draws: Draws, readout: Readout, out: np.ndarray, /) -> None:
        """Every draw over every row, into float32 ``out[draw, row, column]``."""

    def summarize(self, data: Data, draws: Draws, summary: Summary, /) -> None:
        """``forward``, reduced over the draws in memory that does not grow with the rows."""
