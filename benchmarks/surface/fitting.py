"""Every method's whole public call on the default priors, beside the same steps in JAX."""

import functools
import math
from collections.abc import Callable, Iterator
from unittest import mock

import saltus as sl
from benchmarks.kernels import contenders as full
from benchmarks.kernels.shapes import Shape
from benchmarks.minibatch import contenders as batched
from benchmarks.surface import peers
from benchmarks.timing import Race, best_of, timed
from saltus.approximations import curvature
from saltus.backends.backend import Backend
from saltus.backends.contract import Engine

_PEER_SECONDS, _BATCH = 0.1, 128
_OPTIONS = {"threads": 1, "progress": False}
# What JAX does for these is what it does for MAP.
_ADAM = ("MLE", "MAP", "Laplace", "Evidence")


def _seconds_a_step(run: full.Stepper, flops: float) -> float:
    steps = max(round(_PEER_SECONDS / (flops / 5e10 + 5e-6)), 3)
    run.prepare(steps)
    return best_of(2, run, steps) / steps


class _Counting:
    """An engine that counts the gradients of its chains."""

    def __init__(self, engine: Engine, counts: list[float]) -> None:
        self._engine, self._counts = engine, counts

    def __getattr__(self, name: str):
        return getattr(self._engine, name)

    def advance(self, data, chains, dynamics, trace, slots) -> None:
        self._engine.advance(data, chains, dynamics, trace, slots)
        self._counts.append(trace.statistic("n_steps")[:, slots].sum())

    def optimize(self, data, chains, schedule) -> None:
        self._engine.optimize(data, chains, schedule)
        self._counts.append(schedule.rates.size)


def _samplers(shape: Shape) -> Iterator[Race]:
    """The peer takes as many bare leapfrog steps as warm-up and sampling did."""
    leapfrog = min(_seconds_a_step(full.jax_scan(shape, f), shape.flops) for f in (False, True))
    gradients, engine = max(0.7 / (shape.flops / 1e11 + 2e-6), 500), Backend.engine
    for sampler in (sl.MAMS(), sl.HMC(), sl.NUTS(max_tree_depth=6), sl.MCLMC()):
        length, counts = min(math.ceil(gradients / 2 / sampler.max_steps), 500), []
        options = {"chains": 1, "warmup": length, "draws": length} | _OPTIONS
        with mock.patch.object(Backend, "engine", lambda *a, c=counts: _Counting(engine(*a), c)):
            seconds = timed(sl.sample, shape.model(True), *shape.data(), sampler, **options)[1]
        yield Race(type(sampler).__name__, seconds, sum(counts) * leapfrog)


def _with_curvatures(shape: Shape, run: Callable[[], object]) -> tuple[float, float]:
    """The run's seconds, and JAX's for the same Gauss-Newton matrices."""
    with (
        mock.patch.object(curvature, "gauss_newton", wraps=curvature.gauss_newton) as whole,
        mock.patch.object(curvature, "Kronecker", wraps=curvature.Kronecker) as factored,
    ):
        seconds = timed(run)[1]
    return seconds, sum(
        peers.curvature_seconds(shape, call.args[2].rows, spy is whole)
        for spy in (whole, factored)
        for call in spy.call_args_list
    )


def _on_minibatches(shape: Shape) -> Iterator[Race]:
    batch = min(_BATCH, shape.rows)
    flops = shape.flops / shape.rows * (batch + 40)
    steps = batched.whole_epochs(shape, batch, max(round(0.3 / (flops / 1e11 + 2e-6)), 5000))

    @functools.cache
    def peer(method: str) -> float:
        generators = ("threefry2x32",) + ("unsafe_rbg",) * (method not in ("MAP", "Ensemble"))
        runs = (batched.jax_scan(method, shape, batch, each) for each in generators)
        return steps * min(_seconds_a_step(run, 4 * flops) for run in runs)

    for method in ("SGHMC", "SGLD", "VI", "Dropout", "Ensemble", *_ADAM):
        if method == "Dropout" and len(shape.widths) == 2:
            continue
        run = functools.partial(batched.saltus(method, shape, batch, learned=True), steps)
        ours, curvatures = _with_curvatures(shape, run)
        yield Race(method, ours, peer("MAP" if method in _ADAM else method) + curvatures)


def races(shape: Shape) -> Iterator[Race]:
    yield from _samplers(shape)
    yield from _on_minibatches(shape)
