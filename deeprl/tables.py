"""The one reader of users' tables: MDP files and logs."""

import csv
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
import polars as pl

from deeprl.cells import Table
from deeprl.errors import UserError
from deeprl.memory import require_memory
from deeprl.text import normal

SEPARATORS = ",;\t|"
SPACES = " "  # any run of them, as `np.savetxt` writes
HEADER_LINES = 50
BLOCK = 100_000  # rows
Header = Callable[[list[str]], bool]  # whether these normalised names are the header


def check_size(path: Path, limit: int, size: int | None = None) -> None:
    size = path.stat().st_size if size is None else size
    if size > limit:
        raise UserError(f"{path} holds {size / 1e9:.1f} GB; the limit is {limit / 1e9:g} GB")


def require_room(path: Path, limit: int, size: int) -> None:
    """For a file that is read whole, and unpacks to `size` bytes."""
    check_size(path, limit, size)
    require_memory(2 * size, str(path))


def read_arrays(path: Path, limit: int, faults: dict[str, str] | None = None) -> dict[str, np.ndarray]:
    """An `.npz` of numeric arrays. Nothing is unpickled, and `limit` bounds the unpacked size.

    If `faults` is given, an array that cannot be read is left out, and explained there.
    """
    refusal, arrays = "is not an .npz of plain numeric arrays", {}
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(path, limit, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            for name in file:
                try:
                    arrays[name] = np.asarray(file[name])
                except ValueError as error:
                    if faults is None or len(file) == len(faults) + 1:
                        raise
                    faults[normal(name)] = f"{path} {refusal}, because of {name}: {error}"
    except UserError:
        raise
    except (zipfile.BadZipFile, ValueError) as error:
        raise UserError(f"{path} {refusal}: {error}") from None
    return arrays


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return line.lstrip("# ").split()
    return next(csv.reader([line[:100_000].rstrip("\r\n")], delimiter=separator), [])


def _find_header(path: Path, is_header: Header, expected: str) -> tuple[int, str, str, list[str]]:
    """The number of lines above the header, its line, the rows' separator, and its names."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(1 << 20), ""), HEADER_LINES))
    # Spaces come last, or a title's words could pass for a header.
    tries = chain(product(enumerate(lines), SEPARATORS), product(enumerate(lines), SPACES))
    for (number, line), separator in tries:
        if "\0" in line:
            raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
        if is_header(names := [normal(cell) for cell in _cells(line, separator)]):
            # `np.savetxt` writes the header as it was typed, whatever separates the numbers.
            row = next((below for below in lines[number + 1 :] if below.strip() and below[0] != "#"), "")
            fitting = (s for s in separator + SEPARATORS + SPACES if len(_cells(row, s)) == len(names))
            return number, line, next(fitting, separator), names
    raise UserError(f"{path} has no header with the columns {expected} in its first {HEADER_LINES} lines")


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from None


def _scan(path: Path, is_header: Header, expected: str) -> tuple[pl.LazyFrame, list[str], int, str]:
    """The cells, their columns' names, the number of the first row, and the separator."""
    if path.suffix.lower() in (".parquet", ".pq"):
        scan = pl.scan_parquet(path, glob=False)
        if not is_header(names := [normal(name) for name in scan.collect_schema()]):
            raise UserError(f"{path} needs the columns {expected}")
        return scan, names, 1, ""
    above, header, separator, names = _find_header(path, is_header, expected)
    names.append("")  # catches cells beyond the header, as from a stray separator
    scan = pl.scan_csv(
        path,
        separator="\x1f" if separator == SPACES else separator,  # whole lines, which are split below
        eol_char="\r" if header.endswith("\r") else "\n",
        comment_prefix="# " if header.startswith("# ") else None,
        skip_lines=above + 1,
        has_header=False,
        schema={str(k): pl.String for k in range(len(names))},
        encoding="utf8-lossy",
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    if separator == SPACES:
        words = pl.first().str.extract_all(r"\S+").list.to_struct(fields=scan.collect_schema().names())
        scan = scan.select(words.struct.unnest())
    return scan, names, above + 2, separator


def _filled(cells: pl.DataFrame) -> np.ndarray:
    """Whether each row holds anything."""
    text = pl.col(pl.String).str.contains(r"\S").fill_null(False)
    return cells.select(pl.any_horizontal(text, pl.exclude(pl.String).is_not_null())).to_series().to_numpy()


def read_table(path: Path, is_header: Header, expected: str, limit: int) -> Iterator[Table]:
    """Read CSV (any usual separator) or Parquet in blocks, so that memory follows the numbers kept.

    The header is the first line that `is_header` accepts; lines above it and empty rows are skipped.
    """
    check_size(path, limit)
    with _readable(path):
        scan, names, first, separator = _scan(path, is_header, expected)
        faults = {name: f"{path} has the column {name} twice" for name in names if names.count(name) > 1}
        columns = [
            name if name and name not in names[:k] else f"number {k + 1}" for k, name in enumerate(names)
        ]
        scan, total = scan.cast({pl.Categorical: pl.String, pl.Enum: pl.String}), 0
        for cells in scan.rename(dict(zip(scan.collect_schema(), columns))).collect_batches(chunk_size=BLOCK):
            rows, first = first + np.arange(len(cells)), first + len(cells)
            if not _filled(cells[:, :1]).all():
                cells, rows = cells.filter(kept := _filled(cells)), rows[kept]
            if not len(rows):
                continue
            if separator and not total:
                characters = sum(column.str.len_bytes().sum() + len(rows) for column in cells[:, :-1])
                total = math.ceil(path.stat().st_size * len(rows) / characters)
            total = total or scan.select(pl.len()).collect().item()
            table = Table(path, cells, rows, total, separator not in ("", ","), dict(faults))
            if separator:
                table.refuse(
                    _filled(cells[:, -1:]), columns[-1], "lies beyond the header: is there a stray separator?"
                )
                table.frame = cells[:, :-1]
            yield table
        if not total:
            raise UserError(f"{path} has no rows below its header")
