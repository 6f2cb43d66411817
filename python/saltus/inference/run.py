"""A run of chains: warm-up, then sampling, from wherever a checkpoint says that it stands."""

import copy
import itertools
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from saltus.backends import Backend, Venue
from saltus.backends.contract import STATISTICS, Chains, Dynamics, Trace
from saltus.inference.memory import require_memory
from saltus.inference.runner import Runner, State
from saltus.inference.samplers import Langevin, Sampler
from saltus.inference.start import Init, guess, start_chains
from saltus.inference.supervise import Cancelled, Status, supervise
from saltus.inference.warmup import Warmup
from saltus.inference.warmup_minibatch import MinibatchWarmup
from saltus.model.problem import Problem, Setup
from saltus.posterior.record import Record

_STATISTIC_TYPES = {
    "n_steps": np.int64,
    "tree_depth": np.int64,
    "diverging": bool,
    "reached_max_treedepth": bool,
}


class Length(NamedTuple):
    """As ``sl.sample`` takes them."""

    chains: int
    warmup: int
    draws: int
    thin: int = 1
    superchains: int | None = None

    @property
    def kept(self) -> int:
        return self.draws // self.thin


@dataclass
class Checkpoint:
    """All that a run needs to go on, apart from its data."""

    sampler: Sampler
    length: Length
    cold: bool  # whether it started at random
    state: State
    stage: int = 0  # of warm-up
    kept: int = 0  # draws in each chain
    seconds: float = 0.0

    @classmethod
    def start(
        cls, problem: Problem, sampler: Sampler, length: Length, init: Init, seed: int
    ) -> "Checkpoint":
        starts = length.superchains or length.chains
        chains = start_chains(problem, guess(problem), init, length.chains, starts, seed)
        return cls(sampler, length, init is None, State.of(chains))

    def longer(self, draws: int) -> "Checkpoint":
        """A copy that goes on for this many more transitions."""
        if draws < self.length.thin:
            raise ValueError(f"draws must be at least thin={self.length.thin}, but is {draws}.")
        length = self.length._replace(draws=self.kept * self.length.thin + draws)
        return replace(copy.deepcopy(self), length=length)

    def extend(self, record: Record, draws: int, progress: bool) -> Record:
        """For ``Posterior.extend``."""
        from saltus.inference.directory import Directory

        problem = record.training
        if record.directory is None:
            longer = self.longer(draws)
            require_memory(problem, record.backend, self.length.chains, longer.length.kept)
            return Run(problem, record.backend, longer, Memory(longer, record)).go(progress)
        with Directory.open(record.directory) as directory:
            if (
                directory.checkpoint.kept != self.kept
                or directory.digest.fingerprint != problem.data.fingerprint()
            ):
                raise RuntimeError(
                    f"{record.directory} has changed since this posterior was read. Use sl.resume."
                )
            longer = self.longer(draws)
            directory.save(longer)
            return Run(problem, record.backend, longer, directory).go(progress)

    def record(self, setup: Setup, backend: Backend, trace: Trace) -> Record:
        """Of the draws so far."""
        sampler, langevin = self.sampler, isinstance(self.sampler, Langevin)
        dynamics, unused = Dynamics() if langevin else sampler.dynamics(), set()
        if not dynamics.max_tree_depth:
            unused |= {"tree_depth", "reached_max_treedepth"}
        if dynamics.isokinetic:
            unused.add("energy")
        stats = {
            name: trace.statistic(name).astype(_STATISTIC_TYPES.get(name, np.float64), order="C")
            for name in STATISTICS
            if name not in unused
        }
        stats["step_size"] = sampler.step_size_of(stats["step_size"])
        info = {"temperature": float(sampler.temperature)} if isinstance(sampler, Langevin) else {}
        about = type(sampler).__name__, sampler.exact, self.seconds
        extras = {"superchains": self.length.superchains, "info": info, "continuation": self}
        return Record(setup, backend, trace.weights, trace.scales, stats, *about, **extras)  # type: ignore[arg-type]


class Sink(Protocol):
    """Where draws and checkpoints go."""

    def window(self, chains: Chains, kept: int, total: int) -> tuple[Trace, int]:
        """A trace for some of the draws still to come, and the slot of the next."""

    def put(self, window: Trace, slots: slice, kept: int) -> None:
        """Takes new draws, which follow ``kept`` others."""

    def offer(self, checkpoint: Checkpoint) -> None:
        """Saves it if one is due."""

    def save(self, checkpoint: Checkpoint) -> None: ...

    def record(self, checkpoint: Checkpoint, setup: Setup, backend: Backend) -> Record: ...


