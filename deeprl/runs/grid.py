"""Grids: a list in place of a number trains every combination, for every seed, in one stack."""

from collections.abc import Sequence
from copy import copy
from itertools import product
from typing import Any, NamedTuple

from deeprl.config.conversion import value_at
from deeprl.settings import Job


class Run(NamedTuple):
    """`number` is its index in the stack, and `params` are its values of the grid's keys."""

    number: int
    seed: int
    params: dict[str, float]


def expand(job: Job) -> list[Run]:
    """Seeds vary fastest."""
    points = (dict(zip(job.grid, values)) for values in product(*(value_at(job, key) for key in job.grid)))
    pairs = product(points, range(job.seed, job.seed + job.runs))
    return [Run(number, seed, params) for number, (params, seed) in enumerate(pairs)]


def _with(settings: Any, key: str, value: Any) -> Any:
    (name, _, rest), settings = key.partition("."), copy(settings)
    setattr(settings, name, _with(getattr(settings, name), rest, value) if rest else value)
    return settings


def algo_for(job: Job, runs: Sequence[Run]) -> Any:
    """`job.algo` for one stack: a grid becomes the list of its runs' values, or the one that they share."""
    for key in job.grid:
        values = [run.params[key] for run in runs]
        job = _with(job, key, values[0] if key in job.unstacked else values)
    return job.algo


def label(params: dict[str, float]) -> str:
    return " ".join(f"{name.removeprefix('algo.')}={value:g}" for name, value in params.items())
