"""Checks of scalar arguments. Each error names the argument, what it got and what it needs."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

# Scales, and their squares, must fit in float32. cpp/core/gibbs.hpp holds learned ones to the same.
SMALLEST, LARGEST = 1e-15, 1e15


def whole(name: str, value: object, minimum: int, maximum: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum:,}, but is {value}.")
    return int(value)


def _real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    return float(value)


def positive(
    name: str, value: object, smallest: float = SMALLEST, largest: float = LARGEST
) -> float:
    number = _real(name, value)
    if not smallest <= number <= largest:
        raise ValueError(
            f"{name} must be positive, from {smallest:g} to {largest:g}, but is {value}."
        )
    return number


def fraction(name: str, value: object) -> float:
    number = _real(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but is {value}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def one_of(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, but is {value!r}.")
    return value


def instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be something like {example}, but is {value!r}.")


def random_seed(value: object) -> int:
    """``None`` asks for a fresh seed from the operating system."""
    if value is None:
        return int(np.random.SeedSequence().generate_state(1, np.uint64)[0])
    return whole("seed", value, 0, 2**64 - 1)
