"""``sl.approximate``: from a model and data to an approximate posterior."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends import Backend
from saltus.backends.blas import single_threaded_blas
from saltus.inference.approximations import MLE, VI, Dropout, Laplace, Method
from saltus.inference.climb import loosen_priors
from saltus.inference.curvature import MAX_FULL_WEIGHTS
from saltus.inference.fitting import Fit
from saltus.inference.memory import require_memory
from saltus.inference.runner import Runner, State
from saltus.inference.start import Init, guess, start_chains
from saltus.inference.supervise import Status, supervise
from saltus.model import arguments
from saltus.model.model import Model
from saltus.model.problem import Problem, prepare
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record

_MOST_DRAWS, _LEAST_DRAWS, _DRAWN_WEIGHTS = 1000, 100, 1 << 26


def approximate(
    model: Model,
    X: Any,
    y: ArrayLike,
    method: Method | None = None,
    *,
    draws: int | None = None,
    sample_weight: ArrayLike | None = None,
    y_error: ArrayLike | None = None,
    init: Init = None,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Fits ``model`` by an approximate method. Other arguments are as for ``sl.sample``.

    Args:
        method: ``Laplace()``, the default, ``Evidence()``, ``VI()``, ``Dropout()``,
            ``Ensemble()``, ``MAP()`` or ``MLE()``.
        draws: The most draws that the result has. A fitted distribution gives that many: by default
            1,000, or down to 100 for a large network. A point estimate is a single draw.
    """
    start = time.perf_counter()
    method = Laplace() if method is None else method
    arguments.instance("method", method, Method, "sl.VI()")
    arguments.instance("model", model, Model, "sl.Model(sl.MLP())")
    method.check(model)
    draws = None if draws is None else arguments.whole("draws", draws, 1)
    seed, progress = arguments.random_seed(seed), arguments.flag("progress", progress)
    chosen = backends.choose(backend, threads)
    problem = prepare(model, chosen.place(X), y, sample_weight, y_error, by_rows=True)
    record = run_method(problem, chosen, method, draws, init, seed, progress)
    return Posterior(replace(record, seconds=time.perf_counter() - start))


def run_method(
    problem: Problem,
    chosen: Backend,
    method: Method,
    draws: int | None,
    init: Init,
    seed: int,
    progress: bool,
) -> Record:
    start = time.perf_counter()
    size, chains = problem.table.size, getattr(method, "members", 1)
    if problem.data.total_weight == 0 and not isinstance(method, VI):
        raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
    if getattr(method, "curvature", None) == "full" and size > MAX_FULL_WEIGHTS:
        raise MemoryError(
            f"curvature='full' takes at most {MAX_FULL_WEIGHTS:,} weights, but the network has "
            f"{size:,}. Use 'kronecker'."
        )
    draws = draws or min(max(_DRAWN_WEIGHTS // size, _LEAST_DRAWS), _MOST_DRAWS)
    draws = draws if isinstance(method, Laplace | VI | Dropout) else 1
    require_memory(problem, chosen, chains, draws)

    guesses, status = guess(problem), Status(total=1, phase="Fitting")
    state = State.of(start_chains(problem, guesses, init, chains, chains, seed))
    if init is None and not isinstance(method, VI):
        loosen_priors(problem, state.chains)
    fitted = (
        replace(problem, table=problem.table.without_priors())
        if isinstance(method, MLE)
        else problem
    )
    runner = Runner(fitted, chosen.engine(fitted.table, status.cancel), chosen.cores, state, status)
    with single_threaded_blas():
        result = supervise(Fit(runner, chosen, method, guesses, draws).run, status, progress)
    return Record(
        problem,
        chosen,
        result.weights,
        np.repeat(result.scales[:, None], draws, axis=1),
        stats={},
        method=type(method).__name__,
        exact=False,
        seconds=time.perf_counter() - start,
        origin="optimum" if result.center is None else "distribution",
        info=result.info,
        center=result.center,
        linearised=isinstance(method, Laplace),
    )
