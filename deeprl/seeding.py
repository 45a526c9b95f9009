"""Random streams. Each is a pure function of (seed, purpose, indices), so none needs saving."""

import zlib

import numpy as np


def _sequence(seed: int, purpose: str, indices: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices))


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, indices))


def integer(seed: int, purpose: str, *indices: int) -> int:
    """A 64-bit seed for another generator, such as an environment's."""
    return int(_sequence(seed, purpose, indices).generate_state(1, np.uint64)[0])
