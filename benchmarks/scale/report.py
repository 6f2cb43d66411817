"""What checkpoints, workers, the JAX bridge and a custom likelihood cost."""

import math
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from scipy import stats

import saltus as sl
from benchmarks.kernels.shapes import STANDARD, STEP_SIZE, Shape
from benchmarks.scale import workers
from benchmarks.tables import print_table
from benchmarks.timing import best_of
from saltus import likelihoods


def checkpoints() -> None:
    rows = []
    for name, transitions in (("concrete", 1500), ("digits", 100)):
        shape = STANDARD[name]
        model, data = shape.model(), shape.data()

        def run(on_disk: bool, model=model, data=data, length=transitions) -> None:
            with tempfile.TemporaryDirectory() as folder:
                sl.sample(
                    model,
                    *data,
                    warmup=length,
                    draws=length,
                    directory=folder if on_disk else None,
                    progress=False,
                )

        plain, kept = np.min(
            [[best_of(1, run, on_disk) for on_disk in (False, True)] for _ in range(2)], axis=0
        )
        rows.append([shape, f"{plain:.2f}", f"{kept:.2f}", f"{kept / plain - 1:+.1%}"])
    print_table("Checkpoints", ["rows x layers", "in memory, s", "in a directory, s", "cost"], rows)


def _gaussian(y, f):
    return -((y - f) ** 2) / 2, y - f


def _poisson(y, f):
    mean = math.exp(f)
    return y * f - mean, y - mean


def custom() -> None:
    pairs = {
        "Gaussian": (likelihoods.Gaussian(1.0), likelihoods.Custom(_gaussian, stats.norm)),
        "Poisson": (
            likelihoods.Poisson(),
            likelihoods.Custom(_poisson, lambda f: stats.poisson(np.exp(f))),
        ),
    }
    rows = []
    for shape, draws in (
        (STANDARD["concrete"], 400),
        (STANDARD["protein"], 6),
        (Shape(20_011, (45, 1), "tanh"), 60),
    ):
        X, y = shape.data()
        row = [shape]
        for pair in pairs.values():
            models = [sl.Model(shape.model().network, sl.priors.Normal(1.0), each) for each in pair]
            options = {"chains": 1, "warmup": 0, "draws": draws, "threads": 1, "progress": False}
            built_in, own = (
                best_of(
                    3,
                    sl.sample,
                    model,
                    X,
                    np.round(np.abs(y)),
                    sl.HMC(steps=100, step_size=STEP_SIZE),
                    **options,
                )
                for model in models
            )
            row.append(f"{own / built_in:.2f}")
        rows.append(row)
    print_table(
        "A custom likelihood's time, over the built-in one's", ["rows x layers", *pairs], rows
    )


def bridge() -> None:
    subprocess.run([sys.executable, "-m", "benchmarks.scale.bridge"], check=True)


PARTS = {"checkpoints": checkpoints, "custom": custom, "workers": workers.report, "bridge": bridge}


def main(arguments: list[str]) -> None:
    warnings.simplefilter("ignore", sl.SamplingWarning)
    for name in arguments or PARTS:
        PARTS[name]()
