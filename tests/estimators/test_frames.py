"""Data frames with columns of every kind."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import saltus as sl
from saltus import DataWarning
from saltus.tabular.encoder import Encoder
from saltus.tabular.frames import as_frame
from tests.estimators.tables import houses, quick

X, Y = houses()


@pytest.fixture(scope="module")
def fit():
    return quick(sl.BNNRegressor, X, Y, effort=0.4)


def test_every_kind_of_column_is_used(fit):
    assert fit.score(*houses(seed=1)) > 0.97
    shares = dict(zip(fit.posterior_.columns, fit.posterior_.relevance(), strict=True))
    assert min(shares["area"], shares["town"], shares["age"]) > shares["income"]
    assert fit.encoder_.describe() == {
        "area": "number",
        "income": "number, with its tail drawn in",
        "town": "category of 3 values",
        "garden": "number",
        "sold": "date, with the time of week and year",
        "age": "number, sometimes missing",
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X[X.columns[::-1]].assign(extra="x"),
        lambda X: X.assign(town=pd.Categorical(X.town, ["harbour", "unused", "Old Town", "Hills"])),
        lambda X: X.assign(town=" " + X.town.str.upper().str.replace(" ", "  ")),
        lambda X: X.convert_dtypes(),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: X.set_axis(X.index[::-1]),
        lambda X: X.assign(sold=X.sold.dt.tz_localize("UTC")),
        lambda X: pl.from_pandas(X),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow").astype({"sold": "date32[pyarrow]"}),
        lambda X: pa.Table.from_pandas(X),
        lambda X: pl.from_pandas(X).with_columns(
            pl.col("town").cast(pl.Categorical), pl.col("sold").cast(pl.Date)
        ),
    ],
)
def test_columns_are_matched_by_name_and_categories_by_value(fit, change):
    np.testing.assert_array_equal(fit.predict(change(X)), fit.predict(X))
    refitted = Encoder.fit(as_frame(change(X)).drop(columns="extra", errors="ignore"))
    np.testing.assert_array_equal(refitted.transform(X), fit.encoder_.transform(X))


def test_an_unseen_category_is_none_of_the_known_ones_and_a_new_gap_is_the_median(fit):
    row = X[:1].assign(town="Moon", area=np.nan)
    inputs = fit.encoder_.transform(row)[0]
    assert not inputs[fit.encoder_.owners == 2].any()
    assert fit.predict(row) == pytest.approx(fit.predict(row.assign(area=X.area.median())))


def test_many_categories_share_one_input_for_the_rarest():
    frame = pd.DataFrame({"shop": [f"s{i % 300}" for i in range(900)] + ["top"] * 50})
    inputs = Encoder.fit(frame).transform(frame)
    assert inputs.shape[1] == 65
    assert np.all(inputs.sum(axis=1) == 1)


def test_identifiers_and_free_text_are_left_out_with_a_notice():
    extra = {"HouseId": range(120), "ref": [f"A{i}" for i in range(120)], "blank": None}
    extra["notes"] = [f"a very nice house, number {i}" for i in range(120)]
    with pytest.warns(
        DataWarning,
        match="'ref' is an identifier; 'blank' is empty; 'notes' is free text; 'HouseId' is an id",
    ):
        fit = quick(sl.BNNRegressor, X.assign(**extra), Y)
    np.testing.assert_array_equal(fit.predict(X), quick(sl.BNNRegressor, X, Y).predict(X))


def test_rows_with_no_target_are_left_out_with_a_notice():
    with pytest.warns(DataWarning, match="20 of 120 rows have no target"):
        fit = quick(sl.BNNClassifier, X, X.town.where(X.index < 100))
    np.testing.assert_array_equal(
        fit.predict_proba(X), quick(sl.BNNClassifier, X[:100], X.town[:100]).predict_proba(X)
    )


def spoil(column, value):
    frame = X.astype({column: object})
    frame.loc[7, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (spoil("area", "12o.5"), "'area' has '12o.5' at row 7 .*not a number"),
        (spoil("area", np.inf), "'area' has inf at row 7 .*not finite"),
        (spoil("sold", "soon"), "'sold' has 'soon' at row 7 .*not a date"),
        (X.set_axis(["a"] * 6, axis=1), "two columns named 'a'"),
        (X[:0], "no rows"),
    ],
)
def test_a_bad_frame_is_refused_with_the_place(fit, frame, message):
    for call in (lambda: fit.predict(frame), lambda: sl.BNNRegressor().fit(frame, Y[: len(frame)])):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_missing_column_is_named(fit):
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['town'\]"):
        fit.predict(X.drop(columns="town"))
