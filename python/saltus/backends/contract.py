"""The kernel contract: the operations that a backend offers, and the records they work on.

Every operation is batched over chains or draws and writes into arrays that the caller owns. The
records mirror those in cpp/core/records.hpp.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from saltus.data.rows import Data
from saltus.lowering.program import Program

# The last axis of `Trace.statistics`, by ArviZ's names.
STATISTICS = (
    "lp", "acceptance_rate", "step_size", "n_steps", "diverging", "energy", "energy_error",
    "tree_depth", "reached_max_treedepth",
)  # fmt: skip
# The fields of `Chains` that kernels change.
MOVING = ("events", "rows_read", "weights", "velocity", "scales", "step_size")
NO_STEP_LIMIT = 1e20
DROPOUT_RANGE = 1 << 16  # a dropout rate is rounded to a whole number of parts of this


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
    decoherence_length: np.ndarray  # time in which the velocity is forgotten; 0 keeps none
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
            decoherence_length=np.zeros(count),
            curvature=None,
            directions=np.empty((count, 0, size), dtype=np.float32),
            stretch=np.empty((count, 0), dtype=np.float32),
        )

    def _replace(self, **fields: Any) -> "Chains":
        """As the other records, which are named tuples, have."""
        return replace(self, **fields)

    def _asdict(self) -> dict[str, Any]:
        return vars(self)

    def moving_copy(self) -> "Chains":
        """It shares the arrays that no kernel writes to."""
        return self._replace(**{name: getattr(self, name).copy() for name in MOVING})


class Batching(NamedTuple):
    """How each step chooses its rows and units. cpp/core/minibatch.hpp describes the shuffle."""

    rows: int = 0  # 0 for all of them
    block_rows: int = 1
    window_rows: int = 2**62
    dropout: float = 0.0


class Move(IntEnum):
    METROPOLIS = 0  # a trajectory of a set length, and an accept step
    UNADJUSTED = 1
    NUTS = 2
    LANGEVIN = 3  # on minibatches


class Dynamics(NamedTuple):
    """Which sampler ``advance`` runs."""

    move: Move = Move.METROPOLIS
    isokinetic: bool = False
    max_tree_depth: int = 0
    step_jitter: float = 0.0
    length_jitter: float = 0.0
    # Joint moves of a scale and its weights, for each of a chain's `steps`, up to one a
    # transition. Each costs a gradient.
    rescale_rate: float = 1 / 16
    # What step size control aims for under each kind of move. The last two are for each weight.
    target_accept: float = 0.8
    energy_variance: float = 0.8
    excess_temperature: float = 0.0
    batching: Batching = Batching()  # of Langevin moves
    momentum: float = 0.0  # the share of the velocity that a Langevin step keeps
    peak: float = 1.0  # the multiple of the step size that a Langevin transition starts at


class Trace(NamedTuple):
    """Where ``advance`` keeps draws, and what else it is to do along the way."""

    weights: np.ndarray  # float32 [chain, draw, size]
    scales: np.ndarray  # [chain, draw, scale]
    statistics: np.ndarray  # [chain, draw, len(STATISTICS)]
    gradients: np.ndarray | None = None  # float32 [chain, draw, size]
    squared_gradients: np.ndarray | None = None  # float32 [chain, size], summed over the steps
    gains: np.ndarray | None = None  # [draw, thin], of step size control
    thin: int = 1  # transitions from one draw to the next

    @classmethod
    def empty(cls, chains: Chains, draws: int, thin: int = 1) -> "Trace":
        shape, widths = (len(chains.weights), draws), (chains.scales.shape[1], len(STATISTICS))
        weights = np.empty((*shape, chains.weights.shape[1]), dtype=np.float32)
        return cls(weights, np.empty((*shape, widths[0])), np.empty((*shape, widths[1])), thin=thin)

    @classmethod
    def tuning(cls, chains: Chains, gains: np.ndarray) -> "Trace":
        return cls.empty(chains, *gains.shape)._replace(gains=gains)

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]


class Evaluation(NamedTuple):
    """The arguments and results of ``value_and_grad``. Each array has one row a point."""

    weights: np.ndarray  # float32 [size]
    scales: np.ndarray
    log_density: np.ndarray
    weight_gradient: np.ndarray  # float32 [size]
    scale_gradient: np.ndarray  # in the log of each scale
    # On native backends, what an external gradient gives: the data's share of the gradient, and
    # the sums of the pass, [2 * target].
    data_gradient: np.ndarray | None = None
    data_sums: np.ndarray | None = None

    @classmethod
    def at(cls, weights: np.ndarray, scales: np.ndarray) -> "Evaluation":
        results = np.empty(len(weights)), np.empty_like(weights), np.empty_like(scales)
        return cls(weights, scales, *results)


class AdamSchedule(NamedTuple):
    """A schedule for ``optimize``, and the state that it carries from call to call."""

    typical_sizes: np.ndarray  # float32 [size], in which the rates are measured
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
    ALEATORIC = 2  # the variance of each target, or terms that add up to the entropy
    LOG_LIKELIHOOD = 3
    SLOPES = 4  # of a general log likelihood, in the outputs and then in the extras

    def columns(self, program: Program) -> int:
        if self == Readout.LOG_LIKELIHOOD:
            return 1
        if self == Readout.SLOPES:
            return program.outputs + program.likelihood.extras
        return program.outputs if self == Readout.OUTPUTS else program.likelihood.columns


class StudentTCdf(NamedTuple):
    """Student's t, in the form that kernels evaluate.

    With ``x = 1 / (1 + z² / df)`` and ``t = 1 / (1 + z sqrt(x) / 4)``, the mass beyond z is
    ``x^(df / 2) t`` times the polynomial ``fit`` of ``1 - t``, to about one part in a million.
    """

    df: float  # above 2
    peak: float  # of the density at unit variance
    fit: tuple[float, ...]  # eight coefficients, from the constant up


class Summary(NamedTuple):
    """What ``summarize`` is to reduce the draws to."""

    # [3, row, column]: the mean, the variance of the draws' means, and the mean aleatoric.
    moments: np.ndarray | None = None
    log_prob: np.ndarray | None = None  # [row]
    # [level, row, target], for normal or Student-t noise. On the cpu, also of a latent `Mixture`.
    quantiles: np.ndarray | None = None
    # [level, 2]: a probability, and a component's quantile at unit variance.
    levels: np.ndarray | None = None
    cdf_fit: StudentTCdf | None = None  # of the components, unless they are normal

    def part(self, rows: slice) -> "Summary":
        """Views of some rows' results."""
        by_row = {"moments": np.s_[:, rows], "log_prob": rows, "quantiles": np.s_[:, rows]}
        wanted = {k: v for k, v in self._asdict().items() if k in by_row and v is not None}
        return self._replace(**{name: array[by_row[name]] for name, array in wanted.items()})


