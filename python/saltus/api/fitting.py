"""The one way to fit, which ``sl.sample``, ``sl.approximate`` and the estimators all take."""

import contextlib
import time
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from saltus.api.posterior import Posterior, run_chains
from saltus.approximations.methods import Method
from saltus.approximations.optimization import Optimization
from saltus.backends.backend import Backend
from saltus.fitting import pilot
from saltus.fitting.memory import require_memory
from saltus.fitting.progress import supervise
from saltus.fitting.start import guess, start_chains
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.lowering.binding import BoundModel
from saltus.mcmc.adaptation import draws_for_directions
from saltus.mcmc.run import Sink
from saltus.mcmc.state import RunLength, Sampler, State
from saltus.posterior.copula import with_correlation
from saltus.posterior.diagnosis import SamplingWarning, quick_problems
from saltus.posterior.fit import Fit
from saltus.tabular import encoder_to_records

if TYPE_CHECKING:
    from saltus.tabular.encoder import AnyEncoder


class Plan(NamedTuple):
    method: Sampler | Method
    length: RunLength = RunLength(1, 0, 0)  # An approximation reads only the draws; 0 is its own.
    start: "Plan | None" = None  # whose fit the chains start from
    # Whether that fit has constant noise in place of a mixture, and may then cut its components.
    pilot: bool = False
    may_simplify: bool = False


class Job(NamedTuple):
    """What is to be fitted, and where."""

    bound: BoundModel
    backend: Backend
    progress: bool
    encoder: "AnyEncoder | None" = None
    advice: str | None = "See posterior.diagnose()."  # in a warning. With none, there is none.

    def fit(self, plan: Plan, init: Any, seed: int, directory: FilePath | None = None) -> Posterior:
        began, method, length = time.perf_counter(), plan.method, plan.length
        init = init._fit if isinstance(init, Posterior) else init
        if isinstance(method, Method):
            if directory is not None:
                raise ValueError(
                    f"directory needs a sampler, but method is {type(method).__name__}."
                )
            task = Optimization(self.bound, self.backend, method, length.draws, init, seed)
            fit = supervise(task, task.status, self.progress)
            return Posterior(with_correlation(fit), self.encoder)

        program, kept = self.bound.program, length.kept if directory is None else 1
        sizes = length.chains, kept, draws_for_directions(program)
        require_memory(program, self.bound.data, self.backend.local, *sizes)
        job = self
        if plan.start is not None:
            job, init = self._started(plan.start, plan, init, seed)
        bound, starts = job._laid_out_for(method), length.superchains or length.chains
        chains = start_chains(bound, guess(bound), init, length.chains, starts, seed)
        state = State.start(method, length, chains, cold=init is None)
        state.seconds = time.perf_counter() - began
        sink: contextlib.AbstractContextManager[Sink]
        if directory is None:
            sink = contextlib.nullcontext(Sink(state))
        else:
            about = bound, bound.summary(), encoder_to_records(self.encoder), self.backend.name
            sink = Directory.create(directory, *about, state)
        with sink as opened:
            return self._sample(bound, state, opened)

    def _started(self, start: Plan, plan: Plan, init: Any, seed: int) -> tuple["Job", Fit]:
        bound = self.bound
        first = self._replace(bound=pilot.with_constant_noise(bound) if plan.pilot else bound)
        if plan.pilot and init is not None:
            init = pilot.carried_over(init, first.bound, seed)
        try:
            fit = first._replace(advice=None).fit(start, init, seed)._fit
        except KeyboardInterrupt:
            raise KeyboardInterrupt from None  # Its draws are not those that were asked for.
        if not plan.pilot:
            return self, fit
        bound = pilot.no_larger_than_needed(bound, fit) if plan.may_simplify else bound
        return self._replace(bound=bound), pilot.as_mixture(fit, bound, seed)

    def resume(self, directory: Directory) -> Posterior:
        bound = self._laid_out_for(directory.state.sampler)
        directory.summary.check(bound.summary(), f"The run in {directory.path}")
        return self._sample(bound, directory.state, directory)

    def _laid_out_for(self, sampler: Sampler) -> BoundModel:
        return self.bound if sampler.by_rows else self.bound.in_panels()

    def _sample(self, bound: BoundModel, state: State, sink: Sink) -> Posterior:
        posterior = run_chains(bound, self.backend, state, sink, self.encoder, self.progress)
        if self.advice is None:
            return posterior
        verdict = posterior._verdict
        if problems := quick_problems(posterior._fit) if verdict is None else verdict.problems:
            message = " ".join(["These predictions cannot be trusted yet.", *problems, self.advice])
            warnings.warn(message, SamplingWarning, stacklevel=4 + (self.encoder is not None))
        return posterior
