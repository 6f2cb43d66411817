"""What nvcc makes of the kernels. No GPU is needed."""

import importlib.util
import re
import shutil
import subprocess

import pytest

from tests.cuda.emulated import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

# What runs at every integrator step or for every predicted row, as it appears in mangled names.
HOT = {
    "sampling.cu": ["9RowKernel5sweep", "9RowKernelcl", "4stepE", "4kickE", "7combineE"],
    "prediction.cu": ["11ForwardBody", "10ReduceBody"],
}


@pytest.mark.parametrize("source", HOT)
@pytest.mark.parametrize(
    "architecture", [90, *(pytest.param(older, marks=pytest.mark.slow) for older in (75, 80))]
)
def test_hot_kernels_spill_no_registers(source, architecture, tmp_path):
    options = f"-std=c++20 -O3 --expt-relaxed-constexpr --ftz=true -arch=sm_{architecture} -cubin"
    command = ["nvcc", *options.split(), "-Xptxas=-v", "-Werror=all-warnings", f"-I{ROOT / 'cpp'}"]
    command += [ROOT / "cpp/cuda" / source, "-o", tmp_path / "kernels.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    functions = re.findall(r"Function properties for (\S+)\s.*?(\d+) bytes spill stores", report)
    for hot in HOT[source]:
        assert {int(spilled) for name, spilled in functions if hot in name} == {0}, hot


def test_the_built_module_imports_without_a_gpu():
    if importlib.util.find_spec("saltus._cuda") is None:
        pytest.skip("Saltus was built without it")
    assert importlib.import_module("saltus._cuda").Engine.advance
