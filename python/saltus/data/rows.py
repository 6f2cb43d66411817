"""Standardised rows, in the forms that kernels read. They mirror those in cpp/core/records.hpp."""

import hashlib
import itertools
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from saltus.data import devices
from saltus.data.arrays import PANEL_ROWS, evenly_spaced, panel_runs

# In the order of `Element` in cpp/core/records.hpp.
ELEMENTS = tuple(map(np.dtype, ("f4", "f8", "i1", "u1", "i2", "u2", "i4", "i8")))
_HASHED_VALUES, _VALUES_FOR_SDS = 1 << 18, 1 << 20


class Strided(NamedTuple):
    """Inputs as the user stores them, perhaps on disk. Kernels standardise what they read."""

    values: np.ndarray  # [row, input], with any strides
    center: np.ndarray
    inverse_sd: np.ndarray

    @property
    def element(self) -> int:
        return ELEMENTS.index(self.values.dtype)


class Sparse(NamedTuple):
    """Compressed rows. An input is its entry, if it has one, less its column's offset."""

    starts: np.ndarray  # int64 [row + 1]
    columns: np.ndarray  # int32
    entries: np.ndarray  # float32
    offsets: np.ndarray | None  # float32 [input]
    width: int
    ragged: bool = False  # whether rows are sequences, with an entry for each value of their steps

    def matrix(self) -> Any:
        """The entries, as SciPy's."""
        from scipy import sparse

        used = slice(self.starts[0], self.starts[-1])
        arrays = self.entries[used], self.columns[used], self.starts - self.starts[0]
        return sparse.csr_array(arrays, shape=(len(self.starts) - 1, self.width))

    @classmethod
    def of(cls, matrix: Any, offsets: np.ndarray | None, ragged: bool = False) -> "Sparse":
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
        return cls(
            starts, columns, matrix.data.astype(np.float32), offsets, matrix.shape[1], ragged
        )


class Fact(IntEnum):
    """What is known of a target beside its value. cpp/core/records.hpp describes the first four."""

    UPPER = 0
    SIZE = 1
    CONSTANT = 2
    PRESENT = 3
    # Its ends as they were given, in standardised units.
    GIVEN_LOWER = 4
    GIVEN_UPPER = 5


