"""The kernel contract on the compiled CPU kernels."""

import functools
import importlib.util

import numpy as np

from saltus.backends.contract import Engine
from saltus.lowering.program import Program


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Those that the cpu backend can use here, the fastest first. Empty if it was not built."""
    if importlib.util.find_spec("saltus._cpu") is None:
        return ()
    from saltus import _cpu

    return tuple(_cpu.instruction_sets())


def engine(program: Program, wanted: str | None, threads: int, cancel: np.ndarray) -> Engine:
    from saltus import _cpu

    if (custom := program.likelihood.custom) is not None:
        from saltus.backends.user_code import likelihood_callback

        formula = program.likelihood._replace(custom=likelihood_callback(custom, program.targets))
        program = program._replace(likelihood=formula)
    # A pickle may have come from another processor.
    usable = instruction_sets()
    return _cpu.Engine(program, wanted if wanted in usable else usable[0], threads, cancel)
