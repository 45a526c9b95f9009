"""The columns of a log that may tell when each row happened, as numbers."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.cells import Table

_STAMP = r"(.*_)?(time_?stamps?|date_?time|date|ts|unix_?time)(_.*)?|(created|recorded|logged)(_at)?"
_COUNTER = r"t|((global|env|episode|time)_?)?(steps?|tick|frame)(_(id|index|number|count))?|seq(uence)?"
_TIME = r"(.*_)?(time|clock|epoch|day|hour|minute|second|elapsed)s?(_.*)?|wall_?time|.*_at"
_SPAN = r"(.*_)?(left|remaining|until|to|limit|delta|duration|taken|spent)(_.*)?"
_DAYS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%a %b %d %H:%M:%S %Y",
)
_HOURS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M:%S%.f UTC", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_NO_DAY = "1970-01-01"


def _dates(cells: pl.Series, day: str) -> ndarray:
    """Seconds, or NaN. With no format for the `day`, the cells are times of day."""
    text = cells.str.strip_chars().str.replace(r"(\d)T(\d)", "$1 $2")
    text, day = (text, day) if day else (f"{_NO_DAY} " + text, _DAYS[0])
    values = np.full(len(text), np.nan)
    for hours in _HOURS:
        if len(missing := np.flatnonzero(np.isnan(values))):
            parsed = text[missing].str.to_datetime(day + hours, time_unit="us", strict=False, cache=False)
            values[missing] = parsed.cast(pl.Float64).to_numpy() / 1e6
    return values


def _numbers(table: Table, name: str) -> ndarray:
    """Dates in seconds, whatever unit they are stored in."""
    cells = table.frame[name]
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
    return table.loose_numbers(name)


@dataclass
class Clock:
    """One way to read some columns as a time. `days` has each one's format, or None for a number.

    A clock that is not `certain` may be a duration, and one that is `named` was the user's choice.
    """

    columns: list[str]
    days: list[str | None]
    certain: bool
    named: bool
    blocks: list[ndarray] = field(default_factory=list)

    def read(self, table: Table) -> None:
        parts = [
            _numbers(table, name) if day is None else _dates(table.frame[name], day)
            for name, day in zip(self.columns, self.days)
        ]
        self.blocks.append(np.sum(parts, 0))

    @property
    def name(self) -> str:
        return " and ".join(self.columns)

    @property
    def time(self) -> ndarray:
        return np.concatenate(self.blocks)


def gaps(time: ndarray, going: ndarray, longest: float | None) -> tuple[ndarray, float]:
    """Whether the time jumps or restarts after each row that is `going` on; and the longest plain step.

    By default that is half as long again as the usual step, or far more if the steps are irregular.
    """
    known = np.flatnonzero(np.isfinite(time))
    steps = np.diff(np.interp(np.arange(len(time)), known, time[known]))
    if longest is None:
        usual = steps[going & (steps > 0)]
        median, upper = np.quantile(usual, [0.5, 0.75]) if len(usual) else (np.inf, 0)
        longest = max(1.5 * median, median + 10 * max(upper - median, 0))
    return going & ((steps > longest) | (steps < 0)) & (longest < np.inf), longest


def clocks(table: Table, names: list[str], named: bool) -> list[Clock]:
    """The plausible readings of `names`, the most trusted first. 01/02/2024 has two."""
    found = []
    for name in names:
        cells = table.frame[name]
        stamp = (
            named or bool(re.fullmatch(f"{_STAMP}|{_COUNTER}", name)) or cells.dtype in (pl.Date, pl.Datetime)
        )
        timely = stamp or bool(re.fullmatch(_TIME, name) and not re.fullmatch(_SPAN, name))
        first = cells.drop_nulls()[:1]
        days = []
        if cells.dtype == pl.String and first.str.contains(r"\d:\d|\d[-/. ]\w+[-/.,] ?\d|\d{4}$").any():
            days = [day for day in (*_DAYS, "") if not np.isnan(_dates(first, day)).any()]
        found += [Clock([name], [day], stamp or bool(day), named) for day in days]
        if timely and not days:
            found.append(Clock([name], [None], stamp, named))
    found += [
        Clock(date.columns + time.columns, date.days + time.days, True, named)
        for date in found
        for time in found
        if date.days[0] and time.days == [""]
    ]
    # A counter may only number the rows of an export, so a timestamp is heard first.
    return sorted(
        found, key=lambda c: (not c.certain, bool(re.fullmatch(_COUNTER, c.columns[0])), -len(c.columns))
    )
