"""Minibatch steps a second on one core, beside jitted JAX and PyTorch."""

from statistics import geometric_mean

from benchmarks.kernels.contenders import Stepper
from benchmarks.kernels.shapes import STANDARD, Shape
from benchmarks.minibatch import contenders
from benchmarks.tables import print_table
from benchmarks.timing import best_of, use_cores

SHAPES = {name: STANDARD[name] for name in ("bike", "protein", "digits", "covertype", "images")}
BATCHES = (32, 512)
_TRIAL_STEPS = 50


def _seconds_a_step(run: Stepper, steps: int) -> float:
    getattr(run, "prepare", lambda _: None)(steps)
    return best_of(2, run, steps) / steps


def _steps_for(shape: Shape, batch: int, seconds: float) -> int:
    """About what Saltus takes that long for. A step's update costs as much as some 40 rows."""
    return int(seconds / (shape.flops / shape.rows * (batch + 40) / 1.5e11 + batch * 1e-8))


def measure(method: str, shape: Shape, batch: int) -> tuple[float, float, float]:
    """Seconds a step for Saltus, for the better of JAX's two generators, and for PyTorch."""
    # Saltus's time includes reading the data, which longer runs spread.
    steps = contenders.whole_epochs(shape, batch, _steps_for(shape, batch, 1.0))
    ours = _seconds_a_step(contenders.saltus(method, shape, batch), steps)
    generators = ("threefry2x32",) if method == "MAP" else ("threefry2x32", "unsafe_rbg")
    steps = max(_steps_for(shape, batch, 0.06), _TRIAL_STEPS)
    jax = min(
        _seconds_a_step(contenders.jax_scan(method, shape, batch, g), steps) for g in generators
    )
    return ours, jax, _seconds_a_step(contenders.pytorch(method, shape, batch), min(steps, 500))


def main(arguments: list[str]) -> None:
    use_cores(1)
    rows, every = [], []
    for method in arguments or contenders.METHODS:
        for batch in BATCHES:
            times = [measure(method, shape, batch) for shape in SHAPES.values()]
            ratios = [(jax / ours, torch / ours) for ours, jax, torch in times]
            cells = [f"{1e6 * t[0]:,.1f} ({r[0]:.1f})" for t, r in zip(times, ratios, strict=True)]
            means = [f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True)]
            rows.append([method, batch, *cells, *means])
            every += ratios
    means = [f"{geometric_mean(column):.1f}" for column in zip(*every, strict=True)]
    rows.append(["all", "", *[""] * len(SHAPES), *means])
    header = ["method", "batch", *SHAPES, "x JAX", "x PyTorch"]
    print_table("Saltus's µs a step on one core (and how many times faster than JAX)", header, rows)
