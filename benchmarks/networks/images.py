"""The default classifier on Fashion-MNIST, beside a PyTorch ensemble that gets the same time."""

import time
import warnings

import numpy as np

import saltus as sl
from benchmarks import datasets
from benchmarks.networks import peers
from benchmarks.tables import print_table
from benchmarks.timing import timed, use_cores

_CORES, _MEMBERS, _BATCH = 2, 5, 128
_RATE, _DECAY = 3e-3, 0.05  # of AdamW


def _ensemble(network, X: np.ndarray, y: np.ndarray, seconds: float):
    """Of the same network. Each member's rate follows a cosine through its share of the time."""
    import torch

    torch.set_num_threads(_CORES)
    graph, members = network.graph(X.shape[1:], 10), []
    center, sd, labels = X.mean(), X.std(), torch.tensor(y).long()
    groups = {name: each for op in graph.operations for name, each in op.parameters.items()}
    for seed in range(_MEMBERS):
        random = np.random.default_rng(seed)
        start = {
            name: np.float32(
                (each.role == "weight") * random.uniform(-1, 1, each.shape) / each.fan_in**0.5
            )
            for name, each in groups.items()
        }
        prepare, forward, parameters = peers.torch_network(graph, start, channels_last=True)
        inputs = prepare(np.float32((X - center) / sd))
        optimizer = torch.optim.AdamW(parameters, _RATE, weight_decay=_DECAY, fused=True)
        began, batches = time.perf_counter(), []
        while (share := (time.perf_counter() - began) * _MEMBERS / seconds) < 1:
            batches = batches or np.array_split(random.permutation(len(y)), len(y) // _BATCH)
            rows = batches.pop()
            optimizer.param_groups[0]["lr"] = (
                _RATE * min(20 * share, 1) * np.cos(np.pi * share / 2) ** 2
            )
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(forward(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        members.append(forward)

    @torch.no_grad()
    def predict_proba(X: np.ndarray) -> np.ndarray:
        pieces = prepare(np.float32((X - center) / sd)).split(_BATCH)
        return np.mean([torch.cat([f(p) for p in pieces]).softmax(1).numpy() for f in members], 0)

    return predict_proba


def _scores(proba: np.ndarray, y: np.ndarray) -> list[str]:
    """Calibration error is over 15 equal bins of the top probability."""
    right, top = proba.argmax(axis=1) == y, proba.max(axis=1)
    gaps = np.bincount(np.minimum(15 * top, 14).astype(int), right - top)
    nll = -np.log(proba[np.arange(len(y)), y]).mean()
    return [f"{value:.4f}" for value in (right.mean(), nll, np.abs(gaps).sum() / len(y))]


def main(sizes: list[int], validate: bool) -> None:
    """With ``validate``, the last 4,000 training images stand in for the test set."""
    use_cores(_CORES)
    X, y, X_test, y_test = datasets.fashion_mnist()
    X, X_test, rows = X.reshape(-1, 28, 28, 1), X_test.reshape(-1, 28, 28, 1), []
    if validate:
        X, y, X_test, y_test = X[:-4000], y[:-4000], X[-4000:], y[-4000:]
    for size in sizes:
        with warnings.catch_warnings(record=True) as caught:
            fit, seconds = timed(sl.BNNClassifier().fit, X[:size], y[:size])
        for each in caught:
            print(each.message)
        contenders = {"Saltus": (fit.predict_proba, seconds)}
        if size < len(y):
            network = fit.posterior_.model.network
            contenders["PyTorch ensemble"] = timed(_ensemble, network, X[:size], y[:size], seconds)
        for name, (predict_proba, seconds) in contenders.items():
            proba, predicting = timed(predict_proba, X_test)
            rows.append(
                [
                    f"{len(y[:size]):,}",
                    name,
                    *_scores(proba, y_test),
                    f"{seconds:.0f}",
                    f"{predicting:.0f}",
                ]
            )
    header = ["images", "model", "accuracy", "NLL", "calibration error", "fit, s", "predict, s"]
    print_table("Fashion-MNIST on two cores", header, rows)
