"""Warm-up: finds the posterior and tunes the sampler. None of its draws is kept.

Every sampler gets the same three stages, since only the last has to be exact.

1. Adam climbs from the random start, with the scales held fixed.
2. Unadjusted isokinetic steps and Gibbs sweeps explore. They are never rejected, so they cross the
   posterior much faster than exact moves. The metric and the length are estimated between windows.
3. The sampler itself runs, while its step size settles.

The constants were chosen on splits 10 to 17 of yacht, energy and concrete, which no benchmark
scores, and on small generated problems. Quality is flat around them.
"""

import itertools
import math

import numpy as np

from saltus.backends.contract import NO_STEP_LIMIT, Dynamics, Trace
from saltus.inference import adaptation
from saltus.inference.runner import Runner
from saltus.inference.samplers import Sampler
from saltus.inference.start import Guesses

# Shares of the warm-up's steps. Exploring takes the rest.
_CLIMBING, _TUNING = 0.06, 0.2
_MAX_CLIMBING_STEPS = 500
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
_MAX_WINDOWS, _MIN_WINDOW_SWEEPS = 8, 6
_FIRST_STEP_SIZE = 0.05
# From exploration's step size to about that of an accurate sampler.
_CAUTION = 0.8
_MIN_TUNING_TRANSITIONS = 24


def _climb(runner: Runner, guesses: Guesses, steps: int, progress: float) -> None:
    t = np.arange(min(steps, _MAX_CLIMBING_STEPS))
    rates = _CLIMBING_RATE * np.minimum((t + 1) / 10, 1) * (1 + np.cos(np.pi * t / len(t))) / 2
    runner.optimize(guesses.units, rates, progress)


def _search_step_size(runner: Runner) -> None:
    """Brings any step size within a small factor of one that a single step can take."""
    gains = np.r_[np.full(30, 3.0), np.geomspace(2, 0.3, 10)]
    runner.chains.steps[:] = 1
    trace = Trace.empty(runner.chains, 1)._replace(gains=gains[None])
    runner.advance(Dynamics(target=0.5), trace, len(gains), progress=0)


