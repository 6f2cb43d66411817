"""SGHMC and SGLD, and their warm-up.

Adam moves from the random start towards a mode. The sampler itself then runs in windows, between
which the metric is estimated, while step size control holds the gradient noise's heat to a budget.

The constants were chosen on generated problems, and on validation rows taken from the training rows
of covertype and Fashion-MNIST.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from saltus import arguments
from saltus.backends.contract import Dynamics, Engine, Move, Trace
from saltus.data.rows import Data
from saltus.fitting.adam import Adam, default_rate, loosen_priors
from saltus.fitting.batching import plan_batches
from saltus.fitting.progress import Status
from saltus.fitting.start import guess
from saltus.lowering.binding import BoundModel
from saltus.mcmc import adaptation
from saltus.mcmc.state import FIRST_PHASE, Phase, Sampler, State, Warmup
from saltus.mcmc.warmup import adam_phases

_ADAM_SHARE, _SETTLING = 0.4, 0.3  # shares of the warm-up, and of what follows Adam
_ADAM_ROUNDS = 10
# The heat gathers in the directions that the data determine. A network has far fewer of those than
# weights, so the budget counts a third of the weights, and at most one for this many rows.
_ROWS_A_WEIGHT = 10
# Within an epoch the minibatches' errors cancel, so a lasting velocity takes in less heat.
_MEMORY_EPOCHS, _MIN_MEMORY_STEPS = 2, 32
# In units where each weight's own curvature is 1, and steps are unstable from 2 on.
_MAX_STEP_SIZE = 1.0
_CYCLE_EPOCHS, _CYCLE_PEAK = 10, 2.0
_MIN_STEPS = 64
_MIN_SWEEPS = 24  # for the step size to find its level in


def default_steps(epoch: float, batch: int, cyclical: bool) -> int:
    """An epoch. Small data can afford more, up to the 64 gradients of an exact transition."""
    affordable = min(2**15 / batch, 64 * epoch, 2048)
    return math.ceil(max(epoch * (_CYCLE_EPOCHS if cyclical else 1), affordable, _MIN_STEPS))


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
    exact, by_rows = False, True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size is not None:
            arguments.whole("batch_size", self.batch_size, 1)
        arguments.positive("tolerance", self.tolerance, 1e-6, 100)
        arguments.flag("cyclical", self.cyclical)
        arguments.positive("temperature", self.temperature, 1e-6, 1e6)

    def warmup(self, bound: BoundModel, state: State) -> Warmup:
        return _MinibatchWarmup(self, bound, state)

    def tempered(self, data: Data) -> Data:
        return data.weighted(1 / self.temperature)

    def info(self) -> dict[str, Any]:
        return {"temperature": float(self.temperature)}


@dataclass(frozen=True)
class SGHMC(Langevin):
    """Stochastic-gradient Hamiltonian Monte Carlo. Its ``step_size`` is a leapfrog step's."""

    persistent = True


@dataclass(frozen=True)
class SGLD(Langevin):
    """Stochastic-gradient Langevin dynamics.

    A step adds ``step_size`` times the gradient, and noise that builds up at twice that variance.
    """

    def time_of(self, step_size: Any) -> Any:
        return np.sqrt(2 * step_size)

    def step_size_of(self, time: np.ndarray) -> np.ndarray:
        return time**2 / 2


