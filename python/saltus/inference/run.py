"""``sl.sample``: from a model and data to a posterior."""

import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends import Backend
from saltus.backends.contract import STATISTICS, Dynamics, Trace
from saltus.inference.memory import require_memory
from saltus.inference.runner import Runner, State
from saltus.inference.samplers import MAMS, Langevin, Sampler
from saltus.inference.start import Init, guess, start_chains
from saltus.inference.supervise import Status, supervise
from saltus.inference.warmup import Warmup
from saltus.inference.warmup_minibatch import MinibatchWarmup
from saltus.model import arguments
from saltus.model.model import Model
from saltus.model.problem import Problem, prepare
from saltus.posterior.diagnosis import SamplingWarning, quick_problems
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record

_STATISTIC_TYPES = {
    "n_steps": np.int64,
    "tree_depth": np.int64,
    "diverging": bool,
    "reached_max_treedepth": bool,
}


class Length(NamedTuple):
    """As ``sample`` takes them."""

    chains: int
    warmup: int
    draws: int
    thin: int = 1
    superchains: int | None = None


def _statistics(trace: Trace, dynamics: Dynamics) -> dict[str, np.ndarray]:
    """Those that mean something under these dynamics."""
    unused = set()
    if not dynamics.max_tree_depth:
        unused |= {"tree_depth", "reached_max_treedepth"}
    if dynamics.isokinetic:
        unused.add("energy")
    return {
        name: trace.statistic(name).astype(_STATISTIC_TYPES.get(name, np.float64))
        for name in STATISTICS
        if name not in unused
    }


def sample(
    model: Model,
    X: Any,
    y: ArrayLike,
    sampler: Sampler | None = None,
    *,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    thin: int = 1,
    sample_weight: ArrayLike | None = None,
    y_error: ArrayLike | None = None,
    init: Init = None,
    superchains: int | None = None,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Samples the posterior of ``model``. It warns if the predictions cannot be trusted.

    Args:
        X: Inputs, [rows, inputs]. One axis means one input. It may be sparse, or a memory map.
        y: Targets, [rows] or [rows, targets].
        sampler: ``MAMS()``, the default, ``HMC()``, ``NUTS()``, ``MCLMC()`` or, on minibatches,
            ``SGHMC()`` and ``SGLD()``.
        chains: How many independent chains to run.
        warmup: Transitions in which each chain finds the posterior and tunes itself.
        draws: Transitions after warm-up, in each chain.
        thin: Every ``thin``-th of those is kept, which makes ``draws // thin`` a chain.
        sample_weight: How many times each row counts.
        y_error: The sd of each target's known measurement error. It adds to the model's noise.
        init: Where to start: an earlier posterior; weights by group, in the data's units; or
            ``theta`` as ``Model.bind`` takes it. Each may be one point, or one for each chain.
        superchains: For many short chains: splits them into this many groups, each with one start,
            so that the diagnosis can use nested R-hat.
        seed: With the same seed, machine and backend, the draws are the same to the bit.
        backend: ``"cpu"``, ``"cuda"``, ``"numba"``, or ``"auto"`` for ``"cpu"`` where it is built.
        threads: By default, as many as this process may use.
        progress: Whether to show a progress bar, on standard error.
    """
    start = time.perf_counter()
    sampler = MAMS() if sampler is None else sampler
    arguments.instance("sampler", sampler, Sampler, "sl.HMC()")
    chains, warmup = arguments.whole("chains", chains, 1), arguments.whole("warmup", warmup, 0)
    draws = arguments.whole("draws", draws, 1)
    thin = arguments.whole("thin", thin, 1, draws)
    seed, progress = arguments.random_seed(seed), arguments.flag("progress", progress)
    if superchains is not None and chains % arguments.whole(
        "superchains", superchains, 2, chains // 2
    ):
        raise ValueError(f"superchains must divide chains={chains}, but is {superchains}.")
    chosen = backends.choose(backend, threads)
    problem = prepare(
        model, chosen.place(X), y, sample_weight, y_error, isinstance(sampler, Langevin)
    )
    if sample_weight is not None and not np.any(sample_weight):
        warnings.warn("Every sample_weight is zero, so this samples the prior.", stacklevel=2)

    length = Length(chains, warmup, draws, thin, superchains)
    record = run_chains(problem, chosen, sampler, length, init, seed, progress)
    warn_if_untrusted(record, "See posterior.diagnose().")
    return Posterior(replace(record, seconds=time.perf_counter() - start))


def run_chains(
    problem: Problem,
    chosen: Backend,
    sampler: Sampler,
    length: Length,
    init: Init,
    seed: int,
    progress: bool,
) -> Record:
    start = time.perf_counter()
    chains, warmup, draws, thin, superchains = length
    require_memory(problem, chosen, chains, draws // thin)
    temperature = getattr(sampler, "temperature", 1.0)
    tempered = replace(problem, data=problem.data.weighted(1 / temperature))
    guesses = guess(tempered)
    status = Status(total=warmup + draws)
    state = State.of(start_chains(problem, guesses, init, chains, superchains or chains, seed))
    engine = chosen.engine(problem.table, status.cancel)
    runner = Runner(tempered, engine, chosen.cores, state, status)
    plan = (
        MinibatchWarmup(runner, sampler, guesses, warmup)
        if isinstance(sampler, Langevin)
        else Warmup(runner, sampler, guesses, warmup)
    )

    def job() -> Trace:
        for stage in plan.stages(cold=init is None):
            stage()
        status.phase = "Sampling"
        state.open(Trace.empty(state.chains, draws // thin))
        runner.advance(plan.dynamics, thin, progress=draws)
        return state.close()

    trace = supervise(job, status, progress)
    stats = _statistics(trace, plan.dynamics)
    stats["step_size"] = sampler.step_size_of(stats["step_size"])
    info = {}
    if isinstance(sampler, Langevin):
        info = {"temperature": float(temperature), "batch_size": plan.dynamics.batching.rows}
    if not np.isfinite(stats["lp"]).all():
        raise FloatingPointError(
            "The log density is not finite where a chain is, so it cannot move. "
            "Use standardize=True, a smaller init, or wider priors and noise."
        )
    method, seconds = type(sampler).__name__, time.perf_counter() - start
    return Record(
        problem,
        chosen,
        trace.weights,
        trace.scales,
        stats,
        method,
        sampler.exact,
        seconds,
        superchains=superchains,
        info=info,
    )


def warn_if_untrusted(record: Record, advice: str) -> None:
    if problems := quick_problems(record):
        message = " ".join(["These predictions cannot be trusted yet.", *problems])
        warnings.warn(f"{message} {advice}", SamplingWarning, stacklevel=3)