class Memory:
    """The kernels write straight into the result."""

    def __init__(self, checkpoint: Checkpoint, earlier: Record | None = None) -> None:
        self._trace = Trace.empty(checkpoint.state.chains, checkpoint.length.kept)
        self._earlier = earlier
        if earlier is not None:
            old = np.s_[:, : checkpoint.kept]
            self._trace.weights[old], self._trace.scales[old] = earlier.weights, earlier.scales
            self._trace.statistics[old] = 0

    def window(self, chains: Chains, kept: int, total: int) -> tuple[Trace, int]:
        return self._trace, kept

    def put(self, window: Trace, slots: slice, kept: int) -> None:
        pass

    def offer(self, checkpoint: Checkpoint) -> None:
        pass

    def save(self, checkpoint: Checkpoint) -> None:
        pass

    def record(self, checkpoint: Checkpoint, setup: Setup, backend: Backend) -> Record:
        weights, scales, statistics = (
            np.ascontiguousarray(a[:, : checkpoint.kept]) for a in self._trace[:3] if a is not None
        )
        record = checkpoint.record(setup, backend, Trace(weights, scales, statistics))
        for name, values in self._earlier.stats.items() if self._earlier else ():
            record.stats[name][:, : values.shape[1]] = values
        return record


class Run:
    """It changes the checkpoint as it goes. Kernels run at ``venue``, or else on ``backend``."""

    def __init__(
        self,
        problem: Problem,
        backend: Backend,
        checkpoint: Checkpoint,
        sink: Sink,
        venue: Venue | None = None,
    ) -> None:
        self.problem, self.backend, self.checkpoint, self.sink = problem, backend, checkpoint, sink
        sampler, length, venue = checkpoint.sampler, checkpoint.length, venue or backend
        tempered = replace(
            problem, data=problem.data.weighted(1 / getattr(sampler, "temperature", 1))
        )
        self.status = Status(total=length.warmup + length.draws)
        engine = venue.engine(problem.table, self.status.cancel)
        self.runner = Runner(tempered, engine, venue.cores, checkpoint.state, self.status)
        arguments = guess(tempered), length.warmup
        self.warmup = (
            MinibatchWarmup(self.runner, sampler, *arguments)
            if isinstance(sampler, Langevin)
            else Warmup(self.runner, sampler, *arguments)
        )
        self._began = time.perf_counter() - checkpoint.seconds
        # The state at the last finished draw. A call that is cut short leaves the live one torn.
        self._settled: Checkpoint | None = None

    def _timed(self) -> Checkpoint:
        self.checkpoint.seconds = time.perf_counter() - self._began
        return self.checkpoint

    def _warm_up(self) -> None:
        checkpoint, stages = self.checkpoint, list(self.warmup.stages(self.checkpoint.cold))
        self.status.done = checkpoint.length.warmup * checkpoint.stage / len(stages)
        self.runner.after_call = lambda _: self.sink.offer(self._timed())
        for stage in itertools.islice(stages, checkpoint.stage, None):
            stage()
            checkpoint.stage += 1
            self.sink.offer(self._timed())

    def _settle(self) -> Checkpoint:
        state = self.checkpoint.state
        between_draws = State(state.chains.moving_copy(), state.length, state.caution)
        self._settled = replace(self._timed(), state=between_draws)
        return self._settled

    def _keep(self, slots: slice) -> None:
        window = self.checkpoint.state.window
        assert window is not None
        if not np.isfinite(window.statistic("lp")[:, slots]).all():
            raise FloatingPointError(
                "The log density is not finite where a chain is, so it cannot move. "
                "Use standardize=True, a smaller init, or wider priors and noise."
            )
        self.sink.put(window, slots, self.checkpoint.kept)
        self.checkpoint.kept += slots.stop - slots.start
        self.sink.offer(self._settle())

    def _sample(self) -> None:
        checkpoint, state, length = self.checkpoint, self.checkpoint.state, self.checkpoint.length
        self.status.phase = "Sampling"
        self.status.done = length.warmup + checkpoint.kept * length.thin
        self.runner.after_call = self._keep
        self._settle()
        while checkpoint.kept < length.kept:
            window, first = self.sink.window(state.chains, checkpoint.kept, length.kept)
            state.window, state.filled = window, first
            self.runner.advance(
                self.warmup.dynamics, length.thin, window.weights.shape[1] * length.thin
            )

    def _job(self) -> None:
        try:
            self._warm_up()
            self._sample()
        except Cancelled:
            if self._settled is not None:
                self.sink.save(self._settled)
            raise
        self.sink.save(self._settle())

    def go(self, progress: bool) -> Record:
        """After Ctrl-C, the exception's ``record`` holds the finished draws, if there are any."""
        try:
            supervise(self._job, self.status, progress)
        except KeyboardInterrupt as interrupt:
            if (settled := self._settled) is not None and settled.kept:
                interrupt.record = self.sink.record(settled, self.problem, self.backend)  # type: ignore[attr-defined]
            raise
        assert self._settled is not None
        return self.sink.record(self._settled, self.problem, self.backend)
