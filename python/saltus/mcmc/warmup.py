"""Warm-up on all rows: finds the posterior and tunes the sampler. None of its draws is kept.

Every sampler gets the same three phases, since only the last has to be exact.

1. Adam moves from the random start towards a mode, with the scales held fixed.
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

from saltus.backends.contract import NO_STEP_LIMIT, Batching, Dynamics, Engine, Move, Trace
from saltus.data.rows import Data
from saltus.fitting.adam import Adam
from saltus.fitting.progress import Status
from saltus.fitting.start import Guesses
from saltus.lowering.program import Program
from saltus.mcmc import adaptation
from saltus.mcmc.state import FIRST_PHASE, Phase, State

# Shares of the warm-up's steps. Exploring takes the rest.
_ADAM_SHARE, _TUNING = 0.06, 0.2
_MAX_ADAM_STEPS, _ADAM_ROUNDS = 500, 4
_ADAM_RATE = 0.6  # at its peak, in each weight's typical size

# Energy variance per weight, in the first and the last windows. The first is near the limit of
# stability and travels fastest, but is pushed towards flat regions. A step size that was tuned
# there would be too large for the posterior itself, so the last is close to unbiased.
_FIRST_ENERGY_VARIANCE, _LAST_ENERGY_VARIANCE = 0.05, 2e-4
_FALLING_BETWEEN = 0.3, 0.7  # shares of the exploration
_EXPLORATION_GAIN = 0.5
# See `adaptation.unadjusted_step_limit`. A half-Cauchy scale would run away at 0.5.
_EXPLORATION_INFLATION, _SAMPLING_INFLATION = 0.1, 0.03
_STEPS_BETWEEN_SWEEPS = 24
_MIN_WINDOW_SWEEPS = 6
_FIRST_STEP_SIZE = 0.05
# From exploration's step size to about that of an accurate sampler.
_STEP_SHORTENING = 0.8
_MIN_TUNING_TRANSITIONS = 24


def adam_phases(adam: Adam, state: State, rounds: int, transitions: float) -> Iterator[Phase]:
    def run(steps: range) -> None:
        adam.run(state.chains, state.adam, steps, progress=0)

    for number, steps in enumerate(adam.rounds(rounds), 1):
        share = transitions * len(steps) / adam.steps
        yield Phase(f"adam {number}", partial(run, steps), transitions=share)


class FullBatchWarmup:
    def __init__(
        self, program: Program, state: State, guesses: Guesses, dynamics: Dynamics
    ) -> None:
        self.program, self.state, self.guesses = program, state, guesses
        self.sampler, self.transitions = state.sampler, state.length.warmup
        self.fixed_steps: int | None = getattr(self.sampler, "steps", None)
        self.span = self.fixed_steps or self.sampler.max_steps
        self.as_given = self.transitions == 0 and self.sampler.step_size is not None
        self.dynamics = dynamics._replace(rescale_rate=0.0) if self.as_given else dynamics

    def phases(self, engine: Engine, data: Data, status: Status) -> Iterator[Phase]:
        yield Phase(FIRST_PHASE, self._begin)
        if by_adam := _ADAM_SHARE * self.transitions * self.state.cold:
            steps = min(math.ceil(by_adam * self.span), _MAX_ADAM_STEPS)
            sizes = self.guesses.typical_sizes
            adam = Adam(engine, data, status, sizes, Batching(), steps, _ADAM_RATE)
            yield from adam_phases(adam, self.state, _ADAM_ROUNDS, by_adam)
        if not self.as_given:
            if self.sampler.step_size or self.transitions == 0:
                yield Phase("find step size", self._open_search, Dynamics(target_accept=0.5))
            if self.transitions:
                yield from self._explore((1 - _TUNING) * self.transitions - by_adam)
            yield Phase("shorten step", self._shorten_step)
        if self.transitions:
            yield from self._tune(_TUNING * self.transitions)
        yield Phase("set path", self._set_path)

    def _begin(self) -> None:
        self.state.chains.step_size[:] = self.sampler.step_size or _FIRST_STEP_SIZE
        if not self.as_given:
            adaptation.guess_metric(self.state.chains, self.guesses)

    def _shorten_step(self) -> None:
        self.state.chains.step_size *= _STEP_SHORTENING

    def _steps(self) -> np.ndarray:
        """In a transition: enough to cross the posterior, if that is affordable."""
        if self.fixed_steps:
            return np.full(len(self.state.crossing_time), float(self.fixed_steps))
        return np.clip(self.state.crossing_time / self.state.chains.step_size, 1, self.span)

    def _decoherence_length(self) -> np.ndarray:
        # The cap only keeps a little friction on while the length is unknown.
        return np.minimum(2 * self.state.crossing_time, 1e4 * self.state.chains.step_size)

    def _limit_step_size(self, tolerance: float) -> None:
        chains = self.state.chains
        limit = adaptation.unadjusted_step_limit(self.program, chains, tolerance)
        chains.step_limit[:] = np.median(limit) if self.sampler.pooled else limit
        np.minimum(chains.step_size, chains.step_limit, out=chains.step_size)

    def _set_path(self) -> None:
        chains = self.state.chains
        chains.steps[:] = self._steps()
        # A transition that crosses the posterior by itself gains nothing from the last velocity.
        crosses = 2 * chains.steps * chains.step_size > self.state.crossing_time
        persists = self.sampler.persistent & ~(crosses & (self.dynamics.move != Move.UNADJUSTED))
        chains.decoherence_length[:] = np.where(persists, self._decoherence_length(), 0)

    def _open_search(self) -> Trace:
        """Brings any step size within a small factor of one that a single step can take."""
        self.state.chains.steps[:] = 1
        gains = np.r_[np.full(30, 3.0), np.geomspace(2, 0.3, 10)]
        return Trace.tuning(self.state.chains, gains[None])

    def _explore(self, transitions: float) -> Iterator[Phase]:
        state, program = self.state, self.program
        sweeps_a_transition = math.ceil(self.span / _STEPS_BETWEEN_SWEEPS)
        sweeps = math.ceil(transitions * sweeps_a_transition)

        def open_window(draws: int, thin: int) -> Trace:
            self._limit_step_size(_EXPLORATION_INFLATION)
            state.chains.steps[:] = self._steps() / sweeps_a_transition
            state.chains.decoherence_length[:] = self._decoherence_length()
            gains = np.full((draws, thin), _EXPLORATION_GAIN)
            return adaptation.window_trace(program, state.chains, gains)

        def adapt(trace: Trace) -> None:
            pooled = self.sampler.pooled
            time = adaptation.update(program, state.chains, trace, self.guesses, pooled)
            state.crossing_time = np.where(time > 0, time, state.crossing_time)

        for number, window in enumerate(adaptation.windows(sweeps, _MIN_WINDOW_SWEEPS), 1):
            fallen = np.interp((window.start + window.stop) / 2 / sweeps, _FALLING_BETWEEN, [0, 1])
            fall = (_LAST_ENERGY_VARIANCE / _FIRST_ENERGY_VARIANCE) ** fallen
            variance = float(_FIRST_ENERGY_VARIANCE * fall)
            dynamics = Dynamics(Move.UNADJUSTED, isokinetic=True, energy_variance=variance)
            thin = adaptation.window_thinning(program, len(window))
            begin = partial(open_window, round(len(window) / thin), thin)
            share = transitions * len(window) / sweeps
            yield Phase(f"explore {number}", begin, dynamics, adapt, share)

    def _tune(self, transitions: float) -> Iterator[Phase]:
        """Robbins-Monro control of the log step size, averaged over the later half."""
        state, dynamics = self.state, self.dynamics
        # The acceptance rate hardly depends on the length, so a short warm-up tunes on short
        # trajectories. NUTS chooses its own.
        count = math.ceil(transitions)
        if dynamics.move != Move.NUTS:
            count = max(count, min(_MIN_TUNING_TRANSITIONS, math.ceil(transitions * self.span / 4)))

        def set_limit() -> None:
            state.chains.step_limit[:] = NO_STEP_LIMIT
            if dynamics.move == Move.UNADJUSTED:
                self._limit_step_size(_SAMPLING_INFLATION)

        def open_window(gains: np.ndarray) -> Trace:
            self._set_path()
            most = max(self.span * transitions / count, 1)
            state.chains.steps[:] = np.minimum(state.chains.steps, most)
            return Trace.tuning(state.chains, gains)

        def settle(trace: Trace) -> None:
            adaptation.settle(state.chains, trace, self.sampler.pooled)

        yield Phase("limit step", set_limit)
        *early, late = np.array_split(adaptation.settling_gains(count), min(count, 2))
        for name, part in [*(("tune", part) for part in early), ("settle", late)]:
            phase = Phase(name, partial(open_window, adaptation.in_draws(part)), dynamics)
            phase = phase._replace(transitions=transitions * len(part) / count)
            yield phase._replace(end=settle) if part is late else phase
