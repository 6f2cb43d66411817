"""The statistical tests can fail: each fault is planted in a copy of the C++ source, and found."""

import shutil
import subprocess
import sys

import pytest

from tests.cuda.emulated import ROOT, build

pytestmark = pytest.mark.slow

# The file, the text to replace, and its replacement.
FAULTS = {
    "none": ("gibbs.hpp", "#pragma once", "#pragma once"),
    "a dropped accept step": (
        "trajectory.hpp",
        "std::exp(at_most(-outcome.energy_error, 0.0))",
        "1.0",
    ),
    "a wrong Gamma shape": ("gibbs.hpp", "shape + count / 2", "shape + count"),
    "a stale gradient after Gibbs": ("gibbs.hpp", "density.combine(point);", ""),
    "no hyperprior in the joint move": (
        "rescale.hpp",
        "log_hyperprior(hyperprior, after)",
        "log_hyperprior(hyperprior, before)",
    ),
}
CHECK = """
import sys
from pathlib import Path
from tests.cuda.emulated import use_cpu_build
use_cpu_build(Path(sys.argv[1]))
from saltus.backends.backend import choose_local
from tests.cases import LIKELIHOODS, PRIORS
from tests.conformance import calibration, geweke
case = PRIORS["normal-gamma"], LIKELIHOODS["gaussian-gamma"]
print(geweke.worst_z(choose_local("cpu", 1), *case, "mams", replicates=600) < geweke.LIMIT)
print(calibration.least_p_value(*case) > calibration.LIMIT)
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path):
    for folder in ("cpp", "cmake"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    name, old, new = FAULTS[fault]
    path = tmp_path / "cpp/core" / name
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    options = "-DSALTUS_CUDA=OFF", "-DSALTUS_WIDE_VECTORS=OFF", "-DCMAKE_CXX_FLAGS=-O1"
    build(tmp_path, tmp_path / "build", *options)

    command = [sys.executable, "-c", CHECK, tmp_path / "build"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    geweke_passes, calibration_passes = (word == "True" for word in output.split())
    print(f"{fault}: Geweke passes: {geweke_passes}; calibration passes: {calibration_passes}")
    assert geweke_passes == (fault == "none")
    # The default's steps are small and accurate, which hides some faults from its predictions.
    if fault in ("none", "a wrong Gamma shape", "a stale gradient after Gibbs"):
        assert calibration_passes == (fault == "none")
