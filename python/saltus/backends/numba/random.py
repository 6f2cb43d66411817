"""The twin of cpp/core/random.hpp. It draws the same numbers.

A stream is ``uint64[3]``: seed, chain and next event. A generator is ``uint64[5]``: the seed, then
the four words of the counter.
"""

import math

import numpy as np

from saltus.backends.numba.jit import kernel

_WORD = np.uint64(0xFFFFFFFF)
_32 = np.uint64(32)
Word = np.uint64


@kernel
def philox(a: Word, b: Word, c: Word, d: Word, key: Word) -> tuple[Word, Word, Word, Word]:
    low, high = key & _WORD, key >> _32
    for _ in range(10):
        first, second = np.uint64(0xD2511F53) * a, np.uint64(0xCD9E8D57) * c
        a = (second >> _32) ^ b ^ low
        b = second & _WORD
        c = (first >> _32) ^ d ^ high
        d = first & _WORD
        low = (low + np.uint64(0x9E3779B9)) & _WORD
        high = (high + np.uint64(0xBB67AE85)) & _WORD
    return a, b, c, d


@kernel
def block(stream: np.ndarray, event: Word, element: int) -> tuple[Word, Word, Word, Word]:
    return philox(np.uint64(element), event & _WORD, event >> _32, stream[1], stream[0])


@kernel
def next_event(stream: np.ndarray) -> Word:
    event = stream[2]
    stream[2] += np.uint64(1)
    return event


@kernel
def generator(stream: np.ndarray, event: Word, element: int) -> np.ndarray:
    return np.array([stream[0], np.uint64(element), event & _WORD, event >> _32, stream[1]])


@kernel
def next_generator(stream: np.ndarray) -> np.ndarray:
    return generator(stream, next_event(stream), 0)


@kernel
def uniform(random: np.ndarray) -> float:
    a, b, _, _ = philox(random[1], random[2], random[3], random[4], random[0])
    random[3] = (random[3] + np.uint64(1 << 16)) & _WORD
    return (float((a << np.uint64(20)) | (b >> np.uint64(12))) + 0.5) * 2.0**-52


@kernel
def exponential(random: np.ndarray) -> float:
    return -math.log(uniform(random))


@kernel
def normal(random: np.ndarray) -> float:
    return math.sqrt(2 * exponential(random)) * math.cos(2 * math.pi * uniform(random))


@kernel
def gamma(random: np.ndarray, shape: float) -> float:
    if shape == 1:
        return exponential(random)
    keep_scale = uniform(random) ** (1 / shape) if shape < 1 else 1.0
    center = (shape + 1 if shape < 1 else shape) - 1 / 3
    cube = 1.0
    for _ in range(100):
        x = normal(random)
        root = 1 + x / math.sqrt(9 * center)
        if root > 0:
            cube = root**3
            if -exponential(random) < x * x / 2 + center * (1 - cube + math.log(cube)):
                break
    return keep_scale * center * cube


@kernel
def _normal_pair(radial: Word, angular: Word) -> tuple[float, float]:
    length = math.sqrt(-math.log((float(radial >> np.uint64(1)) + 0.5) * 2.0**-31))
    angle = np.int32((angular << np.uint64(2)) & _WORD) * (math.pi / 4 * 2.0**-31)
    sine, cosine = math.sin(angle), math.cos(angle)
    x, y = length * (cosine - sine), length * (cosine + sine)
    return -x if angular & np.uint64(1 << 31) else x, -y if angular & np.uint64(1 << 30) else y


@kernel
def draw_normals(stream: np.ndarray, normals: np.ndarray) -> None:
    """Fills ``normals``, whose length is a multiple of 64."""
    event, quarter = next_event(stream), len(normals) // 4
    for j in range(quarter):
        a, b, c, d = block(stream, event, j)
        normals[j], normals[j + quarter] = _normal_pair(a, b)
        normals[j + 2 * quarter], normals[j + 3 * quarter] = _normal_pair(c, d)
