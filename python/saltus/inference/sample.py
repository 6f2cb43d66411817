"""``sl.sample`` and ``sl.resume``: from a model and data to a posterior."""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.inference.directory import Directory
from saltus.inference.memory import require_memory
from saltus.inference.placement import Placement, place
from saltus.inference.run import Checkpoint, Length, Memory, Run, Sink
from saltus.inference.samplers import MAMS, Langevin, Sampler
from saltus.inference.start import Init
from saltus.model import arguments
from saltus.model.model import Model
from saltus.posterior.diagnosis import SamplingWarning, quick_problems
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record
from saltus.storage.container import FilePath


def check_length(
    chains: int, warmup: int, draws: int, thin: int, superchains: int | None = None
) -> Length:
    chains, warmup = arguments.whole("chains", chains, 1), arguments.whole("warmup", warmup, 0)
    draws = arguments.whole("draws", draws, 1)
    if superchains is not None:
        superchains = arguments.whole("superchains", superchains, 2, chains // 2)
        if chains % superchains:
            raise ValueError(f"superchains must divide chains={chains}, but is {superchains}.")
    return Length(chains, warmup, draws, arguments.whole("thin", thin, 1, draws), superchains)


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
    directory: FilePath | None = None,
    client: Any = None,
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
        directory: Keeps the draws and checkpoints there, for ``sl.resume``. It must hold no run.
        client: A ``dask.distributed.Client``, whose workers share the chains or, if ``X`` is a
            Dask array, the rows. ``backend`` and ``threads`` are then each worker's.
    """
    start = time.perf_counter()
    sampler = MAMS() if sampler is None else sampler
    arguments.instance("sampler", sampler, Sampler, "sl.HMC()")
    length = check_length(chains, warmup, draws, thin, superchains)
    seed, progress = arguments.random_seed(seed), arguments.flag("progress", progress)
    placement = place(
        model, X, y, sample_weight, y_error, isinstance(sampler, Langevin), backend, threads, client
    )
    if sample_weight is not None and not np.any(sample_weight):
        warnings.warn("Every sample_weight is zero, so this samples the prior.", stacklevel=2)
    record = _interruptible(
        lambda: start_run(placement, sampler, length, init, seed, progress, directory)
    )
    return Posterior(replace(record, seconds=time.perf_counter() - start))


def resume(
    directory: FilePath,
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    y_error: ArrayLike | None = None,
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
        by_rows = isinstance(opened.checkpoint.sampler, Langevin)
        backend = backend or ("auto" if opened.backend == "cpu" else opened.backend)
        placement = place(
            opened.setup, X, y, sample_weight, y_error, by_rows, backend, threads, client
        )
        return Posterior(_interruptible(lambda: resume_run(placement, opened, progress)))


def start_run(
    placement: Placement,
    sampler: Sampler,
    length: Length,
    init: Init,
    seed: int,
    progress: bool,
    directory: FilePath | None,
) -> Record:
    problem = placement.problem
    require_memory(
        problem, placement.backend, length.chains, length.kept if directory is None else 1
    )
    checkpoint = Checkpoint.start(problem, sampler, length, init, seed)
    sink: contextlib.AbstractContextManager[Sink]
    if directory is None:
        sink = contextlib.nullcontext(Memory(checkpoint))
    else:
        sink = Directory.create(
            directory, problem, placement.digest(), checkpoint, placement.backend.name
        )
    with sink as opened:
        return _go(placement, checkpoint, opened, progress)


def resume_run(placement: Placement, directory: Directory, progress: bool) -> Record:
    directory.digest.check(placement.digest(), f"The run in {directory.path}")
    return _go(placement, directory.checkpoint, directory, progress)


def _go(placement: Placement, checkpoint: Checkpoint, sink: Sink, progress: bool) -> Record:
    run = Run(placement.problem, placement.backend, checkpoint, sink, placement.venue)
    return placement.finish(run.go(progress))


def _interruptible(run: Callable[[], Record]) -> Record:
    try:
        record = run()
    except KeyboardInterrupt as interrupt:
        if record_so_far := vars(interrupt).pop("record", None):
            interrupt.posterior = posterior = Posterior(record_so_far)  # type: ignore[attr-defined]
            interrupt.add_note(
                f"{posterior.draws:,} draws a chain were finished. They are this exception's "
                "`posterior`: at a prompt, sys.last_value.posterior."
            )
        raise
    warn_if_untrusted(record, "See posterior.diagnose().")
    return record


def warn_if_untrusted(record: Record, advice: str) -> None:
    if problems := quick_problems(record):
        message = " ".join(["These predictions cannot be trusted yet.", *problems])
        warnings.warn(f"{message} {advice}", SamplingWarning, stacklevel=4)
