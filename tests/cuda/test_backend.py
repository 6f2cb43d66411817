"""What only the cuda backend has: its regimes, its memory, arrays on the device, and its errors."""

import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends.backend import Backend, choose_local
from saltus.backends.contract import Batching, Dynamics, Move
from saltus.data import devices
from tests.cases import SMALL, sample, sine
from tests.conformance.harness import Rig
from tests.conftest import BACKENDS
from tests.cuda import emulated, host_cupy

on_cuda = pytest.mark.parametrize(
    "backend", [name for name, backend in BACKENDS.items() if backend.name == "cuda"], indirect=True
)
on_emulator = pytest.mark.parametrize("backend", ["emulated"], indirect=True)
SHORT = {"sampler": sl.MAMS(steps=2), "chains": 2, "warmup": 3, "draws": 4, "backend": "cuda"}

# Hidden widths, rows and chains.
REGIMES = {
    "a block for each chain, on chip": ((6,), 100, 9),
    "a group of blocks, each with a copy": ((30, 20), 700, 1),
    "two such groups": ((30, 20), 700, 2),
    "one team, with its state in device memory": ((70, 70), 300, 1),
    "a tile too wide for shared memory": ((1100,), 70, 5),
}


@on_cuda
@pytest.mark.parametrize(
    "dynamics", [Dynamics(isokinetic=True), Dynamics(Move.NUTS, max_tree_depth=2)]
)
@pytest.mark.parametrize("regime", REGIMES)
def test_each_regime_repeats_itself_and_follows_the_twin(backend, regime, dynamics):
    hidden, rows, chains = REGIMES[regime]
    model = sl.Model(sl.MLP(hidden, "silu"), {"w0": priors.ARD()}, likelihoods.StudentT())
    results = []
    for each in (backend, backend, Backend("numba", 1)):
        rig = Rig(each, model, *sine(rows), chains).stretch_metric(5, 1e3).tune(0.02, 3, 1.0)
        rig.chains.weights /= 5
        rig.optimize(np.full(2, 1e-4), Batching())
        rig.engine.gibbs(rig.data, rig.chains)
        power = np.zeros_like(rig.chains.weights)
        trace = rig.advance(dynamics._replace(rescale_rate=1.0), 2, squared_gradients=power)
        results.append([trace.weights, trace.scales, trace.squared_gradients, rig.chains.events])
    for first, second, twin in zip(*results, strict=True):
        np.testing.assert_array_equal(first, second)
        assert np.linalg.norm(first - twin) <= 2e-3 * np.linalg.norm(twin)


class Tensor:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.array if devices.cupy() is host_cupy else self.array.__dlpack__(**options)


@on_cuda
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("wrap", [lambda array: array, Tensor])
def test_arrays_on_the_device_give_what_the_hosts_do(backend, wrap, standardize):
    X, y = sine(90)
    X, weights = np.c_[X, 5 - X**2], np.arange(90) % 3
    model = sl.Model(sl.MLP((4,)), standardize=standardize)
    remote = [wrap(devices.cupy().asarray(array)) for array in (X, y, weights)]
    expected = sample(model, X, y, sample_weight=weights, **SHORT)
    posterior = sample(model, *remote[:2], sample_weight=remote[2], **SHORT)
    np.testing.assert_allclose(
        posterior.predict(remote[0]).mean, expected.predict(X).mean, atol=1e-3
    )
    np.testing.assert_allclose(posterior.relevance(), expected.relevance(), atol=1e-3)
    on_host = sample(model, *remote[:2], **SHORT | {"backend": "numba"})
    np.testing.assert_array_equal(on_host.predict(remote[0]).mean, on_host.predict(X).mean)


@on_cuda
def test_a_bad_cell_on_the_device_is_named(backend):
    X, y = sine(90)
    X[77, 0] = np.nan
    with pytest.raises(ValueError, match="X has NaN at row 77, column 0"):
        sample(SMALL, devices.cupy().asarray(X), y, **SHORT)


@on_emulator
def test_inputs_on_the_device_stay_there(backend):
    X = host_cupy.asarray(np.random.default_rng(0).standard_normal((3000, 40)))
    before = host_cupy.memory.downloaded
    target = SMALL.bind(X, np.arange(3000.0), backend="cuda")
    assert np.isfinite(target.value_and_grad(np.zeros(target.size))[0])
    assert host_cupy.memory.downloaded - before < X.nbytes / 100


