"""How Saltus lives in a process: memory, threads, forks, signals and imports."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.cases import SMALL, sample, sine

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PRELUDE = """
import os, sys, warnings
import numpy as np
import saltus as sl
warnings.simplefilter("ignore", sl.SamplingWarning)
random = np.random.default_rng(0)
def fit(X, **options):
    options = {"warmup": 5, "draws": 5, "progress": False} | options
    return sl.sample(sl.Model(sl.MLP((16,))), X, X[:, 0], **options)
def status(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key))
def peak_megabytes(action):
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = status("VmRSS")
    action()
    return (status("VmHWM") - before) / 1024
"""


def script(code, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_import_loads_nothing_heavy():
    loaded = {name.split(".")[0] for name in script("print(*sys.modules)")}
    assert not loaded & {"cupy", "joblib", "numba", "pandas", "rich", "scipy", "sklearn", "typer"}


@linux
def test_refits_leave_memory_threads_and_files_flat():
    memory, threads, files = script("""
        X = random.standard_normal((3000, 4))
        def after(refits):
            for _ in range(refits):
                fit(X, sampler=sl.MAMS(steps=3), progress=True).predict(X).std
            return np.array([status("VmRSS"), status("Threads"), len(os.listdir("/proc/self/fd"))])
        before = after(30)
        print(*after(300) - before)
    """)
    assert int(memory) < 4096
    assert (threads, files) == ("0", "0")


@linux
@pytest.mark.parametrize("name", ["cpu", "numba"])
def test_working_memory_does_not_grow_with_the_rows(name):
    small, large = script(f"""
        from saltus.backends.backend import choose_local
        from saltus.backends.contract import Chains, Dynamics, Trace
        from saltus.lowering.binding import bind
        from saltus.data.observations import Observations
        for rows in (100, 100_000, 3_000_000):
            X = random.standard_normal((rows, 2))
            problem = bind(sl.Model(sl.MLP((64, 64))), X, Observations(X[:, 0]))
            table, data = problem.program, problem.data
            chains = Chains.at(np.zeros((1, table.size)), table.typical_scales()[None], 0)
            arguments = data, chains, Dynamics(), Trace.empty(chains, 1), slice(0, 1)
            backend = choose_local({name!r}, 2)
            peak = peak_megabytes(lambda: backend.engine(table).advance(*arguments))
            print(peak if rows > 100 else "")
    """)
    assert float(large) < float(small) + 2


@linux
def test_moments_of_a_million_rows_and_a_thousand_draws_take_little_memory():
    (peak,) = script("""
        X = random.standard_normal((10**6, 8))
        posterior = sl.sample_prior(sl.Model(sl.MLP((16,))), X[:99], X[:99, 0], draws=1000)
        def predict():
            predictive = posterior.predict(X)
            return predictive.mean, predictive.std
        print(peak_megabytes(predict))
    """)
    assert float(peak) < 128


@linux
@pytest.mark.parametrize("name", ["cpu", "numba"])
def test_fit_fork_and_fit_again(name):
    assert script(f"""
        X = random.standard_normal((5000, 4))
        run = lambda: fit(X, sampler=sl.MAMS(steps=3), chains=2, threads=4, backend={name!r}).theta
        first = run()
        if (child := os.fork()) == 0:
            os._exit(0 if np.array_equal(run(), first) else 1)
        print(os.waitpid(child, 0)[1])
    """) == ["0"]


@pytest.mark.long
def test_eight_threads_predict_at_once(backend):
    X, y = sine(3000)
    posterior = sample(SMALL, X[:50], y[:50], warmup=10, draws=100, backend=backend.name)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: posterior.predict(X + k % 2).std, range(32)))
    np.testing.assert_array_equal(
        results, [posterior.predict(X).std, posterior.predict(X + 1).std] * 16
    )


@linux
def test_the_default_thread_count_respects_affinity():
    words = script("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(fit(np.eye(3)).backend)
    """)
    assert words[-2:] == ["1", "thread)"]


@linux
@pytest.mark.parametrize("name", ["cpu", "numba"])
def test_ctrl_c_ends_a_trajectory_that_would_take_hours(name):
    code = PRELUDE + textwrap.dedent(f"""
        import threading
        X = random.standard_normal((100_000, 4))
        fit(X[:9], backend={name!r})
        threading.Timer(1, print, ["running"], {{"flush": True}}).start()
        try:
            fit(X, sampler=sl.HMC(steps=10**6, step_size=1e-9), warmup=0, backend={name!r})
        except KeyboardInterrupt:
            print([thread.name for thread in threading.enumerate()].count("saltus"))
    """)
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "0\n"
        finally:
            process.kill()


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
@pytest.mark.parametrize(
    ("processor", "expected"), [("Nehalem", "(baseline,"), ("Haswell", "(avx2,")]
)
def test_older_processors(processor, expected):
    blas = "env", f"OPENBLAS_CORETYPE={processor}"
    words = script(
        """
        posterior = fit(np.eye(3), sampler=sl.NUTS(max_tree_depth=2))
        assert np.isfinite(posterior.predict(np.eye(3)).interval()).all()
        print(posterior.backend)
        """,
        prefix=(*blas, "qemu-x86_64", "-cpu", processor),
    )
    assert words[1] == expected


def test_without_the_extension_it_says_so_and_runs_on_numba():
    words = script("""
        sys.modules["saltus._cpu"] = None
        with warnings.catch_warnings(record=True) as caught:
            print(fit(np.eye(3)).backend, *(warning.message for warning in caught))
    """)
    assert words[0] == "numba"
    assert "compiler" in words


def test_the_demo():
    command = [Path(sys.executable).with_name("saltus"), "demo", "--draws", "30"]
    lines = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ
    ).stdout
    figures = dict(
        line.split(maxsplit=2)[:2] for line in lines.splitlines() if len(line.split()) > 1
    )
    assert float(figures["Accuracy"].rstrip("%")) > 95
    assert figures["Backend"] == "cpu"
    assert {"Time", "Calibration"} <= set(figures)
    assert "least certain" in lines


def test_a_target_pickles():
    import pickle

    target = SMALL.bind(*sine())
    theta = np.linspace(-1, 1, target.size)
    value, gradient = pickle.loads(pickle.dumps(target)).value_and_grad(theta)
    assert value == target.value_and_grad(theta)[0]
    np.testing.assert_array_equal(gradient, target.value_and_grad(theta)[1])
