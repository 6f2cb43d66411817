"""Notations, sentinel values and named codes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import saltus as sl
from saltus.tabular import target
from saltus.tabular.encoder import Encoder
from tests.estimators.tables import quick

RANDOM = np.random.default_rng(0)
NORMAL, SKEWED = RANDOM.normal(15, 5, 400).round(1), RANDOM.lognormal(8, 1.2, 400).round()
UNIFORM = RANDOM.random(400)


def coded(values, share, *codes):
    return np.where(share > UNIFORM, np.resize(codes, len(values)), values)


def test_a_model_reads_numbers_as_its_training_table_wrote_them():
    encoder = Encoder.fit(pd.DataFrame({"area": ["3.250", "900", "1.100"], "rooms": ["2,5", 3, 4]}))
    expected = encoder.transform(pd.DataFrame({"area": [3250], "rooms": [3]}))
    for area in (["3.250"], ["3.250", "900,5"], [3250.0, "1.100"]):
        rows = pd.DataFrame({"area": area, "rooms": 3})
        np.testing.assert_array_equal(encoder.transform(rows)[:1], expected)
    with pytest.raises(ValueError, match=r"'3\.250'.*expected decimal mark"):
        encoder.transform(pd.DataFrame({"area": ["3.250"], "rooms": ["2.5"]}))


def test_other_rows_do_not_settle_a_mark_that_the_model_does_not_know():
    encoder = Encoder.fit(pd.DataFrame({"x": NORMAL}))
    with pytest.raises(ValueError, match=r"'1,250'.*--decimal"):
        encoder.transform(pd.DataFrame({"x": ["1,250", "0,5"]}))


SENTINELS = [
    (NORMAL, 0.02, [-999]),
    (NORMAL, 0.15, [-999999]),
    (NORMAL, 0.9, [-999]),
    (NORMAL, 0.4, [-999, -998, 9999]),
    (NORMAL, 0.3, [99]),
    (NORMAL, 0.3, [-999.9]),
    (NORMAL, 0.3, [32767, -32768]),
    (SKEWED, 0.3, [-999]),
    (NORMAL > 15, 0.3, [-999, -998, -997]),
    (NORMAL // 5, 0.3, [99]),
]


@pytest.mark.parametrize(("values", "share", "codes"), SENTINELS)
def test_a_sentinel_leaves_the_rest_of_an_input_as_it_would_be_alone(values, share, codes):
    X = coded(values, share, *codes)[:, None].astype(float)
    rest = ~np.isin(X[:, 0], codes)
    inputs = Encoder.fit(X).transform(X)
    np.testing.assert_allclose(inputs[rest, :1], Encoder.fit(X[rest]).transform(X[rest]), atol=1e-6)
    np.testing.assert_array_equal(inputs[:, 1:], np.sort(codes) == X)
    np.testing.assert_array_equal(Encoder.fit(X).transform(X.astype("f4"))[:, 1:], inputs[:, 1:])


@pytest.mark.parametrize(("values", "share", "codes"), SENTINELS)
def test_a_sentinel_in_the_target_is_refused_unless_it_is_real(values, share, codes):
    y = coded(values, share, *codes).astype(float)
    listed = ", ".join(map(str, sorted(codes)))
    with pytest.raises(ValueError, match=rf"missing_values=\[{listed}\].*real_values=\[{listed}\]"):
        sl.BNNRegressor().fit(UNIFORM[:, None], y)
    target.refuse_sentinels(y, codes)


@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.lognormal(7, 2, 500).round(-2) * (r.random(500) < 0.3),
        lambda r: r.normal(2000, 50, 500).round() * (r.random(500) < 0.6),
        lambda r: r.lognormal(3, 1, 500).round().clip(max=99),
        lambda r: r.negative_binomial(0.3, 0.05, 500),
        lambda r: r.poisson(0.2, 500),
        lambda r: r.choice([1, 10, 100, 1000], 500),
        lambda r: r.normal(90, 5, 500).round().clip(max=100),
    ],
)
def test_zeros_caps_counts_and_long_tails_are_no_sentinels(draw):
    for seed in range(20):
        target.refuse_sentinels(draw(np.random.default_rng(seed)).astype(float), None)


def test_a_fit_learns_from_the_rest_of_a_column_and_from_its_real_zeros():
    X = np.c_[coded(NORMAL, 0.3, -999), (100 + UNIFORM[::-1]) * (SKEWED > 3000)]
    y = np.where(X[:, 0] < -900, 0, NORMAL) + np.where(X[:, 1] > 0, 20 * (X[:, 1] - 100), 30)
    fit = quick(sl.BNNRegressor, X[:300], y[:300] + np.sin(np.arange(300)), effort=0.2, n_jobs=1)
    assert fit.score(X[300:], y[300:]) > 0.97
    assert fit.encoder_.describe() == {
        0: "number, with -999 set apart",
        1: "number, with 0 set apart",
    }
    slopes = fit.posterior_.functions(8).gradient([[15.0, 100.5]]).mean(axis=0)
    np.testing.assert_allclose(slopes, [[1, 20]], rtol=0.3)


@pytest.mark.parametrize("kind", [sl.BNNRegressor, sl.BNNClassifier])
@pytest.mark.parametrize("codes", [[-1, "unknown"], {"x": -1, "town": "unknown", "score": [-1]}])
def test_named_codes_are_gaps_at_the_fit_and_after_loading(kind, codes, tmp_path):
    X = pd.DataFrame({"x": coded(NORMAL, 0.2, -1), "town": np.resize(["a", "Unknown", "b"], 400)})
    y = pd.Series(coded(NORMAL // 8, 0.1, -1)[::-1], name="score")
    gaps = X.replace({-1: np.nan, "Unknown": None})
    with pytest.warns(sl.DataWarning, match="have no target"):
        named, plain = (
            quick(kind, *data, method="map", n_jobs=1, missing_values=given)
            for *data, given in ((X, y, codes), (gaps, y.replace(-1, np.nan), None))
        )
    named.save(tmp_path / "model")
    np.testing.assert_array_equal(
        sl.load(tmp_path / "model").predict(X.astype(str)), plain.predict(gaps)
    )


def test_named_codes_in_matrices():
    X = np.c_[coded(UNIFORM, 0.2, -1), coded(NORMAL, 0.2, -1)]
    for make, gap in ((np.array, np.nan), (sparse.csr_array, 0)):
        named, plain = make(X), make(np.c_[X[:, 0], coded(NORMAL, 0.2, gap)])
        inputs = Encoder.fit(named, missing_values={1: -1}).transform(named)
        assert abs(inputs - Encoder.fit(plain).transform(plain)).max() == 0
        assert named[:, [1]].sum() == pytest.approx(coded(NORMAL, 0.2, -1).sum())


def test_a_code_for_an_unknown_column_is_refused():
    with pytest.raises(ValueError, match="named for 'z'"):
        sl.BNNRegressor(missing_values={"z": -1}).fit(pd.DataFrame({"x": NORMAL}), NORMAL)


def test_a_measurement_is_kept_whatever_its_name_ends_in():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "Reynolds number": random.choice(900_000, 100, replace=False),
            "atomic number": random.permutation(100),
            "invoice number": random.permutation(100) + 5000,
            "account no": random.choice(9 * 10**7, 100, replace=False) + 10**7,
            "RowNumber": np.arange(100),
        }
    )
    encoder = Encoder.fit(X, np.abs(X["atomic number"] - 50).to_numpy())
    assert set(dict(encoder.left_out)) == {"invoice number", "account no", "RowNumber"}
