"""Runs bench_steps.py under pytest-benchmark, and prints the comparison."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.kernels.peak import peak_flops
from benchmarks.kernels.shapes import SHAPES, STANDARD, UNTUNED
from benchmarks.tables import print_table
from saltus.backends.backend import instruction_sets


def _measure(selection: str, cores: int, extra: list[str]) -> dict[tuple, float]:
    """Steps a second, in the best round, by benchmark and parameters."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.json"
        options = f"-q -p no:cacheprovider -o python_functions=bench_* -W ignore -k {selection}"
        command = [sys.executable, "-m", "pytest", Path(__file__).with_name("bench_steps.py")]
        command += [*options.split(), "--benchmark-quiet", f"--benchmark-json={results}", *extra]
        subprocess.run(command, check=True, preexec_fn=lambda: os.sched_setaffinity(0, allowed))
        benchmarks = json.loads(results.read_text())["benchmarks"]
    return {
        tuple(value for _, value in sorted(each["params"].items())): each["extra_info"]["steps"]
        / each["stats"]["min"]
        for each in benchmarks
    }


def _one_core_table(title: str, names: list[str], rates: dict, peaks: dict) -> None:
    best, *others = instruction_sets()
    builds = [best, *(name for name in others if name != "baseline")]
    header = ["shape", "rows x layers", "JAX µs"]
    header += [f"{build} {column}" for build in builds for column in ("µs", "x JAX", "of peak")]
    rows, ratios = [], []
    for name in names:
        jax = max(rates["jax-rows", name], rates["jax-features", name])
        row = [name, SHAPES[name], f"{1e6 / jax:,.1f}"]
        for build in builds:
            rate = rates[build, name]
            share = rate * SHAPES[name].flops / peaks[build]
            row += [f"{1e6 / rate:,.1f}", f"{rate / jax:.2f}", f"{share:.0%}"]
        twin = rates["numba", name] / rates["pytorch", name]
        rows.append([*row, f"{1e6 / rates['numba', name]:,.1f}", f"{twin:.2f}"])
        ratios.append([*(rates[build, name] / jax for build in builds), twin])
    *means, twin = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    rows.append(["geometric mean", "", "", *(c for m in means for c in ("", m, "")), "", twin])
    print_table(title, [*header, "Numba µs", "Numba x PyTorch"], rows)


def _import_seconds() -> float:
    code = "import time; t = time.perf_counter(); import saltus; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def main(arguments: list[str]) -> None:
    rates = _measure("bench_one_core", 1, arguments)
    peaks = {name: peak_flops(name) for name in instruction_sets()}
    scaling = _measure("bench_scaling", 2, arguments)

    _one_core_table("One leapfrog step on one core", list(STANDARD), rates, peaks)
    _one_core_table("The same, on awkward shapes", list(UNTUNED), rates, peaks)
    print_table(
        "Two cores against one",
        ["shape", "chains", "speed-up"],
        [
            [name, chains, f"{rate / scaling[chains, name, 1]:.2f}"]
            for (chains, name, threads), rate in scaling.items()
            if threads == 2
        ],
    )
    print("\nPeak GFLOP/s:", ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in peaks.items()))
    print(f"import saltus: {_import_seconds():.2f} s")
