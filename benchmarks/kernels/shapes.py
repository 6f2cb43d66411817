"""The networks whose leapfrog steps are timed. Only shapes matter, so the data are generated."""

from typing import NamedTuple

import numpy as np

import saltus as sl
from saltus import likelihoods, priors


class Shape(NamedTuple):
    """One output means a Gaussian likelihood, two a heteroscedastic one, and more a softmax."""

    rows: int
    widths: tuple[int, ...]
    activation: str
    binary: bool = False  # whether two outputs are a softmax too

    @property
    def has_labels(self) -> bool:
        return self.binary or self.widths[-1] > 2

    def __str__(self) -> str:
        return f"{self.rows:,} x {'-'.join(map(str, self.widths))} {self.activation}"

    @property
    def flops(self) -> int:
        """In the matrix products of one gradient. The first layer has no backward product."""
        sizes = [m * n for m, n in zip(self.widths, self.widths[1:], strict=False)]
        return 2 * self.rows * (3 * sum(sizes) - sizes[0])

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        X = random.standard_normal((self.rows, self.widths[0]), dtype=np.float32)
        if self.has_labels:
            return X, np.arange(self.rows) % self.widths[-1]
        return X, np.sin(X[:, 0]) + random.standard_normal(self.rows, dtype=np.float32) / 3

    def model(self, learned: bool = False) -> sl.Model:
        """With fixed unit scales the peers do the same work. Learned ones are the default."""
        noise = likelihoods.Gaussian() if learned else likelihoods.Gaussian(1.0)
        likelihood = noise if self.widths[-1] == 1 else likelihoods.Heteroscedastic()
        return sl.Model(
            sl.MLP(self.widths[1:-1], self.activation),
            None if learned else priors.Normal(1.0),
            likelihoods.Categorical() if self.has_labels else likelihood,
        )

    def start(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's weights, inputs by outputs, and biases."""
        random = np.random.default_rng(1)
        return [
            (random.normal(0, m**-0.5, (m, n)).astype(np.float32), np.zeros(n, np.float32))
            for m, n in zip(self.widths, self.widths[1:], strict=False)
        ]


STANDARD = {
    "yacht": Shape(277, (6, 50, 1), "tanh"),
    "concrete": Shape(927, (8, 50, 1), "tanh"),
    "airfoil": Shape(1052, (5, 16, 16, 2), "relu"),
    "bike": Shape(12165, (13, 16, 16, 16, 2), "relu"),
    "digits": Shape(1257, (64, 100, 10), "tanh"),
    "protein": Shape(41157, (9, 100, 1), "relu"),
    "covertype": Shape(100_000, (54, 128, 128, 7), "relu"),
    "images": Shape(10_000, (784, 256, 10), "relu"),
}
# Awkward shapes, which the kernels' block and tile sizes were not fitted to.
UNTUNED = {
    "few-rows": Shape(37, (11, 29, 1), "tanh"),
    "few-rows-wide": Shape(37, (40, 150, 90, 3), "relu"),
    "odd-widths": Shape(3001, (17, 53, 31, 5), "silu"),
    "five-layers": Shape(2222, (7, 21, 19, 23, 13, 27, 1), "tanh"),
    "gelu": Shape(5003, (30, 77, 2), "gelu"),
    "linear": Shape(20_011, (45, 1), "tanh"),
}
SHAPES = STANDARD | UNTUNED
STEP_SIZE = 1e-6  # so small that no trajectory diverges and ends early
