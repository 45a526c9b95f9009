"""Text from and for people: names, lists, and tables on a terminal or as CSV in which text stays text."""

import csv
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def normal(name: str) -> str:
    """`Next State` and `next-state` are both `next_state`, as is `# next_state`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("#").strip().lower())


def abridged(items: Sequence[object]) -> str:
    """On one line, with only the ends of a long list."""
    words = [text if (text := str(item)).isprintable() else repr(text) for item in items]
    if len(words) <= 3 or len(", ".join(words)) <= 80:
        return ", ".join(words)
    return f"{words[0]}, {words[1]}, …, {words[-1]}: {len(words):,} in all"


def rounded(values: Sequence[float], spread: float = 0.0) -> list[str]:
    """To the second digit of `spread`, but to five digits of the largest at most, and never to tens."""
    largest = max(map(abs, values))
    if not 1e-4 <= largest < 1e9:
        return [f"{value:.3g}" for value in values]
    places = 4 - math.floor(math.log10(largest))
    if spread > 0:
        places = min(places, 1 - math.floor(math.log10(spread)))
    texts = [f"{value:z.{max(places, 0)}f}" for value in values]
    return texts if spread > 0 else [text.rstrip("0").rstrip(".") if "." in text else text for text in texts]


def with_spread(values: Iterable[float]) -> str:
    """The mean, and the deviation if there are several."""
    mean = statistics.fmean(values := list(values))
    if len(values) == 1:
        return rounded([mean])[0]
    deviation = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
    return " ± ".join(rounded([mean, deviation], deviation))


def with_interval(value: float | None, low: float | None, high: float | None, **_: float) -> str:
    if value is None:
        return "none"
    if low is None or high is None:
        return f"{rounded([value])[0]} (no interval)"
    return "{} [{}, {}]".format(*rounded([value, low, high], (high - low) / 2))


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "   ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows
    )


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def safe(cell: object) -> object:
        risky = (
            isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) and not re.fullmatch(r"[-+][\d.]+", cell)
        )
        return f"'{cell}" if risky else cell

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([safe(cell) for cell in row] for part in ([header], rows) for row in part)
