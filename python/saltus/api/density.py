"""``sl.sample_density``: Saltus's samplers on any log density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus import arguments, backends
from saltus.backends.callbacks import Callback, external_gradient
from saltus.backends.contract import Chains, evaluate
from saltus.data import arrays
from saltus.data.rows import Data
from saltus.fitting.memory import require_memory
from saltus.fitting.progress import Status, supervise
from saltus.fitting.start import Guesses
from saltus.lowering.program import Program
from saltus.mcmc.adaptation import draws_for_directions
from saltus.mcmc.run import Run, Sink, statistics_of
from saltus.mcmc.samplers import MAMS, FullBatchSampler
from saltus.mcmc.state import RunLength, Sampler, State
from saltus.mcmc.warmup import FullBatchWarmup
from saltus.posterior.convergence import agreement

_CORES = 1e-3  # keeps calls short, since the density's cost is unknown
_NO_ROWS = Data(0, np.empty(0), target_counts=np.empty((0, 3)))


@dataclass(frozen=True)
class DensityDraws:
    """``theta[chain, draw, size]``, the sampler's ``stats``, and each entry's R-hat and ESS."""

    theta: np.ndarray
    stats: dict[str, np.ndarray]

    @property
    def r_hat(self) -> np.ndarray:
        return agreement(self.theta, None)[0]

    @property
    def ess(self) -> np.ndarray:
        return agreement(self.theta, None)[1]

    def __repr__(self) -> str:
        chains, draws, size = self.theta.shape
        divergent = self.stats["diverging"].sum()
        return f"<{chains} x {draws} draws of {size} parameters, {divergent} divergent>"


def _of_python(log_density: Callable[..., Any], origin: np.ndarray) -> Callback:
    def one_pass(
        weights: np.ndarray, _: np.ndarray, gradient: np.ndarray, sums: np.ndarray
    ) -> None:
        # Trajectories that diverge overflow, and the sampler deals with that.
        with np.errstate(all="ignore"):
            result = log_density(origin + weights)
            if (
                not isinstance(result, tuple)
                or len(result) != 2
                or np.shape(result[1]) != origin.shape
            ):
                raise TypeError(
                    f"log_density must return a number and a gradient of shape {origin.shape}, "
                    f"but returns {result!r}."
                )
            sums[:], gradient[:] = (float(result[0]), 0), result[1]

    return external_gradient(one_pass, len(origin), scale_count=0, targets=1)


def sample_density(
    log_density: Any,
    init: ArrayLike,
    sampler: Sampler | None = None,
    *,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    thin: int = 1,
    seed: int | None = 0,
    threads: int | None = None,
    progress: bool = True,
) -> DensityDraws:
    """Samples a density on real vectors. Other arguments are as for ``sl.sample``.

    Args:
        log_density: A function from ``theta`` to its log density and gradient; or, to run on
            threads with no Python, a Numba cfunc ``float64(CPointer(float64) theta,
            CPointer(float64) gradient, int64 size)`` that fills the gradient.
        init: A point of finite density, [size], or one for each chain. The samplers keep offsets
            from it in float32, so it should lie within some 10,000 sds of the mass.
    """
    sampler = MAMS() if sampler is None else sampler
    arguments.instance("sampler", sampler, Sampler, "sl.NUTS()")
    if not isinstance(sampler, FullBatchSampler):
        raise ValueError(f"sl.{type(sampler).__name__} needs rows to draw minibatches from.")
    if not callable(log_density):
        raise TypeError(f"log_density must be a function, but is {log_density!r}.")
    length, seed = RunLength(chains, warmup, draws, thin).checked(), arguments.random_seed(seed)
    points = arrays.finite_numbers("init", np.atleast_2d(arrays.as_array("init", init)))
    if points.ndim != 2 or len(points) not in (1, chains) or not points.size:
        raise ValueError(f"init has shape {np.shape(init)}, but needs (size,) or ({chains}, size).")
    origin, compiled = points.mean(axis=0, dtype=np.float64), hasattr(log_density, "native_name")
    backend = backends.choose_local("cpu", threads if compiled else threads or 1)
    if compiled:
        from saltus.backends.user_code import density_callback
    callback = (density_callback if compiled else _of_python)(log_density, origin)
    program, ones = Program.of_density(len(origin), callback), np.ones(len(origin))
    require_memory(program, _NO_ROWS, backend, chains, length.kept, draws_for_directions(program))

    offsets = np.broadcast_to(points - origin, (chains, len(origin)))
    state = State.start(sampler, length, Chains.at(offsets, np.empty((chains, 0)), seed), False)
    status, sink = Status(total=warmup + draws), Sink(state)
    engine = backend.engine(program, status.cancel)
    first = evaluate(engine, _NO_ROWS, offsets, np.empty(0))
    if not (np.isfinite(first.log_density).all() and np.isfinite(first.weight_gradient).all()):
        raise ValueError("The log density, or its gradient, is not finite at init.")
    tuner = FullBatchWarmup(program, state, Guesses(ones, ones, np.empty(0)), sampler.dynamics())
    run = Run(_NO_ROWS, engine, _CORES, program.products, state, tuner, sink, status)
    supervise(run, status, arguments.flag("progress", progress))
    trace = sink.draws(state.kept)
    return DensityDraws(origin + trace.weights, statistics_of(state, trace))
