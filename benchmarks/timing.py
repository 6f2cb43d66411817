"""Wall-clock timing."""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

_Result = TypeVar("_Result")


class Race(NamedTuple):
    """Saltus's seconds and its peer's, for one task."""

    name: str
    ours: float
    theirs: float


def timed(function: Callable[..., _Result], *arguments, **options) -> tuple[_Result, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def best_of(rounds: int, function: Callable[..., object], *arguments, **options) -> float:
    return min(timed(function, *arguments, **options)[1] for _ in range(rounds))


def quickest(function: Callable[..., object], *arguments) -> float:
    """The best of 2 to 30 rounds, as fit in a quarter of a second."""
    first = timed(function, *arguments)[1]
    return min(first, best_of(min(math.ceil(0.25 / first), 29), function, *arguments))


def use_cores(count: int) -> None:
    """To be called before any library has started its threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
