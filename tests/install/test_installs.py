"""Installs into new environments, used from outside the checkout. They need a package index."""

import os
import subprocess
import sys

import pytest

from tests.cuda.emulated import ROOT

pytestmark = pytest.mark.slow

FIT = """
import saltus as sl
posterior = sl.sample(sl.Model(), [0, 1, 2, 3, 4, 5], [0, 2, 4, 6, 8, 10], progress=False)
print(posterior.backend.split()[0], round(posterior.predict([2.5]).mean[0]))
"""


def run(folder, *command, **variables):
    environment = os.environ | {"SKBUILD_CMAKE_DEFINE": "SALTUS_CUDA=OFF"} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def python(tmp_path):
    run(tmp_path, sys.executable, "-m", "venv", "environment")
    return tmp_path / "environment/bin/python"


def test_a_built_wheel(python, tmp_path):
    run(tmp_path, python, "-m", "pip", "wheel", "--no-deps", ROOT)
    run(tmp_path, python, "-m", "pip", "install", *tmp_path.glob("saltus-*.whl"))
    assert run(tmp_path, python, "-c", FIT).stdout.split() == ["cpu", "5"]
    assert "cpu" in run(tmp_path, python.with_name("saltus"), "--version").stdout


def test_a_git_url(python, tmp_path):
    run(tmp_path, python, "-m", "pip", "install", f"git+{ROOT.as_uri()}")
    assert run(tmp_path, python, "-c", FIT).stdout.split() == ["cpu", "5"]


def test_without_a_compiler(python, tmp_path):
    install = run(tmp_path, python, "-m", "pip", "install", "-v", ROOT, CXX="/no/such/compiler")
    assert "will run on Numba" in " ".join((install.stdout + install.stderr).split())
    fit = run(tmp_path, python, "-c", FIT)
    assert fit.stdout.split() == ["numba", "5"]
    assert "no suitable C++ compiler" in fit.stderr
