import numpy as np

from saltus.backends import contract
from saltus.lowering.program import Program

def instruction_sets() -> list[str]: ...
def Engine(
    program: Program, instruction_set: str, threads: int, cancel: np.ndarray, /
) -> contract.Engine: ...
