"""Warm-up on all rows: finds the posterior and tunes the sampler. None of its draws is kept.

Every sampler gets the same three phases, since only the last has to be exact.

1. Adam climbs from the random start, with the scales held fixed.
2. Unadjusted isokinetic steps and Gibbs sweeps explore. They are never rejected, so they cross the
   posterior much faster than exact moves. The metric and the length are estimated between windows.
3. The sampler itself runs, while its step size settles.

The constants were chosen on splits 10 to 17 of yacht, energy and concrete, which no benchmark
scores, and on small generated problems. Quality is flat around them.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from saltus.backends.contract import NO_STEP_LIMIT, Batching, Dynamics, Trace
from saltus.inference import adaptation
from saltus.inference.climb import Climb
from saltus.inference.runner import Runner, Stage
from saltus.inference.samplers import Sampler
from saltus.inference.start import Guesses

# Shares of the warm-up's steps. Exploring takes the rest.
_CLIMBING, _TUNING = 0.06, 0.2
_MAX_CLIMBING_STEPS, _CLIMBING_ROUNDS = 500, 4
_CLIMBING_RATE = 0.6  # at its peak, in each weight's units

# Energy variance per weight, in the first and the last windows. The first is near the limit of
# stability and travels fastest, but is pushed towards flat regions. A step size that was tuned
# there would be too large for the posterior itself, so the last is close to unbiased.
_BOLD, _CAREFUL = 0.05, 2e-4
_BOLD_SHARE, _CAREFUL_SHARE = 0.3, 0.7
_EXPLORATION_GAIN = 0.5
# See `adaptation.unadjusted_step_limit`. A half-Cauchy scale would run away at 0.5.
_EXPLORATION_INFLATION, _SAMPLING_INFLATION = 0.1, 0.03
_STEPS_BETWEEN_SWEEPS = 24
_MIN_WINDOW_SWEEPS = 6
_FIRST_STEP_SIZE = 0.05
# From exploration's step size to about that of an accurate sampler.
_CAUTION = 0.8
_MIN_TUNING_TRANSITIONS = 24


class Warmup:
    """Its ``stages`` ready the chains for its ``dynamics``."""

    def __init__(
        self, runner: Runner, sampler: Sampler, guesses: Guesses, transitions: int
    ) -> None:
        self.runner, self.sampler, self.guesses = runner, sampler, guesses
        self.transitions = transitions
        self.state, self.chains = runner.state, runner.state.chains
        self.fixed_steps: int | None = getattr(sampler, "steps", None)
        self.span = self.fixed_steps or sampler.max_steps
        self.as_given = transitions == 0 and sampler.step_size is not None
        self.dynamics = sampler.dynamics()
        if self.as_given:
            self.dynamics = self.dynamics._replace(rescale_rate=0.0)

    def stages(self, cold: bool) -> Iterator[Stage]:
        """``cold`` means a random start."""
        yield self._begin
        climbing = _CLIMBING * self.transitions * cold
        if climbing:
            steps = min(math.ceil(climbing * self.span), _MAX_CLIMBING_STEPS)
            climb = Climb(self.runner, self.guesses.units, Batching(), steps, _CLIMBING_RATE)
            yield from climb.stages(_CLIMBING_ROUNDS, climbing)
        if not self.as_given:
            if self.sampler.step_size or self.transitions == 0:
                yield from self._search_step_size()
            if self.transitions:
                yield from self._explore((1 - _TUNING) * self.transitions - climbing)
            yield self._shorten_step
        if self.transitions:
            yield from self._tune(_TUNING * self.transitions)
        yield self._set_path

    def _begin(self) -> None:
        self.chains.step_size[:] = self.sampler.step_size or _FIRST_STEP_SIZE
        if not self.as_given:
            adaptation.guess_metric(self.chains, self.guesses)

    def _shorten_step(self) -> None:
        self.chains.step_size *= _CAUTION

    def _steps(self) -> np.ndarray:
        """In a transition: enough to cross the posterior, if that is affordable."""
        if self.fixed_steps:
            return np.full(len(self.state.length), float(self.fixed_steps))
        return np.clip(self.state.length / self.chains.step_size, 1, self.span)

    def _coherence(self) -> np.ndarray:
        # The cap only keeps a little friction on while the length is unknown.
        return np.minimum(2 * self.state.length, 1e4 * self.chains.step_size)

    def _limit_step_size(self, tolerance: float) -> None:
        chains = self.chains
        limit = adaptation.unadjusted_step_limit(self.runner.problem.table, chains, tolerance)
        chains.step_limit[:] = np.median(limit) if self.sampler.pooled else limit
        np.minimum(chains.step_size, chains.step_limit, out=chains.step_size)

    def _set_path(self) -> None:
        chains = self.chains
        chains.steps[:] = self._steps()
        # A transition that crosses the posterior by itself gains nothing from the last velocity.
        crosses = 2 * chains.steps * chains.step_size > self.state.length
        persists = self.sampler.persistent & ~(crosses & self.dynamics.adjusted)
        chains.coherence[:] = np.where(persists, self._coherence(), 0)

    def _search_step_size(self) -> Iterator[Stage]:
        """Brings any step size within a small factor of one that a single step can take."""
        gains = np.r_[np.full(30, 3.0), np.geomspace(2, 0.3, 10)]

        def open_window() -> None:
            self.chains.steps[:] = 1
            self.state.open(Trace.empty(self.chains, 1)._replace(gains=gains[None]))

        yield open_window
        yield partial(self.runner.advance, Dynamics(target=0.5), len(gains), progress=0)

    def _explore(self, transitions: float) -> Iterator[Stage]:
        chains, state, table = self.chains, self.state, self.runner.problem.table
        sweeps_a_transition = math.ceil(self.span / _STEPS_BETWEEN_SWEEPS)
        sweeps = math.ceil(transitions * sweeps_a_transition)

        def open_window(draws: int, thin: int) -> None:
            self._limit_step_size(_EXPLORATION_INFLATION)
            chains.steps[:] = self._steps() / sweeps_a_transition
            chains.coherence[:] = self._coherence()
            gains = np.full((draws, thin), _EXPLORATION_GAIN)
            state.open(adaptation.window_trace(table, chains, draws)._replace(gains=gains))

        def adapt() -> None:
            trace, pooled = state.close(), self.sampler.pooled
            length = adaptation.update(table, chains, trace, self.guesses, pooled)
            state.length = np.where(length > 0, length, state.length)

        for window in adaptation.windows(sweeps, _MIN_WINDOW_SWEEPS):
            middle = (window.start + window.stop) / 2 / sweeps
            care = np.interp(middle, [_BOLD_SHARE, _CAREFUL_SHARE], [0, 1])
            target = float(_BOLD * (_CAREFUL / _BOLD) ** care)
            dynamics = Dynamics(isokinetic=True, adjusted=False, target=target)
            thin = adaptation.window_thinning(table, len(window))
            yield partial(open_window, round(len(window) / thin), thin)
            yield partial(self.runner.advance, dynamics, thin, transitions * len(window) / sweeps)
            yield adapt

    def _tune(self, transitions: float) -> Iterator[Stage]:
        """Robbins-Monro control of the log step size, averaged over the later half."""
        chains, dynamics = self.chains, self.dynamics
        # The acceptance rate hardly depends on the length, so a short warm-up tunes on short
        # trajectories. NUTS chooses its own.
        count = math.ceil(transitions)
        if not dynamics.max_tree_depth:
            count = max(count, min(_MIN_TUNING_TRANSITIONS, math.ceil(transitions * self.span / 4)))

        def set_limit() -> None:
            chains.step_limit[:] = NO_STEP_LIMIT
            if not dynamics.adjusted:
                self._limit_step_size(_SAMPLING_INFLATION)

        def open_window(gains: np.ndarray) -> None:
            self._set_path()
            chains.steps[:] = np.minimum(chains.steps, max(self.span * transitions / count, 1))
            self.state.open(Trace.empty(chains, len(gains))._replace(gains=gains))

        yield set_limit
        for part in np.array_split(adaptation.settling_gains(count), min(count, 2)):
            gains = adaptation.in_draws(part)
            yield partial(open_window, gains)
            progress = transitions * len(part) / count
            yield partial(self.runner.advance, dynamics, gains.shape[1], progress)
        yield lambda: adaptation.settle(chains, self.state.close(), self.sampler.pooled)
