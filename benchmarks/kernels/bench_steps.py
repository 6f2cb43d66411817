"""Leapfrog steps a second. ``python -m benchmarks kernels`` runs this and prints the table."""

import functools
import os

import pytest

from benchmarks.kernels import contenders
from benchmarks.kernels.shapes import SHAPES, STANDARD
from saltus.backends.backend import instruction_sets

CONTENDERS = {
    **{
        name: functools.partial(contenders.saltus, instruction_set=name)
        for name in instruction_sets()
    },
    "numba": functools.partial(contenders.saltus, backend="numba"),
    "jax-rows": functools.partial(contenders.jax_scan, features_first=False),
    "jax-features": functools.partial(contenders.jax_scan, features_first=True),
    "pytorch": contenders.pytorch,
}
if len(instruction_sets()) > 1:
    del CONTENDERS["baseline"]
# Roughly how many times slower than the fastest, so that no round takes much longer than another.
SLOWDOWN = {"numba": 3, "pytorch": 20, "jax-rows": 3, "jax-features": 3}


def _time(benchmark, run, shape, slowdown=1, chains=1):
    seconds_a_step = slowdown * chains * (shape.flops / 1.5e11 + 2e-6)
    # sl.sample also checks and standardises the data, which a real run pays for over many steps.
    least = 3 if slowdown <= 1 else 1
    steps = contenders.TRAJECTORY * max(round(0.6 / seconds_a_step / contenders.TRAJECTORY), least)
    getattr(run, "prepare", lambda steps: None)(steps)
    quick = steps * seconds_a_step / slowdown < 2
    benchmark.extra_info["steps"] = steps * chains
    benchmark.pedantic(run, args=(steps,), rounds=3 if quick else 1)


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    """Imports and Numba's compilation are not timed, as JAX's compilation is not."""
    for backend in ("auto", "numba"):
        contenders.saltus(SHAPES["few-rows"], backend=backend)(4 * contenders.TRAJECTORY)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("shape", SHAPES)
def bench_one_core(benchmark, shape, contender):
    assert not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) == 1
    run = CONTENDERS[contender](SHAPES[shape])
    _time(benchmark, run, SHAPES[shape], SLOWDOWN.get(contender, 1))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("shape", "chains"),
    [("bike", 1), ("protein", 1), ("covertype", 1), ("images", 1), ("yacht", 8), ("digits", 8)],
)
def bench_scaling(benchmark, shape, chains, threads):
    run = contenders.saltus(STANDARD[shape], threads=threads, chains=chains)
    _time(benchmark, run, STANDARD[shape], slowdown=0.5, chains=chains)
