"""A small form of each study runs, on bundled or generated data."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies import regularisation, report, stocks


@pytest.mark.parametrize("name", report.STUDIES)
def test_a_study_prints_its_table_and_draws_its_figure(name, tmp_path, capsys):
    report.main([name, "--small", "--out", str(tmp_path)])
    table = capsys.readouterr().out
    assert "±" in table
    assert " nan" not in table
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_with_class_prior_gives_the_diagnostic_tests_answers():
    assert regularisation.diagnostic_test((0.05, 0.3)) == pytest.approx(
        [0.045 / 0.235, 0.27 / 0.41], abs=0.002
    )


def test_map_is_weight_decay():
    (_, matching), (_, wider) = regularisation.weight_decay()
    assert float(matching) < 0.01 < 0.1 < float(wider)


@pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
@pytest.mark.parametrize("name", ["Bayesian", "Bayesian LSTM"])
def test_a_forecast_cannot_see_its_own_day_or_later_ones(name):
    prices = pd.Series(np.exp(np.random.default_rng(0).normal(0, 0.01, 600).cumsum()))
    first, second = (
        stocks.walk(each, name, 0.01, 0)
        for each in (prices, prices.mask(prices.index >= 560, 2 * prices))
    )
    pd.testing.assert_series_equal(first.loc[:560, "upper"], second.loc[:560, "upper"])
    assert first.loc[561, "upper"] != second.loc[561, "upper"]
