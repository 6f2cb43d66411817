"""``sl.sample_density``: Saltus's samplers on any log density."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends import Backend
from saltus.backends.relay import Relay
from saltus.inference.memory import require_memory
from saltus.inference.run import Checkpoint, Memory, Run
from saltus.inference.sample import check_length
from saltus.inference.samplers import MAMS, Langevin, Sampler
from saltus.inference.scales import evaluate
from saltus.model import arguments, arrays
from saltus.model.likelihoods import Gaussian
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.model.priors import Normal
from saltus.model.problem import prepare
from saltus.model.table import Table
from saltus.posterior.convergence import agreement

# To the kernels, the density is the likelihood of a linear model whose prior is flat.
_FLAT = Model(MLP((), bias=False), Normal(arguments.LARGEST), Gaussian(1.0), standardize=False)
_CORES = 1e-3  # keeps calls short, since the density's cost is unknown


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


class _Venue(NamedTuple):
    relay: Relay
    backend: Backend
    cores: float = _CORES

    def engine(self, table: Table, cancel: np.ndarray | None = None) -> Any:
        return self.relay.engine(self.backend, table, cancel)


def _of_python(log_density: Callable[..., Any], origin: np.ndarray, table: Table) -> Relay:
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

    return Relay.of_python(table, one_pass)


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
    if isinstance(sampler, Langevin):
        raise ValueError(f"sl.{type(sampler).__name__} needs rows to draw minibatches from.")
    if not callable(log_density):
        raise TypeError(f"log_density must be a function, but is {log_density!r}.")
    length, seed = check_length(chains, warmup, draws, thin), arguments.random_seed(seed)
    points = arrays.finite_numbers("init", np.atleast_2d(arrays.as_array("init", init)))
    if points.ndim != 2 or len(points) not in (1, chains) or not points.size:
        raise ValueError(f"init has shape {np.shape(init)}, but needs (size,) or ({chains}, size).")
    origin, compiled = points.mean(axis=0, dtype=np.float64), hasattr(log_density, "native_name")
    backend = backends.choose("cpu", threads if compiled else threads or 1)
    problem = prepare(_FLAT, np.ones((1, len(origin))), [0.0], None)
    require_memory(problem, backend, chains, length.kept)
    if compiled:
        from saltus.backends.compiled import density_callback

        venue = _Venue(density_callback(log_density, origin), backend)
    else:
        venue = _Venue(_of_python(log_density, origin, problem.table), backend)

    checkpoint = Checkpoint.start(
        problem, sampler, length, np.broadcast_to(points - origin, (chains, len(origin))), seed
    )
    state = checkpoint.state.chains
    first = evaluate(venue.engine(problem.table), problem.data, state.weights, state.scales[0])
    if not (np.isfinite(first.log_density).all() and np.isfinite(first.weight_gradient).all()):
        raise ValueError("The log density, or its gradient, is not finite at init.")
    record = Run(problem, backend, checkpoint, Memory(checkpoint), venue).go(
        arguments.flag("progress", progress)
    )
    flat_density = (
        -len(origin) * math.log(arguments.LARGEST) - (len(origin) + 1) * math.log(2 * math.pi) / 2
    )
    record.stats["lp"] -= flat_density
    if "energy" in record.stats:
        record.stats["energy"] += flat_density
    return DensityDraws(origin + record.weights, record.stats)
