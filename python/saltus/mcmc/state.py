"""What a run of chains is made of: a sampler, the phases of its warm-up, and one state."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from saltus import arguments
from saltus.backends.contract import Chains, Dynamics, Engine, Trace
from saltus.data.rows import Data
from saltus.fitting.adam import AdamState
from saltus.fitting.progress import Status
from saltus.lowering.binding import BoundModel

MAX_STEPS = 10**6
FIRST_PHASE, SAMPLING = "start", "sampling"


class RunLength(NamedTuple):
    """As ``sl.sample`` takes them."""

    chains: int
    warmup: int
    draws: int
    thin: int = 1
    superchains: int | None = None

    @property
    def kept(self) -> int:
        return self.draws // self.thin

    def checked(self) -> "RunLength":
        chains = arguments.whole("chains", self.chains, 1)
        warmup = arguments.whole("warmup", self.warmup, 0)
        draws, superchains = arguments.whole("draws", self.draws, 1), self.superchains
        if superchains is not None:
            superchains = arguments.whole("superchains", superchains, 2, chains // 2)
            if chains % superchains:
                raise ValueError(f"superchains must divide chains={chains}, but is {superchains}.")
        thin = arguments.whole("thin", self.thin, 1, draws)
        return RunLength(chains, warmup, draws, thin, superchains)


class Phase(NamedTuple):
    """A named part of warm-up. All that it hands on to the next is in the ``State``."""

    name: str
    # It may return a window, which is then filled under `dynamics` and given to `end`.
    begin: Callable[[], Trace | None]
    dynamics: Dynamics = Dynamics()
    end: Callable[[Trace], None] = lambda window: None
    transitions: float = 0.0  # its share of the warm-up's, for the progress bar


class Warmup(Protocol):
    dynamics: Dynamics  # that the phases ready the chains for

    def phases(self, engine: Engine, data: Data, status: Status) -> Iterable[Phase]: ...


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Each alternates a move of the weights with a Gibbs sweep over the scales.

    A setting left at ``None`` is adapted in warm-up. A given ``step_size`` is where adaptation
    starts; with ``warmup=0`` it is used as it is, with no preconditioner and no joint moves of the
    scales. Each chain adapts alone, unless ``pooled=True`` makes all share one tuning, which suits
    thousands of short chains.
    """

    step_size: float | None = None
    pooled: bool = False
    exact: ClassVar[bool] = True
    # Whether the velocity may carry over from one transition to the next.
    persistent: ClassVar[bool] = False
    # The most steps that an adapted transition takes on average.
    max_steps: ClassVar[int] = 256
    # Whether it reads minibatches, and the statistics that it has none of.
    by_rows: ClassVar[bool] = False
    unused_statistics: ClassVar[tuple[str, ...]] = ("tree_depth", "reached_max_treedepth")

    def __post_init__(self) -> None:
        arguments.flag("pooled", self.pooled)
        if self.step_size is not None:
            arguments.positive("step_size", self.step_size)
        if (steps := getattr(self, "steps", None)) is not None:
            arguments.whole("steps", steps, 1, MAX_STEPS)
        if self.exact:
            arguments.fraction("target_accept", getattr(self, "target_accept", None))

    def warmup(self, bound: BoundModel, state: "State") -> Warmup:
        raise NotImplementedError

    def tempered(self, data: Data) -> Data:
        """The rows, with the weights that it samples under."""
        return data

    def info(self) -> dict[str, Any]:
        """For ``Posterior.info``."""
        return {}

    def time_of(self, step_size: Any) -> Any:
        """The integrator's step, from the one that users give."""
        return step_size

    def step_size_of(self, time: np.ndarray) -> np.ndarray:
        """The inverse of ``time_of``."""
        return time


@dataclass
class State:
    """All that a run needs to go on, apart from its data."""

    sampler: Sampler
    length: RunLength
    chains: Chains
    cold: bool  # whether they started at random
    # [chain]: the time in which a chain crosses the posterior. Unknown counts as very long.
    crossing_time: np.ndarray
    adam: AdamState
    phase: str | None = FIRST_PHASE  # the one to run next, or that is under way
    window: Trace | None = None  # its draws
    filled: int = 0  # of the window's draws
    kept: int = 0  # draws in each chain
    seconds: float = 0.0

    @classmethod
    def start(cls, sampler: Sampler, length: RunLength, chains: Chains, cold: bool) -> "State":
        count = length.chains
        return cls(sampler, length, chains, cold, np.full(count, np.inf), AdamState(np.ones(count)))

    def restart_warmup(self) -> None:
        """From where the chains stand, with nothing tuned."""
        old = self.chains
        chains = Chains.at(old.weights, old.scales, old.seed)._replace(events=old.events)
        fresh = State.start(self.sampler, self.length, chains, self.cold)
        vars(self).update(vars(fresh), seconds=self.seconds)

    def longer(self, draws: int) -> "State":
        """A copy that goes on for this many more transitions."""
        if draws < self.length.thin:
            raise ValueError(f"draws must be at least thin={self.length.thin}, but is {draws}.")
        length = self.length._replace(draws=self.kept * self.length.thin + draws)
        return replace(copy.deepcopy(self), length=length)
