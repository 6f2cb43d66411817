"""Warm-up on minibatches, for SGHMC and SGLD.

Adam climbs from the random start. The sampler itself then runs in windows, between which the metric
is estimated, while step size control holds the gradient noise's heat to a budget.

The constants were chosen on generated problems, and on validation rows taken from the training rows
of covertype and Fashion-MNIST.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from saltus.backends.contract import Dynamics, Trace
from saltus.inference import adaptation
from saltus.inference.batching import plan_batches
from saltus.inference.climb import Climb, default_rate, loosen_priors
from saltus.inference.runner import Runner, Stage
from saltus.inference.samplers import Langevin
from saltus.inference.start import Guesses

_CLIMBING, _SETTLING = 0.4, 0.3  # shares of the warm-up, and of what follows the climb
_CLIMBING_ROUNDS = 10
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


class MinibatchWarmup:
    """Its ``stages`` ready the chains for its ``dynamics``."""

    def __init__(
        self, runner: Runner, sampler: Langevin, guesses: Guesses, transitions: int
    ) -> None:
        self.runner, self.sampler, self.guesses = runner, sampler, guesses
        self.transitions = transitions
        self.state, self.chains = runner.state, runner.state.chains
        table, rows = runner.problem.table, runner.problem.data.rows
        batching = plan_batches(runner.problem, sampler.batch_size)
        self.epoch = rows / batching.rows  # in steps
        self.steps = sampler.steps or default_steps(self.epoch, batching.rows, sampler.cyclical)
        self.as_given = transitions == 0 and sampler.step_size is not None
        memory = max(_MEMORY_EPOCHS * self.epoch, _MIN_MEMORY_STEPS)
        counted = min(rows / _ROWS_A_WEIGHT / table.size, 1 / 3)
        self.dynamics = Dynamics(
            adjusted=False,
            # A joint move of the scales costs a pass over all rows.
            rescale_rate=0.0 if self.as_given else 1 / (16 * self.epoch),
            target=sampler.tolerance * counted,
            batching=batching,
            momentum=math.exp(-1 / memory) if sampler.persistent else 0.0,
            peak=_CYCLE_PEAK if sampler.cyclical else 1.0,
        )

    def stages(self, cold: bool) -> Iterator[Stage]:
        """``cold`` means a random start."""
        yield self._begin
        climbing = int(_CLIMBING * self.transitions * cold + 0.5)
        if climbing:
            batching = self.dynamics.batching
            rate = default_rate(self.runner.problem, batching)
            climb = Climb(self.runner, self.guesses.units, batching, climbing * self.steps, rate)
            yield partial(loosen_priors, self.runner.problem, self.chains)
            yield from climb.stages(_CLIMBING_ROUNDS, climbing)
            yield lambda: self.runner.engine.gibbs(self.runner.problem.data, self.chains)
        if rest := self.transitions - climbing:
            yield from self._tune(rest)
        yield lambda: self.chains.steps.fill(self.steps)

    def _tune(self, transitions: int) -> Iterator[Stage]:
        """In sweeps of about an epoch, or down to a quarter of one if there would be too few."""
        steps = transitions * self.steps
        usual = default_steps(self.epoch, self.dynamics.batching.rows, cyclical=False)
        length = min(usual, max(steps / _MIN_SWEEPS, self.epoch / 4, _MIN_STEPS), self.steps)
        sweeps = round(steps / length)
        settling = int(_SETTLING * sweeps)

        def window(gains: np.ndarray) -> Iterator[Stage]:
            def open_window() -> None:
                self.chains.steps[:] = steps / sweeps
                trace = Trace.empty(self.chains, len(gains))
                power = np.zeros_like(self.chains.weights)
                self.state.open(trace._replace(gains=gains, power=power))

            yield open_window
            level, progress = self.dynamics._replace(peak=1.0), transitions * gains.size / sweeps
            yield partial(self.runner.advance, level, gains.shape[1], progress)

        for some in adaptation.windows(sweeps - settling, 1):
            yield from window(np.ones((1, len(some))))
            yield self._adapt
        if settling:
            yield from window(adaptation.in_draws(adaptation.settling_gains(settling)))
            yield lambda: adaptation.settle(self.chains, self.state.close(), self.sampler.pooled)

    def _safe_step(self) -> float:
        """A quarter of the one at which noise of `epoch` times the curvature uses up the budget."""
        cooling = (1 - self.dynamics.momentum) / (1 + self.dynamics.momentum)
        return math.sqrt(4 * self.dynamics.target * cooling / self.epoch) / 4

    def _begin(self) -> None:
        chains, dynamics = self.chains, self.dynamics
        chains.step_limit[:] = _MAX_STEP_SIZE / dynamics.peak
        given = self.sampler.step_size
        chains.step_size[:] = self._safe_step() if given is None else self.sampler.time_of(given)
        if not self.as_given:
            adaptation.guess_metric(chains, self.guesses)

    def _adapt(self) -> None:
        trace, table = self.state.close(), self.runner.problem.table
        assert trace.power is not None
        # With its noise, a minibatch's squared gradient is `epoch` times the curvature.
        trace.power[...] /= self.epoch
        trace.power[trace.statistic("diverging").any(axis=1)] = np.nan
        adaptation.update(table, self.chains, trace, self.guesses, self.sampler.pooled)
        self.chains.step_size[:] = self.chains.step_size.clip(
            self._safe_step(), self.chains.step_limit
        )
