"""Fits generated rows from a memory map, and watches the memory that the process itself owns."""

import re
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np

import saltus as sl
from benchmarks.scores import coverage
from benchmarks.timing import timed

INPUTS, PIECE = 20, 100_000
MODEL = sl.Model(sl.MLP((32,)))


def _generated(rows: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    X = random.standard_normal((rows, INPUTS), dtype=np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + random.normal(0, 0.3, rows)


def _mapped(folder: Path, rows: int) -> list[np.ndarray]:
    paths, random = (folder / "X.npy", folder / "y.npy"), np.random.default_rng(0)
    X = np.lib.format.open_memmap(paths[0], "w+", np.float32, (rows, INPUTS))
    y = np.lib.format.open_memmap(paths[1], "w+", np.float32, (rows,))
    for first in range(0, rows, PIECE):
        X[first : first + PIECE], y[first : first + PIECE] = _generated(PIECE, random)
    X.flush()
    return [np.load(path, mmap_mode="r") for path in paths]


def _watch(peak: list[int], done: threading.Event) -> None:
    """Mapped pages belong to the operating system's cache, so only anonymous ones count."""
    while not done.wait(0.002):
        peak[0] = max(
            peak[0], int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        )


def _fit(method: str, X, y, epochs: int) -> sl.Posterior:
    if method == "VI":
        return sl.approximate(MODEL, X, y, sl.VI(epochs=epochs), progress=False)
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        options = {"chains": 2, "warmup": 4, "draws": epochs - 4, "progress": False}
        return sl.sample(MODEL, X, y, sl.SGHMC(), **options)


def measure(method: str, rows: int) -> list[str]:
    """An epoch's time is the difference between a run of 12 and one of 6."""
    peak, done = [0], threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        X, y = _mapped(Path(folder), rows)
        threading.Thread(target=_watch, args=(peak, done), daemon=True).start()
        _fit(method, X[:1000], y[:1000], 6)
        short = timed(_fit, method, X, y, 6)[1]
        posterior, long = timed(_fit, method, X, y, 12)
        done.set()
    X, y = _generated(10_000, np.random.default_rng(1))
    epoch = (long - short) / 6
    cells = f"{long:.1f}", f"{epoch:.2f}", f"{1e9 * epoch / rows:.0f}", f"{peak[0] / 1024:.0f}"
    return [method, f"{rows:,}", *cells, f"{coverage(posterior.predict(X), y):.1%}"]
