"""The most multiply-adds that one core can do."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import timed
from saltus.backends.backend import instruction_sets

_FLAGS = {"avx2": "-mavx2 -mfma", "avx512": "-mavx512f -mavx512dq -mavx512vl -mfma"}


def peak_flops(instruction_set: str = "") -> float:
    source, wide = (
        Path(__file__).with_name("peak.cpp"),
        _FLAGS.get(instruction_set or instruction_sets()[0], ""),
    )
    flags = f"-std=c++20 -O3 -ffp-contract=fast -shared -fPIC {wide}"
    with tempfile.TemporaryDirectory() as folder:
        library, include = Path(folder) / "peak.so", f"-I{source.parents[2] / 'cpp'}"
        subprocess.run(["c++", *flags.split(), include, source, "-o", library], check=True)
        multiply_add = ctypes.CDLL(library).multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_int64], ctypes.c_double
    return max(
        flops / seconds for flops, seconds in (timed(multiply_add, 5 * 10**7) for _ in range(3))
    )
