"""What ten times the rows, draws or chains costs."""

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path

import saltus as sl
from benchmarks.kernels.shapes import STEP_SIZE, Shape
from benchmarks.tables import print_table
from benchmarks.timing import best_of

_WIDTHS = (6, 14, 1)


def _peak_megabytes(action: Callable[[], object]) -> float:
    def status(key: str) -> float:
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    # Memory that earlier work has freed would otherwise be used again unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    action()
    return status("VmHWM") - before


def _sampling(rows: int, draws: int, chains: int) -> tuple[Callable[[], sl.Posterior], float]:
    """The call, and the megabytes of one float32 copy of its data and its result."""
    shape = Shape(rows, _WIDTHS, "tanh")
    options = {"chains": chains, "warmup": 0, "draws": draws, "threads": 1, "progress": False}
    sampler = sl.HMC(steps=10, step_size=STEP_SIZE)
    call = functools.partial(sl.sample, shape.model(True), *shape.data(), sampler, **options)
    return call, 4 * (rows * (_WIDTHS[0] + 1) + call().theta.size) / 2**20


def _predicting(rows: int, draws: int, chains: int) -> tuple[Callable[[], object], float]:
    shape = Shape(rows, _WIDTHS, "tanh")
    X, y = shape.data()
    options = {"draws": draws * chains, "threads": 1, "progress": False}
    fit = sl.approximate(shape.model(True), X[:999], y[:999], sl.VI(epochs=60), **options)
    return lambda: fit.predict(X).interval(), (X.nbytes + 16 * rows) / 2**20


def report() -> None:
    cases = (
        ("sample", _sampling, {"rows": 100_000, "draws": 20, "chains": 1}, "rows"),
        ("sample", _sampling, {"rows": 300, "draws": 5000, "chains": 1}, "draws"),
        ("sample", _sampling, {"rows": 300, "draws": 500, "chains": 10}, "chains"),
        ("interval", _predicting, {"rows": 100_000, "draws": 200, "chains": 1}, "rows"),
        ("interval", _predicting, {"rows": 20_000, "draws": 1000, "chains": 1}, "draws"),
    )
    rows = []
    for name, make, sizes, grown in cases:
        small, _ = make(**sizes)
        large, needed = make(**sizes | {grown: 10 * sizes[grown]})
        peak, ratio = _peak_megabytes(large), best_of(2, large) / best_of(3, small)
        rows.append(
            [name, f"{10 * sizes[grown]:,} {grown}", f"{ratio:.1f}", f"{peak:.0f}", f"{needed:.0f}"]
        )
    header = ["call", "at", "times the time of a tenth", "peak MB", "MB of data and results"]
    print_table("Growth", header, rows)
