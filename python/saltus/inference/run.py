"""``sl.sample``: from a model and data to a posterior."""

import time
import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends.contract import STATISTICS, Dynamics, Trace
from saltus.inference.memory import require_memory
from saltus.inference.runner import Runner
from saltus.inference.samplers import MAMS, Sampler
from saltus.inference.start import guess, start_chains
from saltus.inference.supervise import Status, supervise
from saltus.inference.warmup import warm_up
from saltus.model import arguments
from saltus.model.model import Model
from saltus.model.problem import prepare
from saltus.posterior.diagnosis import SamplingWarning, quick_problems
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record

_STATISTIC_TYPES = {
    "n_steps": np.int64,
    "tree_depth": np.int64,
    "diverging": bool,
    "reached_max_treedepth": bool,
}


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
    X: ArrayLike,
    y: ArrayLike,
    sampler: Sampler | None = None,
    *,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    thin: int = 1,
    sample_weight: ArrayLike | None = None,
    init: Posterior | Mapping[str, ArrayLike] | ArrayLike | None = None,
    superchains: int | None = None,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Samples the posterior of ``model``. It warns if the predictions cannot be trusted.

    Args:
        X: Inputs, [rows, inputs]. One axis means one input.
        y: Targets, [rows] or [rows, targets].
        sampler: ``MAMS()``, the default, ``HMC()``, ``NUTS()`` or ``MCLMC()``.
        chains: How many independent chains to run.
        warmup: Transitions in which each chain finds the posterior and tunes itself.
        draws: Transitions after warm-up, in each chain.
        thin: Every ``thin``-th of those is kept, which makes ``draws // thin`` a chain.
        sample_weight: How many times each row counts.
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
    problem = prepare(model, chosen.place(X), y, sample_weight)
    require_memory(problem, chosen, chains, draws // thin)
    if sample_weight is not None and not np.any(sample_weight):
        warnings.warn("Every sample_weight is zero, so this samples the prior.", stacklevel=2)

    guesses = guess(problem)
    status = Status(total=warmup + draws)
    state = start_chains(problem, guesses, init, chains, superchains or chains, seed)
    runner = Runner(
        problem, chosen.engine(problem.table, status.cancel), chosen.cores, state, status
    )
    trace = Trace.empty(state, draws // thin)

    def job() -> None:
        dynamics = warm_up(runner, sampler, guesses, warmup, cold=init is None)
        status.phase = "Sampling"
        runner.advance(dynamics, trace, thin, progress=draws)

    supervise(job, status, progress)
    stats = _statistics(trace, sampler.dynamics())
    if not np.isfinite(stats["lp"]).all():
        raise FloatingPointError(
            "The log density is not finite where a chain is, so it cannot move. "
            "Use standardize=True, a smaller init, or wider priors and noise."
        )
    method, seconds = type(sampler).__name__, time.perf_counter() - start
    record = Record(
        problem,
        chosen,
        trace.weights,
        trace.scales,
        stats,
        method,
        sampler.exact,
        seconds,
        superchains,
    )
    if problems := quick_problems(record):
        message = " ".join(["These predictions cannot be trusted yet.", *problems])
        warnings.warn(f"{message} See posterior.diagnose().", SamplingWarning, stacklevel=2)
    return Posterior(record)
