"""Compilation with a disk cache that cannot go stale, and the kernels' random draws."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from deeprl import rules, seeding

F = TypeVar("F", bound=Callable[..., Any])

# Without reference counts, taking a row of an array is free; kernels then cannot allocate.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def jitable(function: F) -> F:
    """Let kernels call `function`. It stays an ordinary Python function too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


for _, _rule in inspect.getmembers(rules, inspect.isfunction):
    jitable(_rule)


def kernel(function: F, rule: Callable[..., Any]) -> F:
    """Compile `function`, a closure over `rule`.

    Numba's cache watches only the file that defines `function`. Naming it after a hash of every
    file that it can draw on makes an edit to any of them a cache miss.
    """
    files = {rules.__file__, inspect.getfile(rule), *map(str, Path(__file__).parent.glob("*.py"))}
    stamp = hashlib.sha256(b"".join(Path(file).read_bytes() for file in sorted(files))).hexdigest()
    function.__qualname__ = f"{function.__name__}_{rule.__name__}_{stamp[:16]}"
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)


def records(runs: int, **fields: Any) -> np.ndarray:
    """Settings as one record for each run, of floats and other records, which kernels read by name."""
    kinds = {name: x.dtype for name, x in fields.items() if isinstance(x, np.ndarray) and x.dtype.names}
    table = np.zeros(runs, [(name, kinds.get(name, np.float64)) for name in fields])
    for name, value in fields.items():
        table[name] = value
    return table


def streams(seeds: Sequence[int]) -> np.ndarray:
    """(runs, 1) generator states."""
    return np.array([[seeding.integer(seed, "stream")] for seed in seeds], np.uint64).view(np.int64)


@jitable
def uniform(stream: np.ndarray) -> float:
    """SplitMix64, mapped to [0, 1)."""
    z = np.uint64(stream[0]) + np.uint64(0x9E3779B97F4A7C15)
    stream[0] = np.int64(z)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@jitable
def draw(cumulative: np.ndarray, low: int, high: int, stream: np.ndarray) -> int:
    """An index in [low, high), distributed as that part of `cumulative` says."""
    u = uniform(stream) * cumulative[high - 1]
    count = high - low
    while count > 1:  # bisection, with no branch on the random number
        half = count // 2
        low += half * (cumulative[low + half - 1] <= u)
        count -= half
    return low
