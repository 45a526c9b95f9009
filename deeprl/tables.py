"""The one reader of users' tables: MDP files and logs."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from deeprl.errors import UserError

SEPARATORS = ",;\t|"
HEADER_LINES = 50
_LINE = "\0line"


def normal(name: str) -> str:
    """`Next State` and `next-state` are both `next_state`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def check_size(path: Path, limit: int, size: int | None = None) -> None:
    size = path.stat().st_size if size is None else size
    if size > limit:
        raise UserError(f"{path} holds {size / 1e9:.1f} GB; the limit is {limit / 1e9:g} GB")


def read_arrays(path: Path, limit: int) -> dict[str, np.ndarray]:
    """An `.npz` of numeric arrays. Nothing is unpickled, and `limit` bounds the unpacked size."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, limit, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except UserError:
        raise
    except (zipfile.BadZipFile, ValueError) as error:
        raise UserError(f"{path} is not an .npz of plain numeric arrays: {error}") from None


@dataclass
class Table:
    """A block of rows, with normalised column names. `rows` numbers them as a spreadsheet would."""

    path: Path
    frame: pl.DataFrame
    rows: np.ndarray
    decimal_comma: bool = False

    def refuse(self, bad: np.ndarray, column: str, why: str) -> None:
        """Raise for the first row where `bad` holds."""
        if bad.any():
            k = int(bad.argmax())
            cell = self.frame[column][k]
            shown = "the empty cell" if cell is None or cell == "" else repr(cell)
            raise UserError(f"{self.path}, row {self.rows[k]}, column {column}: {shown} {why}")

    def text(self, column: str) -> pl.Series:
        cells = self.frame[column].cast(pl.String).str.strip_chars().str.normalize("NFC").fill_null("")
        self.refuse((cells == "").to_numpy(), column, "needs a name")
        broken = cells.str.contains("[\ufffd\0]").to_numpy()
        self.refuse(broken, column, "is not UTF-8 text: save the file as CSV UTF-8")
        return cells

    def numbers(self, column: str) -> np.ndarray:
        """Finite numbers. Flags may be spelled true and false, and fractions as percentages."""
        cells = self.frame[column]
        if cells.dtype.is_nested():
            raise UserError(f"{self.path}, column {column}: cells must be single numbers, not {cells.dtype}")
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() and cells.dtype == pl.String:
            values = self._spelled_numbers(column)
        array = values.to_numpy()
        self.refuse(~np.isfinite(array), column, "is not a finite number")
        return array

    def is_whole(self, column: str) -> bool:
        """Whether the cells are written as integers, with no decimal mark."""
        cells = self.frame[column]
        return (
            not cells.str.contains("[.,]").any() if cells.dtype == pl.String else not cells.dtype.is_float()
        )

    def _spelled_numbers(self, column: str) -> pl.Series:
        text = self.frame[column].str.strip_chars().str.to_lowercase().str.replace("−", "-")
        commas = text.str.contains(",", literal=True)
        if self.decimal_comma and commas.any():
            remedy = "save numbers with one decimal mark and no thousands separator"
            dots = text.str.contains(".", literal=True).fill_null(False).to_numpy()
            self.refuse(dots, column, f"has a point where the column has commas: {remedy}")
            if text.filter(commas).str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all():
                self.refuse(commas.fill_null(False).to_numpy(), column, f"is ambiguous: {remedy}")
            text = text.str.replace(",", ".", literal=True)
        text = text.replace({"true": "1", "false": "0", "yes": "1", "no": "0"})
        return text.str.replace(r"\s*%$", "e-2").cast(pl.Float64, strict=False)


def _find_header(
    path: Path, is_header: Callable[[list[str]], bool], expected: str
) -> tuple[int, str, str, list[str]]:
    """The number of lines above the header, its separator, its line end, and its names."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(1 << 20), ""), HEADER_LINES))
    for number, line in enumerate(lines):
        if "\0" in line:
            raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000].rstrip("\r\n")], delimiter=separator), [])
            if is_header(names := [normal(cell) for cell in cells]):
                return number, separator, line[-1], names
    raise UserError(f"{path} has no header with the columns {expected} in its first {HEADER_LINES} lines")


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from None


def read_table(
    path: Path, is_header: Callable[[list[str]], bool], expected: str, limit: int
) -> Iterator[Table]:
    """Read CSV (any usual separator) or Parquet in blocks, so that memory follows the numbers kept.

    The header is the first line that `is_header` accepts; lines above it and empty rows are skipped.
    """
    check_size(path, limit)
    with _readable(path):
        if path.suffix.lower() in (".parquet", ".pq"):
            scan = pl.scan_parquet(path, glob=False)
            names, first, separator = [normal(name) for name in scan.collect_schema()], 1, ","
            if not is_header(names):
                raise UserError(f"{path} needs the columns {expected}")
        else:
            above, separator, line_end, names = _find_header(path, is_header, expected)
            first = above + 2
            names.append("")  # catches cells beyond the header, as from a stray separator
            scan = pl.scan_csv(
                path,
                separator=separator,
                eol_char="\r" if line_end == "\r" else "\n",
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
        for name in names:
            if name and names.count(name) > 1:
                raise UserError(f"{path} has the column {name} twice")
        columns = [name or f"number {k + 1}" for k, name in enumerate(names)]
        scan = scan.rename(dict(zip(scan.collect_schema(), columns)))
        filled = pl.any_horizontal(pl.col(pl.String).str.contains(r"\S"), pl.exclude(pl.String).is_not_null())
        scan = scan.with_columns(filled.alias("\0filled")).with_row_index(_LINE, first).filter("\0filled")
        empty = True
        for block in scan.collect_batches(chunk_size=100_000):
            table = Table(path, block.select(columns), block[_LINE].to_numpy(), separator != ",")
            if not names[-1]:
                beyond = block[columns[-1]].str.contains(r"\S").fill_null(False).to_numpy()
                table.refuse(beyond, columns[-1], "lies beyond the header: is there a stray separator?")
            if len(block):
                empty = False
                yield table
        if empty:
            raise UserError(f"{path} has no rows below its header")
