"""A warm start uses what its new rows bring."""

import numpy as np
import pandas as pd
import pytest

import saltus as sl
from saltus.tabular.encoder import Encoder
from tests.estimators.tables import quick

RANDOM = np.random.default_rng(0)
X, EFFECT, NOISE = RANDOM.standard_normal((3, 300))
IS_NEW = np.arange(300) >= 100
SIGN = IS_NEW & (EFFECT > 0)
# Each column, and what it adds to the target.
CASES = {
    "constant": (5 + EFFECT * IS_NEW, EFFECT * IS_NEW),
    "empty": (np.where(IS_NEW, EFFECT, np.nan), EFFECT * IS_NEW),
    "empty, then text": (np.where(IS_NEW, np.where(SIGN, "a", "b"), None), SIGN),
    "one level": (np.where(SIGN, "a", "b"), SIGN),
    "new levels": (np.where(IS_NEW, np.where(SIGN, "a", "c"), np.resize(["b", "d"], 300)), SIGN),
    "new spelling": (np.where(SIGN, "aa", "AA"), SIGN),
    "new gaps": (np.where(SIGN, np.nan, NOISE[::-1]), SIGN),
    "new sentinel": (np.where(SIGN, -999, NOISE[::-1]), SIGN),
}


@pytest.mark.filterwarnings("ignore::saltus.DataWarning", "ignore::saltus.SamplingWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_warm_start_uses_what_is_new_in_a_column(case):
    column, effect = CASES[case]
    table, y = pd.DataFrame({"c": column, "x": X}), X + 3 * effect + 0.1 * NOISE
    fit = quick(sl.BNNRegressor, table[:100], y[:100], warm_start=True, effort=0.2, n_jobs=1)
    assert fit.fit(table[:250], y[:250]).score(table[250:], y[250:]) > 0.95


def test_old_inputs_keep_their_values_in_their_new_places():
    table = pd.DataFrame({name: column for name, (column, _) in CASES.items()})
    table["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) * 3, "D")
    old = Encoder.fit(table[:100])
    new, sources = old.updated(table, SIGN + NOISE / 10)
    before, after = old.transform(table[:100]), new.transform(table[:100])
    weights = RANDOM.standard_normal(before.shape[1])
    carried = np.where(sources >= 0, weights[sources], 0)
    np.testing.assert_allclose(after @ carried, before @ weights, atol=1e-9)
    assert new.describe()["when"] == "date, with the time of week and year"
    assert new.updated(table, SIGN + NOISE / 10)[0] is new


def test_a_category_that_the_new_rows_lack_keeps_its_input():
    old = Encoder.fit(pd.DataFrame({"c": ["a", "c"] * 2}))
    new, sources = old.updated(pd.DataFrame({"c": ["b", "c"] * 2}))
    assert (new.columns[0].categories, sources.tolist()) == (("a", "b", "c"), [0, -1, 1])
