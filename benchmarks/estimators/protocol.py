"""bde's protocol: one 80/20 split, standardised units, and the NLL of a single Gaussian."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.model_selection import train_test_split

import saltus as sl
from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import timed

EFFORTS = {"airfoil": (0.5, 1, 2, 4), "bikesharing": (1,)}


def _split(name: str) -> datasets.Split:
    X_train, X_test, y_train, y_test = train_test_split(
        *datasets.table(name), test_size=0.2, random_state=0
    )
    X_train, X_test = ((X - X_train.mean(axis=0)) / X_train.std(axis=0) for X in (X_train, X_test))
    y_train, y_test = ((y - y_train.mean()) / y_train.std() for y in (y_train, y_test))
    return datasets.Split(X_train, y_train, X_test, y_test)


def _cells(y: np.ndarray, mean: np.ndarray, sd: np.ndarray, seconds: float) -> list[str]:
    mean, sd = mean.ravel(), sd.ravel()
    scores = np.sqrt(np.mean((mean - y) ** 2)), -stats.norm.logpdf(y, mean, sd).mean()
    return [*(f"{score:.3f}" for score in scores), f"{seconds:.1f}"]


def _bde(python: str, split: datasets.Split) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("data.npz", "result.npz")]
        np.savez(files[0], *split)
        # Isolated, since a module beside the script must not shadow bde's own.
        subprocess.run(
            [python, "-I", Path(__file__).with_name("bde_peer.py"), *files],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return list(np.load(files[1]).values())


def report() -> None:
    rows = []
    for name, efforts in EFFORTS.items():
        split, peer_seconds = _split(name), np.nan
        if name == "airfoil" and (python := os.environ.get("BDE_PYTHON")):
            mean, sd, peer_seconds = _bde(python, split)
            rows.append([name, "bde", *_cells(split.y_test, mean, sd, peer_seconds), ""])
        for effort in efforts:
            fit, seconds = timed(sl.BNNRegressor(effort=effort).fit, split.X_train, split.y_train)
            cells = _cells(split.y_test, *fit.predict(split.X_test, return_std=True), seconds)
            sooner = "" if np.isnan(peer_seconds) else f"{peer_seconds / seconds:.0f}"
            rows.append([name, f"Saltus, effort {effort}", *cells, sooner])
    print_table("bde's protocol", ["data", "fit", "RMSE", "NLL", "s", "times sooner"], rows)