class Data(NamedTuple):
    rows: int
    # An array is panels, [panel, inputs + 1, PANEL_ROWS], whose last column is ones.
    features: np.ndarray | Strided | Sparse
    targets: np.ndarray | None = None  # [panel, targets + 1, PANEL_ROWS]; the last is the weight
    target_counts: np.ndarray | None = None  # [distinct, 3]: target, value, total weight
    errors: np.ndarray | None = None  # [panel, targets, PANEL_ROWS], known variances
    facts: np.ndarray | None = None  # [panel, fact * targets + target, PANEL_ROWS]

    def fact(self, fact: Fact) -> np.ndarray:
        """[row, target]."""
        assert self.facts is not None
        return unpanel(np.split(self.facts, len(Fact), axis=1)[fact], self.rows).astype(np.float64)

    def part(self, rows: slice) -> "Data":
        """A view of some rows, for prediction. They must start at a panel's start."""
        panels = slice(rows.start // PANEL_ROWS, -(-rows.stop // PANEL_ROWS))
        features = self.features
        if isinstance(features, Strided):
            features = features._replace(values=features.values[rows])
        elif isinstance(features, Sparse):
            features = features._replace(starts=features.starts[rows.start : rows.stop + 1])
        else:
            features = features[panels]
        targets, *rest = (None if a is None else a[panels] for a in (self.targets, *self[4:]))
        return Data(rows.stop - rows.start, features, targets, self.target_counts, *rest)

    def some_rows(self, index: np.ndarray) -> "Data":
        """A copy of any rows. The target counts stay those of all rows."""
        features = self.features
        if isinstance(features, Strided):
            xp = devices.namespace(features.values)
            features = features._replace(values=features.values[xp.asarray(index)])
        elif isinstance(features, Sparse):
            features = Sparse.of(features.matrix()[index], features.offsets, features.ragged)
        else:
            features = _gather(features, index)
        targets, *rest = (
            None if a is None else _gather(a, index) for a in (self.targets, *self[4:])
        )
        if targets is not None:
            targets[-1, -1, (len(index) - 1) % PANEL_ROWS + 1 :] = 0
        return Data(len(index), features, targets, self.target_counts, *rest)

    def weighted(self, factor: float) -> "Data":
        """The same rows, each counting ``factor`` times as much."""
        assert self.targets is not None
        assert self.target_counts is not None
        if factor == 1:
            return self
        targets = self.targets.copy()
        targets[:, -1] *= factor
        return self._replace(targets=targets, target_counts=self.target_counts * [1, 1, factor])

    @property
    def ragged(self) -> bool:
        return isinstance(self.features, Sparse) and self.features.ragged

    @property
    def width(self) -> int:
        """The inputs in a row, or in the longest."""
        features = self.features
        if isinstance(features, Sparse):
            return features.width
        return len(features.center) if isinstance(features, Strided) else features.shape[1] - 1

    @property
    def total_weight(self) -> float:
        assert self.target_counts is not None
        return float(self.target_counts[self.target_counts[:, 0] == 0, 2].sum())

    @property
    def nbytes(self) -> int:
        """Of the inputs."""
        parts = self.features if isinstance(self.features, tuple) else (self.features,)
        return sum(getattr(part, "nbytes", 0) for part in parts)

    def inputs(self) -> np.ndarray:
        """[row, input], dense, so only for a few rows."""
        features = self.features
        if isinstance(features, Strided):
            values = devices.to_host(features.values)
            return ((values - features.center) * features.inverse_sd).astype(np.float32)
        if isinstance(features, Sparse):
            offsets = 0 if features.offsets is None else features.offsets
            return features.matrix().toarray() - offsets
        return unpanel(devices.to_host(features), self.rows)[:, :-1]

    def fingerprint(self) -> str:
        """Of the training rows, whichever dense form they are in."""
        total, features = hashlib.sha256(), self.features
        parts: Any = (
            features[:4]
            if isinstance(features, Sparse)
            else (
                self.part(rows).inputs()
                for rows in panel_runs(
                    self.rows, _HASHED_VALUES // self.part(slice(0, 1)).inputs().size
                )
            )
        )
        for array in itertools.chain(parts, (self.targets, *self[4:])):
            if array is not None:
                total.update(np.ascontiguousarray(array).data)
        return total.hexdigest()

    def input_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each input's mean and variance."""
        if not isinstance(self.features, Sparse):
            inputs = self.inputs()
            return inputs.mean(axis=0, dtype=np.float64), inputs.var(axis=0, dtype=np.float64)
        matrix, offsets = self.features.matrix().astype(np.float64), self.features.offsets
        mean = matrix.mean(axis=0)
        variance = np.maximum(matrix.power(2).mean(axis=0) - mean**2, 0)
        return mean - (0 if offsets is None else offsets), variance

    def input_sds(self, inputs: int) -> np.ndarray:
        """From some of the rows."""
        some = self.some_rows(evenly_spaced(self.rows, _VALUES_FOR_SDS // inputs + 4096))
        return np.sqrt(some.input_moments()[1])

    def input_reach(self) -> np.ndarray:
        """About the largest magnitude of each input."""
        features = self.features
        if isinstance(features, Sparse):
            return abs(features.matrix()).max(axis=0).toarray().ravel()
        if isinstance(features, Strided):
            values = features.values
            ends = [devices.to_host(end(axis=0)) for end in (values.min, values.max)]
            return np.abs((ends - features.center) * features.inverse_sd).max(axis=0)
        ends = [devices.to_host(end(axis=0)) for end in (features.min, features.max)]
        return np.abs(ends).max(axis=(0, 2))[:-1]

    def targets_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """[row, target] and [row]."""
        assert self.targets is not None
        columns = unpanel(self.targets, self.rows)
        return columns[:, :-1], columns[:, -1]


class DataSummary(NamedTuple):
    """What a stored fit keeps in place of its training rows."""

    rows: int
    input_sds: np.ndarray  # as the network saw them
    fingerprint: str

    @classmethod
    def of(cls, data: Data, inputs: int) -> "DataSummary":
        return cls(data.rows, data.input_sds(inputs), data.fingerprint())

    def check(self, other: "DataSummary", subject: str) -> None:
        if other.fingerprint != self.fingerprint:
            raise ValueError(
                f"{subject} was fitted to other data. Give the same X, y and the columns "
                f"beside them, in the same order: it had {self.rows:,} rows that count, and these "
                f"are {other.rows:,}."
            )


def unpanel(panels: np.ndarray, rows: int) -> np.ndarray:
    """[row, column]."""
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])[:rows]


def _gather(panels: np.ndarray, index: np.ndarray) -> np.ndarray:
    padded = np.resize(index, (-(-len(index) // PANEL_ROWS), PANEL_ROWS))
    xp = devices.namespace(panels)
    panel, lane = map(xp.asarray, np.divmod(padded, PANEL_ROWS))
    return xp.ascontiguousarray(panels[panel, :, lane].transpose(0, 2, 1))
