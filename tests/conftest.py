import _thread
import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from saltus.backends.backend import Backend, available_backends, instruction_sets
from tests.cuda import emulated

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if folder := os.environ.get("SALTUS_TEST_BUILD"):
    emulated.use_cpu_build(Path(folder))

BACKENDS = {name: Backend("cpu", 1, name) for name in instruction_sets()}
BACKENDS |= {"numba": Backend("numba", 1), "emulated": Backend("cuda", 1)}
if "cuda" in available_backends():
    BACKENDS["gpu"] = Backend("cuda", 1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Emulation is a thousand times slower than the rest, so its long runs are slow tests."""
    for item in items:
        on_emulator = (
            getattr(item, "callspec", None) and item.callspec.params.get("backend") == "emulated"
        )
        if on_emulator and item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def emulated_kernels():
    return emulated.module()


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """Every backend: each instruction set, Numba, the CUDA kernels on the host, and any GPU.

    ``backend=backend.name`` selects it in the API.
    """
    chosen = BACKENDS[request.param]
    monkeypatch.setenv("SALTUS_INSTRUCTION_SET", chosen.instruction_set or "")
    if request.param == "emulated":
        emulated.install(monkeypatch, request.getfixturevalue("emulated_kernels"))
    return chosen


@pytest.fixture
def interrupted(monkeypatch):
    """Within it, Ctrl-C is pressed once a run has kept some draws."""
    from saltus.mcmc import run

    def put(sink, window, slots, kept):
        if kept and not pressed:
            pressed.append(True)
            _thread.interrupt_main()
        time.sleep(0.2)

    @contextlib.contextmanager
    def context():
        pressed.clear()
        with monkeypatch.context() as patch:
            patch.setattr(run.Sink, "put", put)
            patch.setattr(run, "_CALL_PRODUCTS", 1e7)
            yield

    # A job in the background starts with the signal ignored.
    pressed, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    yield context
    signal.signal(signal.SIGINT, before)
