"""Runs on disk: resuming, extending, and what goes wrong on the way."""

import contextlib
import errno
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pytest

import saltus as sl
from saltus.io import directory
from saltus.io.directory import Directory
from saltus.mcmc import run
from tests.cases import SMALL, Linear, sample, sine
from tests.cuda.emulated import ROOT
from tests.estimators.tables import houses, quick

pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
SHORT = {"chains": 2, "warmup": 20, "draws": 12, "thin": 2}
# It starts or resumes a run, with a checkpoint after every short call.
SCRIPT = """
import os, sys, warnings
import saltus as sl
from saltus.io import directory
from saltus.mcmc import run
from tests.cases import SMALL, sine
warnings.simplefilter("ignore")
directory._SECONDS_BETWEEN = directory._WAITS_A_WRITE = float(sys.argv[2])
run._CALL_PRODUCTS = 1e8
sl.sample(SMALL, *sine(9), warmup=2, draws=2, progress=False)
print("ready", flush=True)
try:
    if os.path.exists(sys.argv[1]):
        sl.resume(sys.argv[1], *sine(3000), progress=False)
    else:
        sl.sample(SMALL, *sine(3000), warmup=int(sys.argv[3]), draws=int(sys.argv[4]),
                  directory=sys.argv[1], progress=False)
except KeyboardInterrupt as interrupt:
    print(interrupt.posterior.draws)
else:
    print("done", flush=True)
"""


@contextlib.contextmanager
def running(*arguments):
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def assert_same_run(posterior, expected):
    np.testing.assert_array_equal(posterior.theta, expected.theta)
    np.testing.assert_equal(posterior.stats, expected.stats)


def test_killed_at_twenty_moments_a_run_resumes_to_the_same_draws(tmp_path):
    expected = sample(SMALL, *sine(3000), warmup=80, draws=80)
    random, stages = np.random.default_rng(0), set()
    with running(tmp_path / "unbroken", 0, 80, 80) as process:
        start = time.perf_counter()
        process.stdout.readline()
        seconds = time.perf_counter() - start
    for kill in range(20):
        path = tmp_path / str(kill)
        with running(path, 0, 80, 80) as process:
            while not path.exists():
                assert process.poll() is None
            time.sleep(random.uniform(0, seconds) * (kill > 0))
        stages.add(Directory.read(path).state.kept > 0)
        assert_same_run(sl.resume(path, *sine(3000), progress=False), expected)
    assert stages == {False, True}


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    "sampler",
    [
        sl.MAMS(),
        sl.NUTS(max_tree_depth=3, step_size=0.1),
        sl.MCLMC(pooled=True),
        sl.SGHMC(32, steps=70, temperature=0.5),
    ],
    ids=repr,
)
@pytest.mark.parametrize("linear", [False, True])
def test_a_run_goes_on_from_every_checkpoint(sampler, linear, tmp_path, monkeypatch):
    model, X, y = (Linear.model, Linear().X, Linear().y) if linear else (SMALL, *sine())
    expected, save, resumed = sample(model, X, y, sampler, **SHORT), Directory.save, 0

    def save_and_stop(self, state, if_due=False):
        save(self, state)
        if if_due:
            raise Stop

    monkeypatch.setattr(run, "_CALL_PRODUCTS", 1)
    monkeypatch.setattr(Directory, "save", save_and_stop)
    with pytest.raises(Stop):
        sample(model, X, y, sampler, directory=tmp_path, **SHORT)
    posterior = None
    while posterior is None:
        resumed += 1
        with contextlib.suppress(Stop):
            posterior = sl.resume(tmp_path, X, y, progress=False)
    assert resumed > 15
    assert_same_run(posterior, expected)


