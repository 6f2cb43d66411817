"""What a run leaves behind, in the kernels' own form."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import Draws
from saltus.model.data import Data
from saltus.model.problem import Problem, Setup
from saltus.posterior.mixture import Mixture

_VALUES_FOR_SDS = 1 << 20


class Digest(NamedTuple):
    """What a stored run keeps in place of its training rows."""

    rows: int
    input_sds: np.ndarray  # as the network saw them
    fingerprint: str
    diagnosis: Any = None

    @classmethod
    def of(cls, problem: Problem) -> "Digest":
        return cls(problem.data.rows, _input_sds(problem), problem.data.fingerprint())

    def check(self, other: "Digest", subject: str) -> None:
        if other.fingerprint != self.fingerprint:
            raise ValueError(
                f"{subject} was fitted to other data. Give the same X, y, sample_weight and "
                f"y_error, in the same order: it had {self.rows:,} rows that count, and these are "
                f"{other.rows:,}."
            )


def _input_sds(problem: Problem) -> np.ndarray:
    data, most = problem.data, _VALUES_FOR_SDS // int(problem.table.widths[0]) + 4096
    return np.sqrt(data.some_rows(evenly_spaced(data.rows, most)).input_moments()[1])


class Continuation(Protocol):
    def extend(self, record: "Record", draws: int, progress: bool) -> "Record": ...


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
    continuation: Continuation | None = None  # of chains
    directory: Path | None = None  # whose files the draws are maps of, draw after draw

    @property
    def training(self) -> Problem:
        if not isinstance(self.problem, Problem):
            raise ValueError(
                "This needs the training rows, which this posterior does not hold. "
                "Use posterior.with_data(X, y) first."
            )
        return self.problem

    @property
    def data(self) -> Data:
        return self.training.data

    @property
    def rows(self) -> int:
        return self.data.rows if self.digest is None else self.digest.rows

    def input_sds(self) -> np.ndarray:
        return _input_sds(self.training) if self.digest is None else self.digest.input_sds

    def _by_draw(self) -> bool:
        return not self.weights.flags.c_contiguous

    def draws(self, chosen: np.ndarray | None = None) -> Draws:
        """Those ``chosen`` by their number, chain after chain; or all, in the order of storage."""
        if chosen is not None:
            index = np.divmod(chosen, self.weights.shape[1])
            weights, scales = self.weights[index], self.scales[index]
        else:
            stored = (
                a.swapaxes(0, 1) if self._by_draw() else a for a in (self.weights, self.scales)
            )
            weights, scales = (array.reshape(-1, array.shape[-1]) for array in stored)
        center = self.center if self.linearised else None
        return Draws(weights, self.problem.table.noise_scales(scales), center)

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """[chain, draw, ...], from values for all draws in the order of storage."""
        chains, draws = self.weights.shape[:2]
        if self._by_draw():
            return values.reshape(draws, chains, *values.shape[1:]).swapaxes(0, 1)
        return values.reshape(chains, draws, *values.shape[1:])

    def mixture(self, data: Data, chosen: np.ndarray | None = None) -> Mixture:
        return Mixture(self.problem, self.backend, self.draws(chosen), data)


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """The middles of at most ``most`` equal parts of ``range(total)``."""
    count = min(total, most)
    return (2 * np.arange(count) + 1) * total // (2 * count)
