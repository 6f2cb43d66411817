"""From a table as users have it to a network's inputs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from saltus.data import sparse
from saltus.io import schema
from saltus.tabular import examine, missing, sentinels
from saltus.tabular.channels import ChannelEncoder
from saltus.tabular.columns import Column, listed, read_numbers
from saltus.tabular.evidence import Evidence
from saltus.tabular.frames import as_frame, as_matrix
from saltus.tabular.numbers import Numbers

# A sentinel too rare to repeat in this many rows is an outlier, which asinh draws in.
_ROWS_FOR_SENTINELS = 1 << 14


def _no_places() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class Encoder:
    """The inputs are numbers and times, flags for their gaps and sentinels, cycles and categories.

    Named columns are taken in sorted order, so that their order in the table changes nothing.
    """

    names: tuple[Any, ...]  # of all the table's columns; their places, for an array
    named: bool
    columns: tuple[Column, ...]  # those in use
    left_out: tuple[tuple[Any, str], ...]  # the others' names, each with the reason
    numbers: Numbers
    # These two count among the columns that are not categories.
    gaps: np.ndarray  # those that had missing values
    sentinel_columns: np.ndarray = field(default_factory=_no_places)  # one for each sentinel
    sentinel_values: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(
        cls,
        X: Any,
        y: np.ndarray | None = None,
        *,
        labels: bool = False,
        missing_values: Any = None,
        counts: np.ndarray | None = None,
    ) -> "Encoder":
        """Learns how to read ``X``.

        Args:
            y: The target, with no gaps. It only decides which spellings and numberings matter.
            labels: Whether ``y`` holds classes.
            missing_values: As for the estimators.
            counts: How many observations each row stands for, if some stand for more than one.
        """
        frame = as_frame(X)
        if frame is None:
            X = sparse.read(X) if sparse.is_sparse(X) else as_matrix(X)
        names = tuple(range(X.shape[1]) if frame is None else frame.columns)
        blank = cls(names, frame is not None, (), (), Numbers(*np.empty((5, 0))), _no_places())
        X = X if frame is None else frame
        return blank.updated(X, y, labels=labels, missing_values=missing_values, counts=counts)[0]

    def updated(
        self,
        X: Any,
        y: np.ndarray | None = None,
        *,
        labels: bool = False,
        missing_values: Any = None,
        counts: np.ndarray | None = None,
    ) -> tuple["Encoder", np.ndarray]:
        """An encoder that also uses what is new in ``X``, for a warm start.

        Columns that varied keep their scaling. Those that were constant or left out are examined
        afresh, and new categories, cycles, gaps and sentinels get inputs.

        Returns:
            The encoder, and for each of its inputs the old input whose weights it should start
            with, or -1 if it should start with none. With nothing new, the encoder is this one.
        """
        training = examine.Training(Evidence.of_target(y, labels), counts)
        table = self._table(X)
        # A constant column's weights never met the data, so it has nothing to keep.
        scaled = {c.place: at for at, c in enumerate(self._numeric) if self.numbers.inverse_sd[at]}
        new = self._examined(table, scaled, missing_values, training)
        kept = np.array([scaled.get(column.place, -1) for column in new._numeric], dtype=np.int64)
        new = new._scaled(table, self, kept)
        sources = new._sources(self, scaled)
        same = (new.columns, new._labels) == (self.columns, self._labels) and all(
            np.array_equal(value, getattr(self.numbers, name))
            for name, value in vars(new.numbers).items()
        )
        return self if same else new, np.arange(len(sources)) if same else sources

    def _examined(
        self, table: Any, scaled: dict[int, int], missing_values: Any, training: examine.Training
    ) -> "Encoder":
        """With its columns decided, but not yet their scaling."""
        codes = [missing.codes_for(missing_values, name) for name in self.names]
        if not self.named:
            return replace(self, columns=tuple(Column(p, "number", c) for p, c in enumerate(codes)))
        known, reasons = {column.place: column for column in self.columns}, dict(self.left_out)
        found: dict[Any, Column | str] = {}
        texts = [str(name) for name in self.names]
        for place in sorted(range(len(texts)), key=lambda at: (len(texts[at]), texts[at])):
            name, old = self.names[place], known.get(place)
            if old is not None and (place in scaled or old.kind == "category"):
                old = replace(old, missing=codes[place])
                found[name] = examine.extended(old, table[name], training)
            elif name in table:
                found[name] = examine.examine(place, table[name], codes[place], training)
            else:
                found[name] = reasons[name]
        columns = [each for each in found.values() if isinstance(each, Column)]
        left_out = tuple((name, each) for name, each in found.items() if isinstance(each, str))
        if not columns:
            raise ValueError(f"No column can serve as an input: {_reasons(left_out)}.")
        columns = examine.with_decimal_marks(columns, table)
        return replace(self, columns=tuple(columns), left_out=left_out)

    def _scaled(self, table: Any, old: "Encoder", kept: np.ndarray) -> "Encoder":
        """With the scaling, gaps and sentinels of the table, besides those of the old encoder."""
        if sparse.is_sparse(table):
            numbers = Numbers.fit_sparse(self._without_codes(table))
            return replace(self, numbers=numbers.keeping(old.numbers, kept))
        values = self._read(table)
        now = {column.place: at for at, column in enumerate(self._numeric)}
        before = [now.get(column.place, -1) for column in old._numeric]
        gaps = np.union1d(np.flatnonzero(np.isnan(values).any(axis=0)), np.take(before, old.gaps))
        pairs = {(before[at], value) for at, value in old._sentinels if before[at] >= 0}
        some = values
        if len(values) > _ROWS_FOR_SENTINELS:
            some = values[np.random.default_rng(0).choice(len(values), _ROWS_FOR_SENTINELS, False)]
        pairs |= {(at, v) for at, column in enumerate(some.T) for v in sentinels.in_input(column)}
        owners, found = np.array(sorted(pairs)).reshape(-1, 2).T
        new = replace(
            self,
            gaps=gaps[gaps >= 0].astype(np.int64),
            sentinel_columns=owners.astype(np.int64),
            sentinel_values=found.copy(),
        )
        numbers = Numbers.fit(new._without_sentinels(values)[0])
        return replace(new, numbers=numbers.keeping(old.numbers, kept))

    def _sources(self, old: "Encoder", scaled: dict[int, int]) -> np.ndarray:
        inputs = {
            label: at
            for at, label in enumerate(old._labels)
            if label[1] != "value" or label[0] in scaled
        }
        # A category starts as whatever its rows were taken for.
        known = {column.place: column for column in old.columns if column.kind == "category"}
        for column in self.columns:
            if (before := known.get(column.place)) and column.categories:
                first = inputs[column.place, *before.extra_inputs[0]]
                taken = before.input_of(pd.Series(column.categories, dtype=object))
                inputs |= {
                    (column.place, "category", name): first + at
                    for name, at in zip(column.categories, taken, strict=True)
                    if at >= 0
                }
        return np.array([inputs.get(label, -1) for label in self._labels], dtype=np.int64)

    @property
    def _numeric(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "category"]

    @property
    def _sentinels(self) -> list[tuple[int, float]]:
        return list(zip(self.sentinel_columns.tolist(), self.sentinel_values.tolist(), strict=True))

    @property
    def _labels(self) -> list[tuple[Any, ...]]:
        """For each input, its column's place and what it says about that column."""
        places = [column.place for column in self._numeric]
        return [
            *((place, "value") for place in places),
            *((places[at], "gap") for at in self.gaps),
            *((places[at], "sentinel", value) for at, value in self._sentinels),
            *((c.place, *label) for c in self.columns for label in c.extra_inputs),
        ]

    @property
    def owners(self) -> np.ndarray:
        """The column that each input comes from."""
        return np.array([label[0] for label in self._labels], dtype=np.int64)

    @property
    def decimal(self) -> str | None:
        """The mark of the training table, if it showed one."""
        marks = [column.decimal for column in self.columns if column.decimal]
        return max(".,", key=marks.count) if marks else None

    def describe(self) -> dict[Any, str]:
        """How each column is read."""
        numeric = self._numeric
        notes = {column.place: column.describe() for column in self.columns}
        for at in np.flatnonzero(self.numbers.asinh_scale):
            notes[numeric[at].place] += ", with its tail drawn in"
        for at in np.flatnonzero(self.numbers.inverse_sd == 0):
            notes[numeric[at].place] += ", constant"
        for at in np.unique(self.sentinel_columns):
            values = map(numeric[at].show, self.sentinel_values[self.sentinel_columns == at])
            notes[numeric[at].place] += f", with {' and '.join(values)} set apart"
        for column in self.columns:
            if "" in column.categories + column.rare:
                notes[column.place] += ", sometimes missing"
        for at in self.gaps:
            notes[numeric[at].place] += ", sometimes missing"
        reasons = dict(self.left_out)
        return {
            name: notes.get(p) or f"left out: {reasons[name]}" for p, name in enumerate(self.names)
        }

    def notices(self) -> list[str]:
        """What a fit should tell its user unasked."""
        said = [f"Some columns are left out: {_reasons(self.left_out)}."] * bool(self.left_out)
        return said + [
            f"In {self.names[column.place]!r}, {listed(column.kept_apart)} are kept apart, since "
            "the target differs between them."
            for column in self.columns
            if column.kept_apart
        ]

    def _table(self, X: Any) -> Any:
        """A matrix of numbers of the right width, or a frame with the training table's names."""
        table: Any = as_frame(X)
        if table is not None and self.named:
            present, used = set(table.columns.tolist()), (self.names[c.place] for c in self.columns)
            if absent := [name for name in used if name not in present]:
                raise ValueError(f"X lacks the column(s) {absent} that the model was fitted on.")
            return table
        if table is None:
            table = sparse.read(X) if sparse.is_sparse(X) else as_matrix(X)
        if table.shape[1] != len(self.names):
            raise ValueError(
                f"X has shape {table.shape}, but the model needs (rows, {len(self.names)})."
            )
        if sparse.is_sparse(table):
            flagged = len(self.gaps) or len(self.sentinel_columns)
            if not self.named and self.numbers.keeps_zeros and not flagged:
                return table
            table = table.toarray()
        if not self.named and isinstance(table, np.ndarray) and table.dtype.kind in "fiub":
            return table
        return pd.DataFrame(table).set_axis(list(self.names), axis=1)

    def _without_codes(self, matrix: Any) -> Any:
        """A sparse matrix has no flags, so a named code becomes its usual value, zero."""
        by_codes: dict[tuple[str, ...], list[int]] = {}
        for column in self.columns:
            if column.missing:
                by_codes.setdefault(column.missing, []).append(column.place)
        matrix = matrix.copy() if by_codes else matrix
        for codes, places in by_codes.items():
            coded = missing.among(matrix.data, missing.as_numbers(codes))
            matrix.data[coded & np.isin(matrix.indices, places)] = 0
        return matrix

    def _read(self, table: Any) -> np.ndarray:
        """The numbers and times, with NaN for gaps and named codes."""
        if isinstance(table, pd.DataFrame):
            pairs = [(column, table[self.names[column.place]]) for column in self._numeric]
            return read_numbers(pairs, len(table))
        coded = [column for column in self.columns if column.missing]
        values = table.astype(np.result_type(table, np.float32)) if coded else table
        for column in coded:
            cells = values[:, column.place]
            cells[missing.among(cells, column.missing_numbers)] = np.nan
        return values

    def _without_sentinels(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values with NaN for sentinels, and [row, sentinel] flags for those."""
        if not len(self.sentinel_columns):
            return values, np.empty((len(values), 0), dtype=bool)
        flags = missing.equals(values[:, self.sentinel_columns], self.sentinel_values)
        values = values.astype(np.result_type(values, np.float32))
        rows, which = np.nonzero(flags)
        values[rows, self.sentinel_columns[which]] = np.nan
        return values, flags

    def transform(self, X: Any) -> Any:
        """In float32. A data frame's columns are matched by name, and an array's by place."""
        table = self._table(X)
        if sparse.is_sparse(table):
            return self._without_codes(table).multiply(self.numbers.inverse_sd).tocsr()
        read = self._read(table)
        values, flags = self._without_sentinels(read)
        blocks = [np.isnan(read[:, self.gaps]), flags]
        if self.named:
            numeric = iter(values.T)
            for column in self.columns:
                if column.kind == "category":
                    blocks.append(column.indicators(table[self.names[column.place]]))
                    continue
                seconds = next(numeric)
                if column.cycles:
                    blocks.append(column.waves(seconds))
        count = values.shape[1]
        inputs = np.empty(
            (len(values), count + sum(block.shape[1] for block in blocks)), np.float32
        )
        self.numbers.transform(values, inputs[:, :count])
        np.concatenate(blocks, axis=1, out=inputs[:, count:], casting="same_kind")
        return inputs

    def pull_back(self, X: Any, gradient: np.ndarray) -> np.ndarray:
        """From [..., row, output, input] to the columns. A sentinel has slope 0."""
        if any(c.kind not in ("number", "duration") for c in self.columns) or (
            len(self.gaps) or self.left_out
        ):
            raise ValueError(
                "A gradient in the inputs needs a table of numbers alone, with no gaps."
            )
        table = self._table(X)
        read = self._read(table.toarray() if sparse.is_sparse(table) else table)
        values = self._without_sentinels(read)[0]
        slopes = np.where(np.isnan(values), 0, self.numbers.slopes(values))[:, None]
        own = slice(len(self.names))  # Flags for sentinels follow these inputs.
        return (gradient[..., own] * slopes)[..., np.argsort(self.owners[own])]


AnyEncoder = Encoder | ChannelEncoder

# Changing a tag or a field needs a migration.
TAGS: schema.Tags = {
    "channel_encoder": (ChannelEncoder, "means gaps missing axes"),
    "encoder": (
        Encoder,
        "names named columns left_out numbers gaps sentinel_columns sentinel_values",
    ),
    "column": (
        Column,
        "place kind missing decimal categories rare declared verbatim kept_apart cycles day_first "
        "zone legacy",
    ),
    "numbers": (Numbers, "fill location asinh_scale center inverse_sd"),
}


def _reasons(left_out: tuple[tuple[Any, str], ...]) -> str:
    return "; ".join(f"{name!r} is {reason}" for name, reason in left_out)
