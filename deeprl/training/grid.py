"""Grids: a list in place of a number trains every combination, for every seed, in one stack."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from deeprl.settings import Job


class Run(NamedTuple):
    seed: int
    params: dict[str, float]


def axes(settings: Struct, prefix: str = "algo") -> Iterator[tuple[str, list[float]]]:
    for name, value in asdict(settings).items():
        if isinstance(value, list):
            yield f"{prefix}.{name}", value
        elif isinstance(value, Struct):
            yield from axes(value, f"{prefix}.{name}")


def expand(job: Job) -> list[Run]:
    """Seeds vary fastest."""
    grid = dict(axes(job.algo))
    seeds = range(job.seed, job.seed + job.runs)
    return [Run(seed, dict(zip(grid, values))) for values in product(*grid.values()) for seed in seeds]


def for_runs(settings: Any, runs: Sequence[Run], prefix: str = "algo") -> Any:
    """`settings`, with each grid replaced by the list of its value in each of `runs`."""
    changes = {}
    for name, value in asdict(settings).items():
        if isinstance(value, list):
            changes[name] = [run.params[f"{prefix}.{name}"] for run in runs]
        elif isinstance(value, Struct):
            changes[name] = for_runs(value, runs, f"{prefix}.{name}")
    return replace(settings, **changes)


def label(params: dict[str, float]) -> str:
    return " ".join(f"{name.removeprefix('algo.')}={value:g}" for name, value in params.items())
