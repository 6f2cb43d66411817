import numpy as np

from saltus.backends import contract
from saltus.model.table import Table

def instruction_sets() -> list[str]: ...
def multiply_add(instruction_set: str, rounds: int, /) -> float: ...
def Engine(
    table: Table, instruction_set: str, threads: int, cancel: np.ndarray, /
) -> contract.Engine: ...