@pytest.mark.parametrize("place", ["memory", "directory", "file"])
def test_extending_gives_the_longer_run(backend, place, tmp_path):
    X, y = sine(30)
    options = SHORT | {"warmup": 3, "backend": backend.name, "sampler": sl.HMC(steps=3)}
    posterior = sample(
        SMALL, X, y, directory=tmp_path / "run" if place == "directory" else None, **options
    )
    if place == "file":
        posterior.save(tmp_path / "model")
        posterior = sl.load(tmp_path / "model", backend=backend.name).with_data(X, y)
    assert posterior.weights["w0"].shape[1] == 6
    assert posterior.extend(4, progress=False).extend(7, progress=False) is posterior
    assert posterior.weights["w0"].shape[1] == 11
    assert_same_run(posterior, sample(SMALL, X, y, **options | {"draws": 23}))


def test_draws_on_disk_serve_as_those_in_memory_do(tmp_path):
    X, y = sine()
    options = {"warmup": 20, "draws": 30}
    on_disk = sample(SMALL, X, y, directory=tmp_path / "run", **options)
    expected = sample(SMALL, X, y, **options)
    on_disk.save(tmp_path / "model")
    for posterior in (
        on_disk,
        sl.load(tmp_path / "run").with_data(X, y),
        sl.load(tmp_path / "model").with_data(X, y),
    ):
        np.testing.assert_array_equal(posterior.predict_draws(X), expected.predict_draws(X))
        np.testing.assert_array_equal(
            posterior.predict(X, draws=7).mean, expected.predict(X, draws=7).mean
        )
        np.testing.assert_allclose(
            posterior.predict(X).interval(), expected.predict(X).interval(), atol=1e-5
        )
        assert posterior.loo().elpd == pytest.approx(expected.loo().elpd)
        assert repr(posterior.diagnose()) == repr(expected.diagnose())


def test_memory_does_not_grow_with_the_draws_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "_WINDOW_BYTES", 1 << 20)
    model, (X, y), peaks = sl.Model(sl.MLP((100, 100))), sine(8), []
    for draws in (300, 300, 1500):
        tracemalloc.start()
        options = {
            "chains": 2,
            "warmup": 0,
            "draws": draws,
            "directory": tmp_path / str(len(peaks)),
        }
        posterior = sample(model, X, y, sl.HMC(steps=1, step_size=1e-4), **options)
        posterior.predict(X).interval(), posterior.diagnose()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.2 * 1200 * posterior._fit.weights[:, 0].nbytes


def test_ctrl_c_is_prompt_and_keeps_every_finished_draw(tmp_path):
    with running(tmp_path / "run", 1000, 5, 10**6) as process:
        while not (tmp_path / "run/statistics.f64").exists():
            assert process.poll() is None
        time.sleep(0.3)
        written = (tmp_path / "run/statistics.f64").stat().st_size // (4 * 9 * 8)
        with pytest.raises(RuntimeError, match="Another run is writing"):
            sl.resume(tmp_path / "run", *sine(3000))
        process.send_signal(signal.SIGINT)
        finished = int(process.communicate(timeout=60)[0])
    posterior = sl.load(tmp_path / "run")
    assert posterior.draws == finished >= written > 0
    assert_same_run(posterior, sample(SMALL, *sine(3000), warmup=5, draws=finished))


