"""What a run leaves behind, in the kernels' own form."""

from dataclasses import dataclass

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import Draws
from saltus.model.problem import Data, Problem
from saltus.posterior.mixture import Mixture


@dataclass(frozen=True)
class Record:
    problem: Problem
    backend: Backend
    weights: np.ndarray  # float32 [chain, draw, size], standardised
    scales: np.ndarray  # [chain, draw, scale], standardised
    stats: dict[str, np.ndarray]  # each [chain, draw]
    method: str
    exact: bool
    seconds: float
    superchains: int | None = None  # runs of neighbouring chains that started together

    def mixture(self, data: Data, chosen: np.ndarray | slice = slice(None)) -> Mixture:
        """All draws at these rows, or those ``chosen`` by their number, chain after chain."""
        weights = self.weights.reshape(-1, self.weights.shape[-1])[chosen]
        scales = self.scales.reshape(-1, self.scales.shape[-1])[chosen]
        draws = Draws(weights, self.problem.table.noise_scales(scales))
        return Mixture(self.problem, self.backend, draws, data)


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """The middles of at most ``most`` equal parts of ``range(total)``."""
    count = min(total, most)
    return (2 * np.arange(count) + 1) * total // (2 * count)
