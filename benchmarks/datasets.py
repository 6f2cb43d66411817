"""The public data sets that the benchmarks read from the folder named by ``SALTUS_DATA``."""

import gzip
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split


class Split(NamedTuple):
    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def folder(name: str) -> Path:
    """The folder of one data set."""
    root = os.environ.get("SALTUS_DATA")
    if root is None or not (Path(root) / name).is_dir():
        raise SystemExit(
            f"This benchmark needs the data set {name!r}: set SALTUS_DATA to a folder that "
            "holds it. docs/benchmarks.md says where to get it."
        )
    return Path(root) / name


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and target of a data set whose table has a header row and the target last."""
    (path,) = folder(name).glob("sample.csv*" if name == "covertype" else "data.csv*")
    frame = pd.read_csv(path)
    return frame.iloc[:, :-1].to_numpy(dtype=np.float64), frame.iloc[:, -1].to_numpy()


def uci_split(name: str, index: int) -> Split:
    """One of Hernández-Lobato and Adams's (2015) splits of a UCI regression set."""
    X, y = table(name)
    line = (folder(name) / "test_splits.csv").read_text().splitlines()[index]
    test = np.zeros(len(y), dtype=bool)
    test[[int(row) for row in line.split(",")]] = True
    return Split(X[~test], y[~test], X[test], y[test])


def stratified(X: np.ndarray, y: np.ndarray, seed: int = 0, test_size: float = 0.3) -> Split:
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=test_size, random_state=seed, stratify=y
    )
    return Split(X_train, y_train, X_test, y_test)


def fashion_mnist() -> Split:
    """Xiao, Rasul and Vollgraf's (2017) images, from Debian's dataset-fashion-mnist."""
    root = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not root.is_dir():
        raise SystemExit(
            "Install dataset-fashion-mnist, or set FASHION_MNIST to its four files' folder."
        )

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((root / f"{name}-ubyte.gz").read_bytes())[header:], np.uint8
        )

    parts = [
        (read(f"{part}-images-idx3", 16).reshape(-1, 784), read(f"{part}-labels-idx1", 8))
        for part in ("train", "t10k")
    ]
    return Split(*parts[0], *parts[1])