class Engine(Protocol):
    """A backend's kernels, for one program. It may keep a copy of the data, and nothing else."""

    def value_and_grad(self, data: Data, evaluation: Evaluation, /) -> None:
        """The joint log density of the weights and the log scales, and its gradient."""

    def advance(
        self, data: Data, chains: Chains, dynamics: Dynamics, trace: Trace, slots: slice, /
    ) -> None:
        """Fills these slots of the trace. Each transition is a move and a Gibbs sweep."""

    def gibbs(self, data: Data, chains: Chains, /) -> None:
        """One sweep over the prior scales and the noise."""

    def optimize(self, data: Data, chains: Chains, schedule: AdamSchedule, /) -> None:
        """Adam steps on the weights, with the scales held fixed."""

    def pullback(self, data: Data, pullback: Pullback, /) -> None:
        """The backward pass from a given gradient in the outputs."""

    def forward(self, data: Data, draws: Draws, readout: Readout, out: np.ndarray, /) -> None:
        """Every draw over every row, into float32 ``out[draw, row, column]``."""

    def summarize(self, data: Data, draws: Draws, summary: Summary, /) -> None:
        """``forward``, reduced over the draws in memory that does not grow with the rows."""


def evaluate(engine: Engine, data: Data, weights: np.ndarray, scales: np.ndarray) -> Evaluation:
    """At some weights, [point, size] or [size], under one set of scales."""
    weights = np.array(weights, dtype=np.float32, ndmin=2, order="C")
    evaluation = Evaluation.at(weights, np.tile(scales, (len(weights), 1)))
    engine.value_and_grad(data, evaluation)
    return evaluation
