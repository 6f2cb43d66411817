"""The functions that take a model and data to a posterior."""

import time
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus import arguments, backends
from saltus.api.fitting import Job, Plan
from saltus.api.model import Model
from saltus.api.posterior import Posterior
from saltus.approximations.methods import Laplace, Method
from saltus.data.observations import Observations
from saltus.fitting.memory import require_memory
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.lowering.prior import draw_prior
from saltus.mcmc.samplers import MAMS
from saltus.mcmc.state import RunLength, Sampler
from saltus.posterior.fit import Fit
from saltus.tabular import encoder_from_records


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
    y_upper: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    init: Any = None,
    superchains: int | None = None,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = True,
    directory: FilePath | None = None,
    client: Any = None,
) -> Posterior:
    """Samples the posterior of ``model``. It warns if the predictions cannot be trusted.

    Args:
        X: Inputs, [rows, inputs]. One axis means one input. It may be sparse, or a memory map.
        y: Targets, [rows] or [rows, targets]. A row may lack some of several, as NaN.
        sampler: ``MAMS()``, the default, ``HMC()``, ``NUTS()``, ``MCLMC()`` or, on minibatches,
            ``SGHMC()`` and ``SGLD()``.
        chains: How many independent chains to run.
        warmup: Transitions in which each chain finds the posterior and tunes itself.
        draws: Transitions after warm-up, in each chain.
        thin: Every ``thin``-th of those is kept, which makes ``draws // thin`` a chain.
        sample_weight: How many times each row counts.
        y_error: The sd of each target's known measurement error. It adds to the model's noise.
        y_upper: For censoring: the target lies between ``y`` and this. Either may be infinite.
        exposure: Each row's time at risk, which its count or amount is in proportion to.
        trials: For ``Binomial``: how many each row's successes ``y`` are out of.
        init: Where to start: an earlier posterior; weights by group, in the data's units; or
            ``theta`` as ``Model.bind`` takes it. Each may be one point, or one for each chain.
        superchains: For many short chains: splits them into this many groups, each with one start,
            so that the diagnosis can use nested R-hat.
        seed: With the same seed, machine and backend, the draws are the same to the bit.
        backend: ``"cpu"``, ``"cuda"``, ``"numba"``, or ``"auto"`` for ``"cpu"`` where it is built.
        threads: By default, as many as this process may use.
        progress: Whether to show a progress bar, on standard error.
        directory: Keeps the draws and checkpoints there, for ``sl.resume``. It must hold no run.
        client: A ``dask.distributed.Client``, whose workers share the chains or, if ``X`` is a
            Dask array, the rows. ``backend`` and ``threads`` are then each worker's.
    """
    sampler = MAMS() if sampler is None else sampler
    arguments.instance("sampler", sampler, Sampler, "sl.HMC()")
    length = RunLength(chains, warmup, draws, thin, superchains).checked()
    seed, progress = arguments.random_seed(seed), arguments.flag("progress", progress)
    chosen = backends.choose(backend, threads, client, X)
    bound = chosen.bind(
        model,
        X,
        Observations(y, sample_weight, y_error, y_upper, exposure, trials),
        sampler.by_rows,
    )
    if not bound.data.total_weight:
        warnings.warn("Every sample_weight is zero, so this samples the prior.", stacklevel=2)
    return Job(bound, chosen, progress).fit(Plan(sampler, length), init, seed, directory)


def resume(
    directory: FilePath,
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    y_error: ArrayLike | None = None,
    y_upper: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    backend: str | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Posterior:
    """Finishes the run in ``directory``, which needs the data that it began with.

    On the same machine and backend, the draws are those of an unbroken run, to the bit. A finished
    run is returned as it is.

    Args:
        backend: By default, the one that the run began on.
    """
    progress = arguments.flag("progress", progress)
    with Directory.open(directory) as opened:
        backend = backend or ("auto" if opened.backend == "cpu" else opened.backend)
        encoder = encoder_from_records(opened.encoder)
        X, given = opened.lowered.as_selected(
            X, Observations(y, sample_weight, y_error, y_upper, exposure, trials), encoder
        )
        chosen = backends.choose(backend, threads, client, X)
        bound = chosen.bind(opened.lowered, X, given, opened.state.sampler.by_rows)
        return Job(bound, chosen, progress, encoder).resume(opened)


def approximate(
    model: Model,
    X: Any,
    y: ArrayLike,
    method: Method | None = None,
    *,
    draws: int | None = None,
    sample_weight: ArrayLike | None = None,
    y_error: ArrayLike | None = None,
    y_upper: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    init: Any = None,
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
    method = Laplace() if method is None else method
    arguments.instance("method", method, Method, "sl.VI()")
    arguments.instance("model", model, Model, "sl.Model(sl.MLP())")
    method.check(model)
    draws = None if draws is None else arguments.whole("draws", draws, 1)
    seed, progress = arguments.random_seed(seed), arguments.flag("progress", progress)
    chosen = backends.choose_local(backend, threads)
    bound = chosen.bind(
        model, X, Observations(y, sample_weight, y_error, y_upper, exposure, trials), by_rows=True
    )
    plan = Plan(method, RunLength(1, 0, draws or 0))
    return Job(bound, chosen, progress).fit(plan, init, seed)


def sample_prior(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    draws: int = 1000,
    trials: ArrayLike | None = None,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
) -> Posterior:
    """Draws from the prior, as one chain. Its ``predict`` is the prior predictive.

    ``X`` and ``y`` set only the shapes, the classes and the units.
    """
    start = time.perf_counter()
    draws = arguments.whole("draws", draws, 1)
    random = np.random.default_rng(arguments.random_seed(seed))
    chosen = backends.choose_local(backend, threads)
    bound = chosen.bind(model, X, Observations(y, trials=trials), by_rows=False)
    require_memory(bound.program, bound.data, chosen, 1, draws)
    weights, scales = draw_prior(bound.program, draws, random)
    about = "Direct sampling of the prior", True, time.perf_counter() - start
    return Posterior(Fit(bound, chosen, weights[None], scales[None], {}, *about, "distribution"))