class _Warmup:
    def __init__(self, runner: Runner, sampler: Sampler, guesses: Guesses) -> None:
        self.runner, self.sampler, self.guesses = runner, sampler, guesses
        self.chains = runner.chains
        self.fixed_steps: int | None = getattr(sampler, "steps", None)
        self.span = self.fixed_steps or sampler.max_steps
        # The time in which a chain crosses the posterior. Unknown counts as very long.
        self.length = np.full(len(self.chains.weights), np.inf)

    def steps(self) -> np.ndarray:
        """In a transition: enough to cross the posterior, if that is affordable."""
        if self.fixed_steps:
            return np.full(len(self.length), float(self.fixed_steps))
        return np.clip(self.length / self.chains.step_size, 1, self.span)

    def coherence(self) -> np.ndarray:
        # The cap only keeps a little friction on while the length is unknown.
        return np.minimum(2 * self.length, 1e4 * self.chains.step_size)

    def limit_step_size(self, tolerance: float) -> None:
        chains = self.chains
        limit = adaptation.unadjusted_step_limit(self.runner.problem.table, chains, tolerance)
        chains.step_limit[:] = np.median(limit) if self.sampler.pooled else limit
        np.minimum(chains.step_size, chains.step_limit, out=chains.step_size)

    def explore(self, transitions: float) -> None:
        chains, runner, pooled = self.chains, self.runner, self.sampler.pooled
        sweeps_a_transition = math.ceil(self.span / _STEPS_BETWEEN_SWEEPS)
        sweeps = math.ceil(transitions * sweeps_a_transition)
        windows = min(max(sweeps // _MIN_WINDOW_SWEEPS, 1), _MAX_WINDOWS)
        # Later windows are longer, since their estimates count for more.
        edges = np.unique(np.round(sweeps * np.linspace(0, 1, windows + 1) ** 1.5).astype(int))
        for first, end in itertools.pairwise(edges.tolist()):
            window = end - first
            care = np.interp((first + end) / 2 / sweeps, [_BOLD_SHARE, _CAREFUL_SHARE], [0, 1])
            target = float(_BOLD * (_CAREFUL / _BOLD) ** care)
            dynamics = Dynamics(isokinetic=True, adjusted=False, target=target)
            self.limit_step_size(_EXPLORATION_INFLATION)
            chains.steps[:] = self.steps() / sweeps_a_transition
            chains.coherence[:] = self.coherence()
            trace, thin = adaptation.window_trace(runner.problem.table, chains, window)
            trace = trace._replace(gains=np.full((trace.weights.shape[1], thin), _EXPLORATION_GAIN))
            runner.advance(dynamics, trace, thin, progress=transitions * window / sweeps)
            length = adaptation.update(runner.problem.table, chains, trace, self.guesses, pooled)
            self.length = np.where(length > 0, length, self.length)

    def set_path(self) -> None:
        chains, dynamics = self.chains, self.sampler.dynamics()
        chains.steps[:] = self.steps()
        # A transition that crosses the posterior by itself gains nothing from the last velocity.
        crosses = 2 * chains.steps * chains.step_size > self.length
        persists = self.sampler.persistent & ~(crosses & dynamics.adjusted)
        chains.coherence[:] = np.where(persists, self.coherence(), 0)

    def tune(self, transitions: float) -> None:
        """Robbins-Monro control of the log step size, averaged over the later half."""
        chains, dynamics = self.chains, self.sampler.dynamics()
        # The acceptance rate hardly depends on the length, so a short warm-up tunes on short
        # trajectories. NUTS chooses its own.
        count = math.ceil(transitions)
        if not dynamics.max_tree_depth:
            count = max(count, min(_MIN_TUNING_TRANSITIONS, math.ceil(transitions * self.span / 4)))
        chains.step_limit[:] = NO_STEP_LIMIT
        if not dynamics.adjusted:
            self.limit_step_size(_SAMPLING_INFLATION)
        gains = 2 / (np.arange(count) + 6) ** 0.7
        for part in np.array_split(gains, min(count, 2)):
            self.set_path()
            chains.steps[:] = np.minimum(chains.steps, max(self.span * transitions / count, 1))
            draws = min(len(part), 8)
            thin = len(part) // draws
            trace = Trace.empty(chains, draws)._replace(
                gains=part[: draws * thin].reshape(-1, thin)
            )
            self.runner.advance(dynamics, trace, thin, progress=transitions * len(part) / count)
        log_step_size = np.log(trace.statistic("step_size")).mean(axis=1)
        chains.step_size[:] = np.exp(
            np.median(log_step_size) if self.sampler.pooled else log_step_size
        )


def warm_up(
    runner: Runner, sampler: Sampler, guesses: Guesses, transitions: int, cold: bool
) -> Dynamics:
    """Readies the chains, and returns what to sample with. ``cold`` means a random start."""
    chains, warmup = runner.chains, _Warmup(runner, sampler, guesses)
    chains.step_size[:] = sampler.step_size or _FIRST_STEP_SIZE
    if transitions == 0 and sampler.step_size:
        warmup.set_path()
        return sampler.dynamics()._replace(rescale_rate=0.0)

    chains.curvature = np.tile(guesses.curvature.astype(np.float32), (len(chains.weights), 1))
    climbing = _CLIMBING * transitions * cold
    if climbing:
        _climb(runner, guesses, math.ceil(climbing * warmup.span), progress=climbing)
    if sampler.step_size or transitions == 0:
        _search_step_size(runner)
    if transitions:
        warmup.explore((1 - _TUNING) * transitions - climbing)
    chains.step_size *= _CAUTION
    if transitions:
        warmup.tune(_TUNING * transitions)
    warmup.set_path()
    return sampler.dynamics()
