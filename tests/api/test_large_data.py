"""Memory maps and sparse tables are never copied whole, or made dense."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import saltus as sl
from saltus import likelihoods
from saltus.data import inputs
from tests.api.test_approximations import EVERY, fit, fit_briefly
from tests.cases import SMALL


def peak_megabytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.fixture
def mapped(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (200_000, 200))
    X[:] = np.random.default_rng(0).random(X.shape, dtype=np.float32)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("method", [sl.SGHMC(), sl.VI(epochs=2)], ids=repr)
def test_a_memory_map_is_not_copied(mapped, method, monkeypatch):
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 1 << 20)
    y = np.array(mapped[:, 0])
    options = (
        {"warmup": 3, "draws": 4, "chains": 1} if isinstance(method, sl.SGHMC) else {"draws": 8}
    )

    def run():
        posterior = fit(SMALL, mapped, y, method, **options)
        assert np.corrcoef(posterior.predict(mapped).mean, y)[0, 1] > 0.9

    assert peak_megabytes(run) < mapped.nbytes / 2**20 / 4


def test_a_memory_map_gives_the_draws_that_an_array_does(mapped):
    X, y = mapped[:500, 1:9], mapped[:500, 1]
    on_disk, in_memory = (fit_briefly(SMALL, each, y, sl.SGHMC) for each in (X, np.array(X)))
    np.testing.assert_array_equal(on_disk.theta, in_memory.theta)


def test_a_large_map_of_an_unreadable_type_is_refused(tmp_path, monkeypatch):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float16, (100, 2))
    assert fit_briefly(SMALL, X, np.arange(100), sl.MAP).draws == 1
    monkeypatch.setattr(inputs, "_COPIED_BYTES", 10)
    with pytest.raises(TypeError, match="memory map of float16"):
        fit_briefly(SMALL, X, np.arange(100), sl.MAP)


@pytest.mark.parametrize("method", [sl.MAMS, *EVERY])
def test_a_sparse_table_is_never_made_dense(method):
    random = np.random.default_rng(0)
    X = sparse.random_array((20_000, 20_000), density=2e-4, rng=random, format="csc")
    y = X @ random.standard_normal(20_000) > 0
    model = sl.Model(sl.MLP((2,)), likelihood=likelihoods.Bernoulli(), standardize=False)

    def run():
        posterior = fit_briefly(
            model, X, y, method, {} if method in (sl.MAMS, sl.SGHMC, sl.SGLD) else {"epochs": 3}
        )
        assert np.isfinite(posterior.predict(X).proba).all()
        assert posterior.relevance().sum() == pytest.approx(1)
        assert len(posterior.diagnose().r_hat)

    assert peak_megabytes(run) < 200


@pytest.mark.parametrize("store", [sparse.csr_matrix, sparse.lil_array])
def test_sparse_and_dense_rows_predict_alike_and_bad_entries_are_placed(store):
    X = np.random.default_rng(0).poisson(0.3, (100, 5)).astype(float)
    posterior = fit_briefly(SMALL, store(X), X[:, 0], sl.Laplace)
    np.testing.assert_allclose(
        posterior.predict(store(X)).mean, posterior.predict(X).mean, atol=1e-4
    )
    for value, message in ((np.nan, "not finite"), (1e30, "too far")):
        X[7, 3] = value
        with pytest.raises(ValueError, match=f"row 7, column 3 .*{message}"):
            posterior.predict(store(X))
