"""Wall-clock timing."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def timed(function: Callable[..., _Result], *arguments, **options) -> tuple[_Result, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def best_of(rounds: int, function: Callable[..., object], *arguments, **options) -> float:
    return min(timed(function, *arguments, **options)[1] for _ in range(rounds))


def use_cores(count: int) -> None:
    """To be called before any library has started its threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