def test_a_full_disk_raises_and_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_CALL_PRODUCTS", 1e7)
    monkeypatch.setattr(directory, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(directory, "_WAITS_A_WRITE", 0)
    options, limits = {"warmup": 5, "draws": 300}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            sample(SMALL, *sine(), directory=tmp_path, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 0 < sl.load(tmp_path).draws < 300
    assert_same_run(sl.resume(tmp_path, *sine(), progress=False), sample(SMALL, *sine(), **options))


def test_a_run_is_never_overwritten_or_resumed_on_other_data(tmp_path):
    X, y = sine()
    first = sample(SMALL, X, y, directory=tmp_path, **SHORT)
    with pytest.raises(FileExistsError, match="already holds a run"):
        sample(SMALL, X, y, directory=tmp_path, seed=1, **SHORT)
    for other in (
        {"X": X[::-1]},
        {"y": y + 1e-3},
        {"sample_weight": np.full(200, 2)},
        {"y_error": 0.1},
    ):
        with pytest.raises(ValueError, match="other data"):
            sl.resume(tmp_path, **{"X": X, "y": y} | other)
    again = sl.resume(tmp_path, X, y, progress=False).extend(2, progress=False)
    with pytest.raises(RuntimeError, match="has changed"):
        first.extend(2)
    np.testing.assert_array_equal(again.theta[:, :-1], first.theta)
    with pytest.raises(FileNotFoundError, match="holds no run"):
        sl.resume(tmp_path / "absent", X, y)
    (tmp_path / "scales.f64").write_bytes(b"")
    with pytest.raises(ValueError, match="cut short"):
        sl.load(tmp_path)


def test_an_estimator_resumes_and_more_effort_adds_draws(tmp_path):
    X, y = houses()
    first = quick(sl.BNNRegressor, X, y, directory=tmp_path).posterior_
    longer = quick(sl.BNNRegressor, X, y, directory=tmp_path, resume=True, effort=0.1).posterior_
    assert longer.draws > first.draws
    np.testing.assert_array_equal(longer.theta[:, : first.draws], first.theta)
    np.testing.assert_allclose(sl.load(tmp_path).predict(X).mean, longer.predict(X).mean)
    with pytest.raises(ValueError, match="another model, method or seed"):
        quick(sl.BNNRegressor, X, y, directory=tmp_path, resume=True, random_state=1)


def test_more_effort_keeps_the_method_that_the_run_began_with(tmp_path):
    x, y = sine(20_000)
    settings = {"directory": tmp_path, "hidden_layer_sizes": (4,)}
    first = quick(sl.BNNRegressor, x, y, effort=0.001, **settings)
    longer = quick(sl.BNNRegressor, x, y, effort=0.06, resume=True, **settings)
    assert quick(sl.BNNRegressor, x, y, effort=0.06, hidden_layer_sizes=(4,)).method_ == "MAMS"
    assert first.method_ == longer.method_ == "SGHMC"
    assert longer.posterior_.draws > first.posterior_.draws


@pytest.mark.parametrize("name", ["weights.f32", "scales.f64", "statistics.f64"])
def test_one_damaged_bit_of_the_draws_is_found(name, tmp_path):
    sample(SMALL, *sine(), directory=tmp_path, **SHORT).extend(3, progress=False)
    content = bytearray((tmp_path / name).read_bytes())
    content[len(content) // 3] ^= 1
    (tmp_path / name).write_bytes(content)
    for call in (sl.load, lambda path: sl.resume(path, *sine())):
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            call(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_is_kept_and_guarded_where_flock_is_refused(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    with warnings.catch_warnings(action="ignore"):
        posterior = sample(SMALL, *sine(), directory=tmp_path / "run", **SHORT)
        with Directory.open(tmp_path / "run"), pytest.raises(RuntimeError, match="Another run"):
            posterior.extend(2, progress=False)
        assert posterior.extend(2, progress=False).draws == sl.load(tmp_path / "run").draws


def test_ctrl_c_in_extend_or_in_an_estimator_keeps_the_draws(interrupted):
    posterior = sample(SMALL, *sine(), warmup=5, draws=5)
    with interrupted(), pytest.raises(KeyboardInterrupt):
        posterior.extend(10**5, progress=False)
    assert 5 < posterior.draws < 10**5
    assert_same_run(posterior, sample(SMALL, *sine(), warmup=5, draws=posterior.draws))
    with interrupted(), pytest.raises(KeyboardInterrupt) as caught:
        quick(sl.BNNRegressor, *houses(), effort=0.5)
    assert np.corrcoef(caught.value.posterior.predict(houses()[0]).mean, houses()[1])[0, 1] > 0.9