@on_emulator
def test_device_memory_does_not_grow_with_the_draws(backend, monkeypatch):
    X, y = sine(10)
    model, sampler = sl.Model(sl.MLP((100,))), sl.HMC(steps=1, step_size=1e-3)
    options = {"chains": 1, "warmup": 0, "backend": "cuda"}
    whole = sample(model, X, y, sampler, draws=400, **options)
    monkeypatch.setattr("saltus.backends.cuda.BUFFER_BYTES", 2**15)
    peaks = []
    for draws in (100, 400):
        gc.collect()  # Earlier tests' arrays, if freed during a run, would lower its peak.
        host_cupy.memory.peak = start = host_cupy.memory.used
        streamed = sample(model, X, y, sampler, draws=draws, **options)
        peaks.append(host_cupy.memory.peak - start)
    assert peaks[1] <= peaks[0] < whole.theta.nbytes / 4
    np.testing.assert_array_equal(streamed.theta, whole.theta)
    in_pieces = streamed.predict(np.tile(X, (7, 1))).interval()
    monkeypatch.setattr("saltus.backends.cuda.BUFFER_BYTES", 2**28)
    np.testing.assert_array_equal(in_pieces, whole.predict(np.tile(X, (7, 1))).interval())


@on_cuda
def test_an_impossible_request_fails_before_warm_up_with_its_size(backend):
    with pytest.raises(MemoryError, match=r"chains=100,000,000 .* GiB of GPU memory"):
        sample(SMALL, *sine(), chains=10**8, backend="cuda")


@on_emulator
def test_running_out_of_memory_leaves_the_process_usable(backend, monkeypatch):
    posterior, X = sample(SMALL, *sine(20), **SHORT), sine(2000)[0]
    with monkeypatch.context() as patch:
        patch.setattr(host_cupy.memory, "limit", host_cupy.memory.used + 10**5)
        with pytest.raises(MemoryError):
            posterior.predict(X).interval()
    assert np.isfinite(posterior.predict(X).interval()).all()


@on_emulator
@pytest.mark.parametrize("rows", [10, 9000])
def test_the_cancel_flag_ends_a_launch(backend, rows):
    rig = Rig(backend, SMALL, *sine(rows)).tune(1e-6, 10**6)
    rig.engine._device_cancel.set(np.ones(1, np.int32))
    rig.advance(Dynamics(), 5)
    assert rig.chains.events[0] == 0


@on_emulator
def test_the_bindings_refuse_arrays_that_are_not_right(backend, emulated_kernels):
    rig = Rig(backend, SMALL, *sine(10))
    cancel = host_cupy.zeros(1, np.int32)
    kernels = emulated_kernels.Engine(
        rig.program, 0, lambda n: host_cupy.zeros(n, np.uint8), cancel
    )
    data, chains = rig.engine._upload(rig.data), rig.engine._upload(rig.chains)
    kernels.gibbs(data, chains)
    for features, message in [
        (rig.data.features, "features must be a CuPy array of float32"),
        (data.features.astype(np.float64), "features must be a CuPy array of float32"),
        (data.features[:, :1], "features has shape"),
        (data.features[:, ::-1], "features must be contiguous"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kernels.gibbs(data._replace(features=features), chains)


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


def test_what_is_missing_is_named(monkeypatch):
    def refused(message):
        with pytest.raises(RuntimeError, match=message):
            sample(SMALL, *sine(), backend="cuda")
        assert "cuda" not in sl.available_backends()

    emulated.install(monkeypatch, SimpleNamespace())
    assert choose_local("auto", None).name != "cuda"
    with pytest.raises(ValueError, match="threads has no meaning"):
        choose_local("cuda", 2)
    monkeypatch.setattr(host_cupy.cuda.Device, "compute_capability", "61")
    refused("compute capability 6.1")
    monkeypatch.setattr(host_cupy.cuda.runtime, "getDeviceCount", no_driver)
    refused("no NVIDIA driver")
    monkeypatch.setitem(sys.modules, "cupy", None)
    refused("needs CuPy")
    monkeypatch.setitem(sys.modules, "saltus._cuda", None)
    refused("no CUDA kernels")
