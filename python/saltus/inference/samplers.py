"""The samplers. Each alternates a move of the weights with a Gibbs sweep over the scales.

A setting left at ``None`` is adapted in warm-up. A given ``step_size`` is where adaptation starts;
with ``warmup=0`` it is used as it is, with no preconditioner and no joint moves of the scales.
Each chain adapts alone, unless ``pooled=True`` makes all share one tuning, which suits thousands of
short chains.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from saltus.backends.contract import Dynamics
from saltus.model import arguments

MAX_STEPS = 10**6
# Trajectories vary by this much so that they cannot resonate with a period of the posterior.
_STEP_JITTER, _LENGTH_JITTER = 0.3, 0.5


@dataclass(frozen=True, kw_only=True)
class Sampler:
    step_size: float | None = None
    pooled: bool = False
    exact: ClassVar[bool] = True
    # Whether the velocity may carry over from one transition to the next.
    persistent: ClassVar[bool] = False
    # The most steps that an adapted transition takes on average.
    max_steps: ClassVar[int] = 256

    def __post_init__(self) -> None:
        arguments.flag("pooled", self.pooled)
        if self.step_size is not None:
            arguments.positive("step_size", self.step_size)
        if (steps := getattr(self, "steps", None)) is not None:
            arguments.whole("steps", steps, 1, MAX_STEPS)
        if self.exact:
            arguments.fraction("target_accept", getattr(self, "target_accept", None))

    def dynamics(self) -> Dynamics:
        """On all rows."""
        raise NotImplementedError

    def time_of(self, step_size: float) -> float:
        """The integrator's step, from the one that users give."""
        return step_size

    def step_size_of(self, time: np.ndarray) -> np.ndarray:
        """The inverse of ``time_of``."""
        return time


@dataclass(frozen=True, kw_only=True)
class _Adjusted(Sampler):
    steps: int | None = None
    target_accept: float = 0.8
    isokinetic: ClassVar[bool]

    def dynamics(self) -> Dynamics:
        return Dynamics(
            isokinetic=self.isokinetic,
            step_jitter=_STEP_JITTER,
            length_jitter=_LENGTH_JITTER if self.steps is None else 0.0,
            target=float(self.target_accept),
        )


@dataclass(frozen=True, kw_only=True)
class HMC(_Adjusted):
    """Hamiltonian Monte Carlo.

    Args:
        steps: Leapfrog steps in a trajectory.
        step_size: Their length.
        target_accept: The acceptance rate that warm-up aims for.
    """

    isokinetic = False


@dataclass(frozen=True, kw_only=True)
class MAMS(_Adjusted):
    """The Metropolis-adjusted microcanonical sampler: HMC at constant speed. It is the default.

    Where a trajectory is too short to cross the posterior, the next goes on in the same direction.
    A rejection turns it round, which is why it aims for few. Its arguments are those of ``HMC``.
    """

    target_accept: float = 0.9
    isokinetic = True
    persistent = True
    max_steps = 64


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """The No-U-Turn sampler, which ends each trajectory when it starts to turn back.

    Args:
        step_size: The length of a leapfrog step.
        target_accept: The mean acceptance rate that warm-up aims for.
        max_tree_depth: A trajectory has fewer than ``2**max_tree_depth`` steps.
    """

    target_accept: float = 0.8
    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole("max_tree_depth", self.max_tree_depth, 1, 14)

    def dynamics(self) -> Dynamics:
        return Dynamics(max_tree_depth=int(self.max_tree_depth), target=float(self.target_accept))


@dataclass(frozen=True, kw_only=True)
class MCLMC(Sampler):
    """Microcanonical Langevin Monte Carlo. It has no accept step, and so a small bias.

    Args:
        steps: Integrator steps from one draw, and one Gibbs sweep, to the next.
        step_size: Their length.
        energy_variance: The variance of a step's energy error, per weight, that warm-up aims for.
            A smaller one means smaller steps and less bias.
    """

    steps: int | None = None
    energy_variance: float = 5e-4
    exact = False
    persistent = True
    max_steps = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.positive("energy_variance", self.energy_variance)

    def dynamics(self) -> Dynamics:
        return Dynamics(isokinetic=True, adjusted=False, target=float(self.energy_variance))


@dataclass(frozen=True)
class Langevin(Sampler):
    """Langevin dynamics on minibatches. With no accept step, they have a bias.

    Args:
        batch_size: Rows in a step.
        steps: Steps from one draw, and one Gibbs sweep, to the next. By default they make an epoch,
            and more on small data. Each transition ends with a forward pass over all rows.
        tolerance: Bounds the heat that the minibatches' noise adds: 0.1 keeps the mean excess
            temperature under 3%. Warm-up chooses the step size by it, so a larger one explores
            faster, with more bias.
        cyclical: Whether each transition starts with long steps, and shortens them before its
            draw. By default it then takes ten epochs.
        temperature: The likelihood is raised to the power ``1 / temperature``.
    """

    batch_size: int | None = None
    steps: int | None = field(default=None, kw_only=True)
    tolerance: float = field(default=0.1, kw_only=True)
    cyclical: bool = field(default=False, kw_only=True)
    temperature: float = field(default=1.0, kw_only=True)
    exact = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size is not None:
            arguments.whole("batch_size", self.batch_size, 1)
        arguments.positive("tolerance", self.tolerance, 1e-6, 100)
        arguments.flag("cyclical", self.cyclical)
        arguments.positive("temperature", self.temperature, 1e-6, 1e6)


@dataclass(frozen=True)
class SGHMC(Langevin):
    """Stochastic-gradient Hamiltonian Monte Carlo. Its ``step_size`` is a leapfrog step's."""

    persistent = True


@dataclass(frozen=True)
class SGLD(Langevin):
    """Stochastic-gradient Langevin dynamics.

    A step adds ``step_size`` times the gradient, and noise that builds up at twice that variance.
    """

    def time_of(self, step_size: float) -> float:
        return math.sqrt(2 * step_size)

    def step_size_of(self, time: np.ndarray) -> np.ndarray:
        return time**2 / 2


SAMPLERS = (MAMS, HMC, NUTS, MCLMC, SGHMC, SGLD)
