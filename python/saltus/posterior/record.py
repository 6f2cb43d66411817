"""What a run leaves behind, in the kernels' own form."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import Draws
from saltus.model.data import Data
from saltus.model.problem import Problem, Setup
from saltus.posterior.mixture import Mixture

_VALUES_FOR_SDS = 1 << 20


class Digest(NamedTuple):
    """What a saved run keeps in place of its training rows."""

    rows: int
    input_sds: np.ndarray
    diagnosis: Any


@dataclass(frozen=True)
class Record:
    problem: Setup  # a `Problem`, unless the run was loaded
    backend: Backend
    weights: np.ndarray  # float32 [chain, draw, size], standardised
    scales: np.ndarray  # [chain, draw, scale], standardised
    stats: dict[str, np.ndarray]  # each [chain, draw]
    method: str
    exact: bool
    seconds: float
    # Where the draws come from: Markov chains, a known distribution, or an optimiser.
    origin: Literal["chains", "distribution", "optimum"] = "chains"
    superchains: int | None = None  # runs of neighbouring chains that started together
    info: dict[str, Any] = field(default_factory=dict)  # what the method has to report
    center: np.ndarray | None = None  # float32 [size], of a fitted distribution
    linearised: bool = False  # whether draws predict through the network linearised there
    digest: Digest | None = None

    @property
    def data(self) -> Data:
        if not isinstance(self.problem, Problem):
            raise ValueError(
                "This needs the training rows, which a saved file does not hold. "
                "Use posterior.with_data(X, y) first."
            )
        return self.problem.data

    @property
    def rows(self) -> int:
        return self.data.rows if self.digest is None else self.digest.rows

    def input_sds(self) -> np.ndarray:
        """As the network saw them in training."""
        if self.digest is not None:
            return self.digest.input_sds
        most = _VALUES_FOR_SDS // int(self.problem.table.widths[0]) + 4096
        return np.sqrt(self.data.some_rows(evenly_spaced(self.rows, most)).input_moments()[1])

    def mixture(self, data: Data, chosen: np.ndarray | slice = slice(None)) -> Mixture:
        """All draws at these rows, or those ``chosen`` by their number, chain after chain."""
        weights = self.weights.reshape(-1, self.weights.shape[-1])[chosen]
        scales = self.scales.reshape(-1, self.scales.shape[-1])[chosen]
        center = self.center if self.linearised else None
        draws = Draws(weights, self.problem.table.noise_scales(scales), center)
        return Mixture(self.problem, self.backend, draws, data)


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """The middles of at most ``most`` equal parts of ``range(total)``."""
    count = min(total, most)
    return (2 * np.arange(count) + 1) * total // (2 * count)
