"""Each plot draws what the model predicts."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.datasets import make_moons

import saltus as sl
from tests.cases import SMALL, sample, sine
from tests.estimators.tables import quick


@pytest.fixture(autouse=True)
def rendered():
    pyplot.switch_backend("agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), format="raw", dpi=30)
    pyplot.close("all")


def test_plots_of_a_regression():
    X, y = sine()
    posterior = sample(SMALL, X, y, warmup=50, draws=50)
    grid, mean = sl.plots.bands(posterior, X, y).lines[0].get_data()
    np.testing.assert_allclose(mean, posterior.predict(grid).mean)
    claimed, observed = sl.plots.calibration(posterior, *sine(2000, 1)).containers[0][0].get_data()
    assert np.abs(claimed - observed).max() < 0.06
    traces = sl.plots.traces(posterior, X)
    np.testing.assert_array_equal(traces[0].lines[3].get_ydata(), posterior.stats["lp"][3])
    assert [ax.get_xlabel() for ax in sl.plots.prior_and_posterior(posterior)] == ["w0", "w1"]
    for plot, message in ((sl.plots.uncertainty_map, "2 input"), (sl.plots.confusion, "labels")):
        with pytest.raises(ValueError, match=message):
            plot(posterior, X, y)


def test_plots_of_a_classifier_keep_names_as_text():
    X, y = make_moons(100, noise=0.15, random_state=0)
    X, y = pd.DataFrame(X, columns=["$a^$", "b"]), np.array(["_x", "$\\nonsense$"])[y]
    fit = quick(sl.BNNClassifier, X, y, effort=0.2)
    assert len(sl.plots.uncertainty_map(fit, X, y).get_legend().texts) == 2
    assert np.diag(sl.plots.confusion(fit, X, y).images[0].get_array()).min() > 0.9
    widths = [bar.get_width() for bar in sl.plots.relevance(fit).patches]
    np.testing.assert_allclose(widths, np.sort(fit.posterior_.relevance()))