class _MinibatchWarmup:
    def __init__(self, sampler: Langevin, bound: BoundModel, state: State) -> None:
        self.sampler, self.bound, self.state, self.guesses = sampler, bound, state, guess(bound)
        self.transitions, rows = state.length.warmup, bound.data.rows
        batching = plan_batches(bound, sampler.batch_size)
        self.epoch = rows / batching.rows  # in steps
        self.steps = sampler.steps or default_steps(self.epoch, batching.rows, sampler.cyclical)
        self.as_given = self.transitions == 0 and sampler.step_size is not None
        memory = max(_MEMORY_EPOCHS * self.epoch, _MIN_MEMORY_STEPS)
        counted = min(rows / _ROWS_A_WEIGHT / bound.program.size, 1 / 3)
        self.dynamics = Dynamics(
            Move.LANGEVIN,
            # A joint move of the scales costs a pass over all rows.
            rescale_rate=0.0 if self.as_given else 1 / (16 * self.epoch),
            excess_temperature=sampler.tolerance * counted,
            batching=batching,
            momentum=math.exp(-1 / memory) if sampler.persistent else 0.0,
            peak=_CYCLE_PEAK if sampler.cyclical else 1.0,
        )

    def phases(self, engine: Engine, data: Data, status: Status) -> Iterator[Phase]:
        bound, state, batching = self.bound, self.state, self.dynamics.batching
        yield Phase(FIRST_PHASE, self._begin)
        if by_adam := int(_ADAM_SHARE * self.transitions * state.cold + 0.5):
            schedule = batching, by_adam * self.steps, default_rate(bound, batching)
            adam = Adam(engine, data, status, self.guesses.typical_sizes, *schedule)
            yield Phase("loosen priors", lambda: loosen_priors(bound, state.chains))
            yield from adam_phases(adam, state, _ADAM_ROUNDS, by_adam)
            yield Phase("gibbs", lambda: engine.gibbs(data, state.chains))
        if rest := self.transitions - by_adam:
            yield from self._tune(rest)
        yield Phase("set path", lambda: state.chains.steps.fill(self.steps))

    def _tune(self, transitions: int) -> Iterator[Phase]:
        """In sweeps of about an epoch, or down to a quarter of one if there would be too few."""
        steps = transitions * self.steps
        usual = default_steps(self.epoch, self.dynamics.batching.rows, cyclical=False)
        length = min(usual, max(steps / _MIN_SWEEPS, self.epoch / 4, _MIN_STEPS), self.steps)
        sweeps = round(steps / length)
        settling = int(_SETTLING * sweeps)

        def open_window(gains: np.ndarray) -> Trace:
            chains = self.state.chains
            chains.steps[:], squares = steps / sweeps, np.zeros_like(chains.weights)
            return Trace.tuning(chains, gains)._replace(squared_gradients=squares)

        def phase(name: str, gains: np.ndarray, end: Any) -> Phase:
            level, share = self.dynamics._replace(peak=1.0), transitions * gains.size / sweeps
            return Phase(name, partial(open_window, gains), level, end, share)

        for number, some in enumerate(adaptation.windows(sweeps - settling, 1), 1):
            yield phase(f"adapt {number}", np.ones((1, len(some))), self._adapt)
        if settling:
            gains = adaptation.in_draws(adaptation.settling_gains(settling))
            yield phase("settle", gains, self._settle)

    def _settle(self, trace: Trace) -> None:
        adaptation.settle(self.state.chains, trace, self.sampler.pooled)

    def _safe_step(self) -> float:
        """A quarter of the one at which noise of `epoch` times the curvature uses up the budget."""
        cooling = (1 - self.dynamics.momentum) / (1 + self.dynamics.momentum)
        return math.sqrt(4 * self.dynamics.excess_temperature * cooling / self.epoch) / 4

    def _begin(self) -> None:
        chains, dynamics = self.state.chains, self.dynamics
        chains.step_limit[:] = _MAX_STEP_SIZE / dynamics.peak
        given = self.sampler.step_size
        chains.step_size[:] = self._safe_step() if given is None else self.sampler.time_of(given)
        if not self.as_given:
            adaptation.guess_metric(chains, self.guesses)

    def _adapt(self, trace: Trace) -> None:
        chains, program = self.state.chains, self.bound.program
        assert trace.squared_gradients is not None
        # With its noise, a minibatch's squared gradient is `epoch` times the curvature.
        trace.squared_gradients[...] /= self.epoch
        trace.squared_gradients[trace.statistic("diverging").any(axis=1)] = np.nan
        adaptation.update(program, chains, trace, self.guesses, self.sampler.pooled)
        chains.step_size[:] = chains.step_size.clip(self._safe_step(), chains.step_limit)
