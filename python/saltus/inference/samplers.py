"""The samplers. Each alternates a move of the weights with a Gibbs sweep over the scales.

A setting left at ``None`` is adapted in warm-up. A given ``step_size`` is where adaptation starts;
with ``warmup=0`` it is used as it is, with no preconditioner and no joint moves of the scales.
Each chain adapts alone, unless ``pooled=True`` makes all share one tuning, which suits thousands of
short chains.
"""

from dataclasses import dataclass
from typing import ClassVar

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
        raise NotImplementedError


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
