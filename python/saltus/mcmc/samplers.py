"""The samplers that read all rows at every step."""

from dataclasses import dataclass
from typing import ClassVar

from saltus import arguments
from saltus.backends.contract import Dynamics, Move
from saltus.fitting.start import guess
from saltus.lowering.binding import BoundModel
from saltus.mcmc.state import Sampler, State, Warmup
from saltus.mcmc.warmup import FullBatchWarmup

# Trajectories vary by this much so that they cannot resonate with a period of the posterior.
_STEP_JITTER, _LENGTH_JITTER = 0.3, 0.5


class FullBatchSampler(Sampler):
    def dynamics(self) -> Dynamics:
        raise NotImplementedError

    def warmup(self, bound: BoundModel, state: State) -> Warmup:
        return FullBatchWarmup(bound.program, state, guess(bound), self.dynamics())


@dataclass(frozen=True, kw_only=True)
class _Adjusted(FullBatchSampler):
    steps: int | None = None
    target_accept: float = 0.8
    isokinetic: ClassVar[bool]

    def dynamics(self) -> Dynamics:
        return Dynamics(
            isokinetic=self.isokinetic,
            step_jitter=_STEP_JITTER,
            length_jitter=_LENGTH_JITTER if self.steps is None else 0.0,
            target_accept=float(self.target_accept),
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
    unused_statistics = (*Sampler.unused_statistics, "energy")


@dataclass(frozen=True, kw_only=True)
class NUTS(FullBatchSampler):
    """The No-U-Turn sampler, which ends each trajectory when it starts to turn back.

    Args:
        step_size: The length of a leapfrog step.
        target_accept: The mean acceptance rate that warm-up aims for.
        max_tree_depth: A trajectory has fewer than ``2**max_tree_depth`` steps.
    """

    target_accept: float = 0.8
    max_tree_depth: int = 10
    unused_statistics = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole("max_tree_depth", self.max_tree_depth, 1, 14)

    def dynamics(self) -> Dynamics:
        depth, accept = int(self.max_tree_depth), float(self.target_accept)
        return Dynamics(Move.NUTS, max_tree_depth=depth, target_accept=accept)


@dataclass(frozen=True, kw_only=True)
class MCLMC(FullBatchSampler):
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
    unused_statistics = (*Sampler.unused_statistics, "energy")

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.positive("energy_variance", self.energy_variance)

    def dynamics(self) -> Dynamics:
        variance = float(self.energy_variance)
        return Dynamics(Move.UNADJUSTED, isokinetic=True, energy_variance=variance)
