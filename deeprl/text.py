"""Text from and for people: names, lists, and tables on a terminal or as CSV in which text stays text."""

import csv
import re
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


def with_interval(value: float | None, low: float | None, high: float | None, **_: float) -> str:
    if value is None:
        return "none"
    return f"{value:.5g}  " + ("(no interval)" if low is None else f"[{low:.5g}, {high:.5g}]")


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
