"""Which spellings are one category, and what a model keeps of them."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import saltus as sl
from saltus.tabular.columns import Column
from saltus.tabular.encoder import Encoder
from tests.estimators.tables import quick

NOISE = np.random.default_rng(0).standard_normal(120)
SPELLINGS = [["AA", "Aa", "aa"], ["None", "-", None], ["01", "1", "001"], ["yes", "None", None]]


def table(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype), "x": NOISE[: len(values)]})


def levels(encoder, values):
    """A number for each value, which is the same where the inputs are."""
    inputs = encoder.transform(table(values).assign(x=0))
    return pd.factorize(np.array([row.tobytes() for row in inputs], object))[0].tolist()


@pytest.mark.parametrize("spellings", SPELLINGS)
def test_declared_categories_are_taken_as_written(spellings):
    assert levels(Encoder.fit(table(spellings * 40, "category")), spellings) == [0, 1, 2]


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("spellings", SPELLINGS)
def test_spellings_merge_only_where_the_target_agrees(spellings, labels):
    X = table(spellings * 40)
    telling, silent = np.arange(120) % 3 + NOISE / 2, NOISE
    apart, merged = (
        Encoder.fit(X, y > 1.5 if labels else y, labels=labels) for y in (telling, silent)
    )
    assert levels(apart, spellings) == [0, 1, 2]
    assert repr(spellings[1]) in apart.notices()[0]
    assert len(set(levels(merged, spellings[1:]))) == 1


def test_a_fit_uses_the_spellings_that_it_keeps_apart_and_says_so():
    X, y = table(["AA", "Aa", "aa"] * 40).assign(x=NOISE[::-1]), np.arange(120) % 3 * 10 + NOISE
    with pytest.warns(sl.DataWarning, match="'AA', 'Aa' and 'aa' are kept apart"):
        fit = quick(sl.BNNRegressor, X, y, n_jobs=1)
    assert fit.score(X, y) > 0.95


@pytest.mark.parametrize("dtype", [None, "category"])
def test_codes_that_come_back_as_numbers_are_the_same_codes(dtype):
    encoder = Encoder.fit(table(["01", "02", "10", None] * 5, dtype))
    expected = encoder.transform(table(["01", "02", "10", None]))
    for values in ([1, 2, 10, np.nan], ["1", "2.0", "10", "NA"]):
        np.testing.assert_array_equal(encoder.transform(table(values)), expected)


def test_a_declared_spelling_of_one_row_is_not_taken_for_another():
    encoder = Encoder.fit(table(["AA", "b"] * 9 + ["aa"], "category"))
    assert levels(encoder, ["AA", "aa", "never seen", "b", " B"]) == [0, 1, 1, 2, 2]


def test_a_row_that_stands_for_many_keeps_its_category():
    assert levels(Encoder.fit(table(list("abc")), counts=np.full(3, 50)), list("abc")) == [0, 1, 2]


def test_folded_categories_of_format_1_are_found():
    old = Column(0, "category", categories=("", "01", "1", "old town"), rare=("x",), legacy=True)
    values = pd.Series(["None", "01", "1.0", " OLD  Town", "X", "y"])
    assert old.input_of(values).tolist() == [0, 1, 2, 3, 4, -1]


@pytest.mark.parametrize("dtype", [None, "category"])
def test_a_saved_model_holds_no_text_of_a_single_row(dtype, tmp_path):
    once = [f"person{i}@example.test" for i in range(70)] + ["WALK-IN", "Ann Lee", "ANN LEE"]
    values = once + [f"shop{i % 70}" for i in range(140)] + ["walk-in", "Walk-In"] * 40
    y = 10.0 * np.equal(values, "Walk-In") + np.resize(NOISE, len(values))
    X = pd.DataFrame({"c": pd.Series(values, dtype=dtype)})
    with warnings.catch_warnings(action="ignore", category=sl.DataWarning):
        quick(sl.BNNRegressor, X, y, method="map", n_jobs=1).save(tmp_path / "model")
    stored = (tmp_path / "model").read_bytes()
    assert b"Walk-In" in stored
    assert [text for text in once if text.encode() in stored] == []


@pytest.mark.parametrize("rows", [101, 2001])
def test_the_scaling_holds_no_number_of_a_single_row(rows):
    random = np.random.default_rng(0)
    X = random.lognormal(0, 2, (rows, 6)) * [1, -1, 1, 1, 1, 1]
    X[:, 2], X[1:, 3], X[1:, 4], X[0, 5] = random.normal(size=rows), np.nan, 0, 1e9
    numbers = Encoder.fit(X).numbers
    assert numbers.asinh_scale[:2].all()
    stored = np.r_[dataclasses.astuple(numbers)]
    with np.errstate(divide="ignore"):
        stored = np.r_[stored, 3 / numbers.inverse_sd, rows * numbers.center]
    assert not np.isclose(X[X != 0][:, None], stored, rtol=1e-12, atol=0).any()
    scales = Encoder.fit(sparse.csr_array([[1.0, 0], [0, 123.456]])).numbers.inverse_sd
    assert scales[0] / scales[1] == pytest.approx(128)
