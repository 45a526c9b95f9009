"""Random streams. Each is a pure function of (seed, purpose, indices), so none needs saving."""

import random
import sys
import zlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np


def _sequence(seed: int, purpose: str, indices: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices))


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, indices))


def integer(seed: int, purpose: str, *indices: int, bits: int = 64) -> int:
    """A seed for another generator, such as an environment's."""
    return int(_sequence(seed, purpose, indices).generate_state(1, np.uint64)[0]) % 2**bits


class GlobalGenerator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seeded: Callable[[int], Any]  # a new state


def global_generators() -> dict[str, GlobalGenerator]:
    """The process-wide generators that users' code may draw from."""
    legacy: Any = np.random  # swapping its generator costs far less than copying its state
    found = {
        "numpy": GlobalGenerator(legacy.get_bit_generator, legacy.set_bit_generator, legacy.MT19937),
        "random": GlobalGenerator(random.getstate, random.setstate, lambda s: random.Random(s).getstate()),
    }
    if torch := sys.modules.get("torch"):
        found["torch"] = GlobalGenerator(
            torch.get_rng_state, torch.set_rng_state, lambda s: torch.Generator().manual_seed(s).get_state()
        )
    return found


class OwnRandomness:
    """Inside this context, the global generators follow streams that belong to it alone.

    It can be entered many times, and carries on where it stopped. `names` limits it to some generators.
    """

    def __init__(self, seed: int, names: Collection[str] | None = None) -> None:
        chosen = {name: g for name, g in global_generators().items() if names is None or name in names}
        self.states = [[g, g.seeded(integer(seed, name))] for name, g in chosen.items()]

    def _swap(self, *_: object) -> None:
        for pair in self.states:
            source, state = pair
            pair[1] = source.get()
            source.set(state)

    __enter__ = __exit__ = _swap
