"""Chains and rows on a cluster of two processes."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest
from sklearn.base import clone
from typer.testing import CliRunner

import saltus as sl
from saltus import likelihoods
from saltus.cli.main import app
from saltus.io.directory import Directory
from saltus.mcmc import run
from tests.api.test_networks import problem
from tests.bridges.test_user_code import GAUSSIAN
from tests.cases import SMALL, Linear, sample, sine
from tests.estimators.tables import houses
from tests.networks import CASES
from tests.storage.test_directories import assert_same_run

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        (SMALL, sl.MAMS()),
        (Linear.model, sl.NUTS(pooled=True)),
        (SMALL, sl.SGHMC(32)),
        (sl.Model(sl.MLP((3,)), likelihood=GAUSSIAN), sl.HMC(steps=5)),
    ],
)
def test_chains_on_workers_give_the_local_draws(client, model, sampler):
    options = {"chains": 3, "warmup": 15, "draws": 6, "thin": 2}
    assert_same_run(
        sample(model, *sine(), sampler, client=client, **options),
        sample(model, *sine(), sampler, **options),
    )


@pytest.mark.parametrize("name", ["image", "ragged", "codes"])
def test_images_and_sequences_go_to_workers(client, name):
    (X, y), model = problem(name), sl.Model(CASES[name].network)
    options = {"chains": 2, "warmup": 5, "draws": 4}
    local = sample(model, X, y, **options)
    assert_same_run(sample(model, X, y, client=client, **options), local)
    if name != "ragged":
        options = {"chains": 2, "warmup": 0, "draws": 1, "init": local.theta[:, -1]}
        still, blocks = (
            sl.HMC(steps=1, step_size=1e-9),
            da.from_array(X, chunks=(40, *[2] * (X.ndim - 1))),
        )
        spread, here = (
            sample(model, each, y, still, client=by, **options)
            for each, by in ((blocks, client), (X, None))
        )
        np.testing.assert_allclose(spread.stats["lp"], here.stats["lp"], rtol=1e-4)
        np.testing.assert_allclose(spread.predict(X).mean, here.predict(X).mean, rtol=1e-4)


@pytest.mark.parametrize("victims", [1, 2])
def test_the_draws_are_the_same_when_workers_are_killed(client, victims, monkeypatch, tmp_path):
    monkeypatch.setattr(run, "_CALL_PRODUCTS", 3e7)
    client.wait_for_workers(2)
    doomed, put = list(client.run(os.getpid).values())[:victims], Directory.put

    def put_and_kill(*arguments):
        put(*arguments)
        while doomed:
            threading.Timer(0.005, os.kill, (doomed.pop(), signal.SIGKILL)).start()

    monkeypatch.setattr(Directory, "put", put_and_kill)
    before, options = set(client.nthreads()), {"warmup": 20, "draws": 200}
    posterior = sample(SMALL, *sine(3000), client=client, directory=tmp_path, **options)
    assert len(before - set(client.nthreads())) == victims
    assert_same_run(posterior, sample(SMALL, *sine(3000), **options))


@pytest.mark.parametrize("method", ["auto", "vi"])
def test_an_estimator_on_workers_gives_the_local_fit(client, method, monkeypatch):
    tasks, submit = [], client.submit
    monkeypatch.setattr(client, "submit", lambda *a, **k: tasks.append(a[2]) or submit(*a, **k))
    local = sl.BNNRegressor(effort=0.02, method=method)
    spread = clone(clone(local).set_params(client=client)).fit(*sine(600))
    assert "optimize" in tasks
    np.testing.assert_array_equal(spread.posterior_.theta, local.fit(*sine(600)).posterior_.theta)
    assert pickle.loads(pickle.dumps(spread)).client is None


def test_the_command_takes_a_scheduler(client, tmp_path):
    houses()[0].to_csv(tmp_path / "houses.csv", index=False)
    words = ["fit", tmp_path / "houses.csv", "--target", "area", "--effort", 0.02, "--out"]
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    for rest in (
        [tmp_path / "here"],
        [tmp_path / "there", "--scheduler", client.scheduler.address],
    ):
        assert CliRunner().invoke(app, list(map(str, words + rest))).exit_code == 0
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before
    assert_same_run(*(sl.load(tmp_path / name).posterior_ for name in ("here", "there")))


def test_the_rows_are_sent_once_and_outlive_the_memory_manager(client, monkeypatch):
    client.wait_for_workers(2)
    sent, scatter, gather = [], client.scatter, client.gather

    def tidy_and_gather(futures):
        client.amm.run_once()
        held = client.who_has([future for (future,) in sent])
        assert sorted(worker for (worker,) in held.values()) == sorted(client.nthreads())
        return gather(futures)

    monkeypatch.setattr(
        client, "scatter", lambda *a, **k: sent.append(scatter(*a, **k)) or sent[-1]
    )
    monkeypatch.setattr(client, "gather", tidy_and_gather)
    sample(SMALL, *sine(), warmup=10, draws=10, client=client)
    assert len(sent) == 2


@pytest.mark.parametrize("likelihood", [likelihoods.Gaussian(), likelihoods.NegativeBinomial()])
def test_rows_on_workers_follow_the_local_path_and_repeat_exactly(client, likelihood, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((900, 3)) + np.array([1e6, 0, 0]), random.poisson(3, (900, 2))
    weights = np.r_[np.zeros(300), random.random(600)]
    model, sampler = sl.Model(sl.MLP((4,)), likelihood=likelihood), sl.HMC(steps=3, step_size=1e-3)
    options = {"chains": 2, "warmup": 0, "draws": 2, "sample_weight": weights}
    spread, local = da.from_array(X, chunks=(250, 2)), sample(model, X, y, sampler, **options)
    first = sample(model, spread, y, sampler, client=client, directory=tmp_path, **options)
    np.testing.assert_allclose(first.theta, local.theta, atol=1e-4)
    np.testing.assert_allclose(first.stats["lp"], local.stats["lp"], rtol=1e-5)
    np.testing.assert_allclose(first.predict(X).mean, local.predict(X).mean, atol=1e-3)
    assert_same_run(sample(model, spread, y, sampler, client=client, **options), first)
    assert_same_run(
        sl.resume(tmp_path, spread, y, sample_weight=weights, client=client, progress=False), first
    )
    assert (first.rows, first.diagnose().draws) == (600, 4)
    with pytest.raises(ValueError, match="training rows"):
        first.loo()


@pytest.mark.slow
def test_rows_on_workers_sample_exactly(client):
    linear = Linear()
    X = da.from_array(linear.X, chunks=(100, 3))
    assert (
        linear.worst_error(sample(linear.model, X, linear.y, warmup=40, draws=300, client=client))
        < 4
    )


def test_bad_requests_name_their_cause(client):
    X, y = sine()
    X[130] = np.nan
    spread = da.from_array(X, chunks=(100, 1))
    for options, message in (
        ({"client": client}, "NaN at row 130"),
        ({}, "pass client="),
        ({"client": "here"}, "client must be"),
        ({"client": client, "sampler": sl.SGLD()}, "reads all of them"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            sample(SMALL, spread, y, **options)
