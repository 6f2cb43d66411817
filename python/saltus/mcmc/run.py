"""The one loop: warm-up's phases and then sampling, from wherever a state says that it stands."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from saltus.backends.backend import Backend
from saltus.backends.contract import STATISTICS, Dynamics, Engine, Trace
from saltus.data.rows import Data
from saltus.fitting.progress import Cancelled, Status
from saltus.lowering.binding import BoundModel, LoweredModel
from saltus.mcmc.state import SAMPLING, Phase, State, Warmup
from saltus.posterior.fit import Fit

# Multiply-adds for each core in one call: about a fifth of a second on the cpu backend.
_CALL_PRODUCTS = 1e10
# A call starts with one more gradient, which must stay a small share of it.
_MIN_CALL_PASSES = 100
_TYPES = {"n_steps": int, "tree_depth": int, "diverging": bool, "reached_max_treedepth": bool}


class Sink:
    """Where draws and checkpoints go. In this one, kernels write straight into the result."""

    def __init__(self, state: State, earlier: Fit | None = None) -> None:
        self._trace = trace = Trace.empty(state.chains, state.length.kept, state.length.thin)
        if earlier is not None:
            old = np.s_[:, : state.kept]
            trace.weights[old], trace.scales[old] = earlier.weights, earlier.scales
            for name in STATISTICS:
                trace.statistic(name)[old] = earlier.stats.get(name, 0)
            trace.statistic("step_size")[old] = state.sampler.time_of(earlier.stats["step_size"])

    def window(self, state: State) -> tuple[Trace, int]:
        """A trace for some of the draws still to come, and the slot of the next."""
        return self._trace, state.kept

    def put(self, window: Trace, slots: slice, kept: int) -> None:
        """Takes new draws, which follow ``kept`` others."""

    def save(self, state: State, if_due: bool = False) -> None:
        """Writes a checkpoint."""

    def draws(self, kept: int) -> Trace:
        weights, scales, statistics = (np.ascontiguousarray(a[:, :kept]) for a in self._trace[:3])
        return Trace(weights, scales, statistics)


def statistics_of(state: State, trace: Trace) -> dict[str, np.ndarray]:
    stats: dict[str, np.ndarray] = {
        name: trace.statistic(name).astype(_TYPES.get(name, float), order="C")
        for name in STATISTICS
        if name not in state.sampler.unused_statistics
    }
    return stats | {"step_size": state.sampler.step_size_of(stats["step_size"])}


def fit_of(state: State, sink: Sink, lowered: LoweredModel, backend: Backend) -> Fit:
    """Of the draws so far."""
    sampler, trace = state.sampler, sink.draws(state.kept)
    about = statistics_of(state, trace), type(sampler).__name__, sampler.exact, state.seconds
    fit = Fit(lowered, backend.local, trace.weights, trace.scales, *about, info=sampler.info())
    return replace(fit, superchains=state.length.superchains)


@dataclass
class Run:
    """Calling it changes the state as it goes."""

    data: Data
    engine: Engine
    cores: float
    products: int  # in a row
    state: State
    warmup: Warmup
    sink: Sink
    status: Status
    # The state at the last finished draw. A call that is cut short leaves the live one torn.
    settled: State | None = None

    @classmethod
    def of(cls, bound: BoundModel, backend: Backend, state: State, sink: Sink) -> "Run":
        status = Status(total=state.length.warmup + state.length.draws)
        engine = backend.engine(bound.program, status.cancel)
        bound = replace(bound, data=state.sampler.tempered(bound.data))
        warmup = state.sampler.warmup(bound, state)
        return cls(
            bound.data, engine, backend.cores, bound.program.products, state, warmup, sink, status
        )

    def __call__(self) -> None:
        self._began = time.perf_counter() - self.state.seconds
        try:
            self._warm_up(list(self.warmup.phases(self.engine, self.data, self.status)))
            self._sample()
        except Cancelled:
            if self.settled is not None:
                self.sink.save(self.settled)
            raise
        self.sink.save(self._settle())

    def _timed(self) -> State:
        self.state.seconds = time.perf_counter() - self._began
        return self.state

    def _settle(self) -> State:
        chains = self.state.chains.moving_copy()
        self.settled = replace(self._timed(), chains=chains, window=None, filled=0)
        return self.settled

    def _fill(self, window: Trace, dynamics: Dynamics, share: float) -> Iterator[slice]:
        """Yields the new draws after each call. How the window is cut changes none of them."""
        state, total, (count, draws, size) = self.state, self.data.rows, window.weights.shape
        rows = min(dynamics.batching.rows or total, total)
        # The integrator's own work is about that of 30 rows, and a step's overhead 10,000 products.
        budget = (
            _CALL_PRODUCTS * self.cores / ((3 * (self.products * rows + 30 * size) + 1e4) * count)
        )
        # Langevin dynamics start a call with a forward pass alone.
        budget = max(budget, 10 * total / rows if dynamics.batching.rows else _MIN_CALL_PASSES)
        steps = window.thin * state.chains.steps.mean()
        while (first := state.filled) < draws:
            slots = slice(first, min(first + int(budget / max(steps, 1)) + 1, draws))
            self.engine.advance(self.data, state.chains, dynamics, window, slots)
            self.status.advance(share * (slots.stop - first) / draws)
            state.filled, steps = slots.stop, window.statistic("n_steps")[:, slots].mean()
            yield slots

    def _warm_up(self, phases: list[Phase]) -> None:
        state, names = self.state, [*(phase.name for phase in phases), SAMPLING]
        if state.phase not in names:  # It was stored by a release with another warm-up.
            state.restart_warmup()
        for place in range(names.index(state.phase or ""), len(phases)):
            phase, self.status.done = phases[place], sum(p.transitions for p in phases[:place])
            if state.window is None:
                state.window, state.filled = phase.begin(), 0
            if (window := state.window) is not None:
                for _ in self._fill(window, phase.dynamics, phase.transitions):
                    self.sink.save(self._timed(), if_due=True)
                phase.end(window)
            self.status.advance(0)
            state.phase, state.window = names[place + 1], None
            self.sink.save(self._timed(), if_due=True)

    def _sample(self) -> None:
        state, length, dynamics = self.state, self.state.length, self.warmup.dynamics
        self.status.phase, self.status.done = "Sampling", length.warmup + state.kept * length.thin
        self._settle()
        while state.kept < length.kept:
            window, state.filled = self.sink.window(state)
            share = window.weights.shape[1] * length.thin
            for slots in self._fill(window, dynamics, share):
                if not np.isfinite(window.statistic("lp")[:, slots]).all():
                    raise FloatingPointError(
                        "The log density is not finite where a chain is, so it cannot move. "
                        "Use standardize=True, a smaller init, or wider priors and noise."
                    )
                self.sink.put(window, slots, state.kept)
                state.kept += slots.stop - slots.start
                self.sink.save(self._settle(), if_due=True)
