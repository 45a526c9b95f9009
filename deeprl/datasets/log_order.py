"""Putting a log's rows in the order in which they happened.

A column's name only suggests an order. It is taken if the observations then follow on from each other
about as well as in the file, which is how a timestamp differs from a duration or a step counter.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.datasets.hashing import row_hashes
from deeprl.datasets.log_times import Clock
from deeprl.errors import UserError

SAMPLE = 50_000  # pairs of rows
MOST_JUMPS = 1 / 3  # beyond this share of unmarked restarts, the rows are not in order
SCATTERED = (
    "many rows do not start where the row before them ended, so episodes cannot be followed: add episode "
    "and time columns, or mark each episode's last row as truncated"
)


@dataclass
class Order:
    """`index` is None for the file's own order. `clock` gave or confirmed it."""

    index: ndarray | None
    clock: Clock | None = None
    notes: list[str] = field(default_factory=list)
    scattered: bool = False


def jumps(next_obs: ndarray, following: ndarray) -> ndarray:
    return (abs(next_obs - following) > 1e-6 + 1e-4 * abs(following)).any(1)


class _Rows:
    """Judges orders. An order is an index that keeps each episode id's rows together."""

    def __init__(self, fields: dict[str, ndarray], ids: ndarray | None, has_next: bool) -> None:
        self.obs, self.next_obs, self.has_next = fields["obs"], fields["next_obs"], has_next
        self.ends = (fields["terminated"][:, 0] > 0) | (fields["last"][:, 0] > 0)
        self.group = np.zeros(len(self.ends), np.int32)
        self.as_filed: ndarray = np.arange(len(self.ends), dtype=np.uint32)
        self.interleaved = False
        if ids is not None:
            starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
            _, first, inverse = np.unique(ids[starts], return_index=True, return_inverse=True)
            self.group[:] = np.repeat(first[inverse], np.diff(starts, append=len(ids)))
            if len(first) < len(starts):
                self.as_filed, self.interleaved = np.argsort(self.group, kind="stable"), True

    def within(self, order: ndarray) -> ndarray:
        """Whether each row but the last has the next one's episode id."""
        return np.diff(self.group[order]) == 0

    def misfit(self, order: ndarray) -> float:
        """The share of rows that jump; without next observations, the mean square of a scaled step."""
        at = np.flatnonzero(self.within(order) & ~self.ends[order[:-1]])
        if not len(at):
            return 0.0
        at = np.random.default_rng(0).choice(at, SAMPLE) if len(at) > SAMPLE else at
        if self.has_next:
            return float(jumps(self.next_obs[order[at]], self.obs[order[at + 1]]).mean())
        return float(
            np.nan_to_num(np.square((self.obs[order[at + 1]] - self.obs[order[at]]) / self._spread)).mean()
        )

    @cached_property
    def _spread(self) -> ndarray:
        return (
            np.ma.masked_invalid(self.obs[:: 1 + len(self.obs) // SAMPLE]).std(0, dtype=float).filled(1)
            + 1e-30
        )

    @cached_property
    def filed_misfit(self) -> float:
        return self.misfit(self.as_filed)

    @cached_property
    def looks_shuffled(self) -> bool:
        shuffled = np.lexsort((np.random.default_rng(0).random(len(self.group)), self.group))
        return self.filed_misfit > 0.8 * self.misfit(shuffled)

    def ends_come_first(self, order: ndarray) -> bool:
        """Whether the flags that end episodes are on the first rows of their ids, and never on the last."""
        ends, within = self.ends[order], self.within(order)
        first, last = np.append(True, ~within), np.append(~within, True)
        return (ends & first & ~last).sum() > 1 and not (ends & ~first).any()

    def sorted_by(self, time: ndarray, order: ndarray) -> ndarray:
        """Episodes by their start, and rows by their time. Ties stay as they are in `order`."""
        order = order[np.argsort(time[order], kind="stable")]
        _, first, inverse = np.unique(self.group[order], return_index=True, return_inverse=True)
        return order[np.argsort(first[inverse], kind="stable")]

    def chained(self) -> ndarray:
        """Each row after the only one whose next observation is its observation."""
        rows = pl.DataFrame({"group": self.group, "row": np.arange(len(self.group))})
        arrivals = rows.with_columns(at=row_hashes(self.next_obs)).filter(~self.ends)
        departures = rows.with_columns(at=row_hashes(self.obs))
        arrivals, departures = (side.unique(["group", "at"], keep="none") for side in (arrivals, departures))
        links = departures.join(arrivals, on=["group", "at"])
        start = np.arange(len(rows))
        start[links["row"].to_numpy()] = links["row_right"].to_numpy()
        depth = (start != np.arange(len(rows))).astype(np.int64)
        for _ in range(len(rows).bit_length()):  # each pass doubles the distance looked back
            depth, start = depth + depth[start], start[start]
        return np.lexsort((depth, start, self.group))


def _proposals(rows: _Rows, time: ndarray, falling: float, certain: bool) -> Iterator[tuple[ndarray, bool]]:
    """Orders that `time` suggests, and whether each is believed unless the observations object."""
    newest_first = falling > 0.6
    order = rows.sorted_by(time, rows.as_filed[::-1] if newest_first else rows.as_filed)
    gaps = np.diff(time[order])[rows.within(order)]
    if falling == 1 and certain:
        yield order, True
    elif np.mean(gaps > 0) > 0.9:  # a counter that restarts has ties, and sorting would mix its episodes
        regular = np.isclose(gaps, np.median(gaps), rtol=0.01, atol=0).mean() > 0.8
        trending = abs(np.corrcoef(time, np.arange(len(time)))[0, 1]) > 0.9
        if (sure := certain or regular or trending or time.min() > 1e8) or rows.looks_shuffled:
            yield order, sure
    if newest_first:
        yield rows.as_filed[::-1], certain or falling > 0.75


def _span(time: ndarray) -> tuple[int, float]:
    """How many times are unreadable, and the range of the others."""
    known = time[np.isfinite(time)]
    return len(time) - len(known), np.ptp(known) if len(known) else 0.0


def _by_clocks(path: str, rows: _Rows, clocks: list[Clock]) -> Order:
    found, mixed, unreadable = list[tuple[float, Order]](), list[str](), list[str]()
    within = rows.within(rows.as_filed) if clocks else None
    rising, names = None, [clock.name for clock in clocks]
    # 01/02/2024 has two readings. In the wrong one, the days lie a month apart.
    for clock in sorted(clocks, key=lambda c: (names.index(c.name), _span(c.time))):
        time, name = clock.time, clock.name
        if not (known := np.isfinite(time)).all():
            if known.mean() < 0.9:
                if clock.named and len(clocks) == 1:
                    where = f"{path}, transition {known.argmin() + 1}, column {name}"
                    raise UserError(f"{where}: not a time; write a number, or a date as 2024-01-31 23:59:00")
                unreadable += [name] * clock.certain
                continue
            # A row without a time takes that of the row above it.
            time = time[np.maximum.accumulate(np.where(known, np.arange(len(time)), known.argmax()))]
        steps = np.diff(time[rows.as_filed])[within]
        if not steps.any():
            continue
        falling = np.count_nonzero(steps < 0) / np.count_nonzero(steps)
        if falling <= 0.25 * clock.certain:  # a counter may restart
            rising = rising or clock
        if not falling:
            if clock.certain and not found:
                return Order(None, clock)
            continue
        for order, sure in _proposals(rows, time, falling, clock.certain):
            misfit = rows.misfit(order)
            if misfit <= (1.1 if sure else 0.7) * rows.filed_misfit and not rows.ends_come_first(order):
                found.append((misfit, Order(order, clock, [f"The rows were put in order of {name}."])))
                break
        if clock.certain and 0.4 < falling < 0.6 and np.ptp(time) > 1:
            mixed.append(name)
    if found:
        return min(found, key=lambda pair: pair[0])[1]
    if mixed and not rows.has_next and rows.looks_shuffled:
        raise UserError(
            f"the rows of {path} are not in order of {mixed[0]}, which is not enough to order them: add an "
            "episode column or next_obs columns, or keep the file's order with env.columns.time=[]"
        )
    return Order(
        None,
        rising,
        notes=[
            f"The cells of {name} could not be read as times, so they did not order the rows."
            for name in unreadable[:1]
        ],
    )


def find(
    path: str, fields: dict[str, ndarray], ids: ndarray | None, has_next: bool, clocks: list[Clock]
) -> Order:
    rows = _Rows(fields, ids, has_next)
    order = _by_clocks(path, rows, clocks)
    if order.index is None and rows.ends_come_first(rows.as_filed):
        order = Order(
            rows.as_filed[::-1], notes=["The rows were reversed, since episodes ended on their first."]
        )
    if (
        has_next
        and (misfit := rows.misfit(rows.as_filed if order.index is None else order.index)) > MOST_JUMPS
    ):
        order.scattered = True
        for index in (rows.chained(), rows.as_filed[::-1]):
            if rows.misfit(index) < min(misfit / 2, MOST_JUMPS):
                return Order(index, notes=["The rows were put in order by matching next_obs to obs."])
        order.notes.append(f"{SCATTERED.capitalize()}.")
    if order.index is None and rows.interleaved:
        order.index = rows.as_filed
    return order
