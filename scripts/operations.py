"""Two problems of operations research, written as the files that a user would bring."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import poisson

Edge = tuple[str, str, str, float, float]  # state, action, next state, probability, reward
WEEKS, SHELF, BATCH = 52, 30, 10
PERIODS, ROOM = 100, 15


def _inventory_edges() -> Iterator[Edge]:
    """A sale earns 4, an order of ten units costs 25, and a unit costs 0.1 a week to keep."""
    for week, stock, order in product(range(WEEKS), range(SHELF + 1), (0, BATCH)):
        held, mean = min(stock + order, SHELF), 3 + 2 * np.sin(2 * np.pi * week / WEEKS)
        for sold in range(held + 1):
            chance = poisson.pmf(sold, mean) if sold < held else poisson.sf(sold - 1, mean)
            following = f"{week + 1}/{held - sold}" if week + 1 < WEEKS else f"end {held - sold}"
            reward = 4 * sold - 2.5 * order - 0.1 * (held - sold)
            yield f"{week}/{stock}", "order" if order else "wait", following, chance, reward


def _queue_edges() -> Iterator[Edge]:
    """Jobs pay 10 or 3 on admission, and cost 0.3 a period while they wait. Arrivals peak at midday."""
    for period, length, kind, admit in product(range(PERIODS), range(ROOM + 1), range(3), (0, 1)):
        if admit and (kind == 2 or length == ROOM):
            continue
        busy, held = 0.4 + 0.5 * np.sin(np.pi * (period + 1) / PERIODS), length + admit
        service = {held - 1: 0.4, held: 0.6} if held else {0: 1.0}
        for (left, served), (coming, chance) in product(
            service.items(), enumerate([0.4 * busy, 0.6 * busy, 1 - busy])
        ):
            following = f"{period + 1}/{left}/{coming}" if period + 1 < PERIODS else f"end {left} {coming}"
            reward = admit * (10, 3, 0)[kind] - 0.3 * held
            yield f"{period}/{length}/{kind}", ("refuse", "admit")[admit], following, served * chance, reward


def _written(
    folder: Path, name: str, edges: Iterator[Edge], features: list[str], start: str
) -> dict[str, object]:
    """A state's name holds its features. Returns the settings that read the files."""
    table = pl.DataFrame(edges, ["state", "action", "next_state", "probability", "reward"], orient="row")
    states = table.select(pl.col("state").unique(maintain_order=True))
    states = states.with_columns(
        pl.col("state").str.split("/").list.to_struct(fields=features).struct.unnest()
    )
    states = states.with_columns(
        pl.selectors.matches("^job$").replace({"0": "dear", "1": "cheap", "2": "none"})
    )
    folder.mkdir(parents=True, exist_ok=True)
    table.write_csv(path := folder / f"{name}.csv")
    states.write_csv(by_state := folder / f"{name}_features.csv")
    return {
        "env": "File",
        "env__path": path,
        "env__features": by_state,
        "env__start": start,
        "env__discount": 1.0,
    }


def inventory(folder: Path) -> dict[str, object]:
    return _written(folder, "inventory", _inventory_edges(), ["week", "stock"], "0/0")


def queue(folder: Path) -> dict[str, object]:
    return _written(folder, "queue", _queue_edges(), ["period", "length", "job"], "0/0/2")
