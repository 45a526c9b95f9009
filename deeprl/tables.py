"""The one reader of users' tables: MDP files and logs."""

import csv
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
import polars as pl

from deeprl.errors import UserError
from deeprl.memory import require_memory
from deeprl.text import FLAGS, normal

SEPARATORS = ",;\t|"
SPACES = " "  # any run of them, as `np.savetxt` writes
HEADER_LINES = 50
BLOCK = 100_000  # rows
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?", ".")
NOT_A_NUMBER, NOT_UTF8 = "is not a finite number", "is not UTF-8 text: save the file as CSV UTF-8"
_AMOUNT = r"^[^\w]*\d[\d.,'\s]*([eE][-+]?\d+)?\s*[^\d]{0,6}$"  # perhaps with a unit, or mistyped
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


@dataclass
class Table:
    """A block of rows, with normalised column names. `rows` numbers them as a spreadsheet would.

    `total` is the number of rows in the whole file; for a CSV, an estimate. `faults` says why some
    columns cannot be read, which matters only to a reader that asks for their cells.
    """

    path: Path
    frame: pl.DataFrame
    rows: np.ndarray
    total: int
    decimal_comma: bool = False
    faults: dict[str, str] = field(default_factory=dict)

    def complaint(self, bad: np.ndarray, column: str, why: str) -> str:
        """About the first row where `bad` holds."""
        k = int(bad.argmax())
        cell = self.frame[column][k]
        shown = "the empty cell" if cell is None or cell == "" else repr(cell)
        return f"{self.path}, row {self.rows[k]}, column {column}: {shown} {why}"

    def refuse(self, bad: np.ndarray, column: str, why: str) -> None:
        if bad.any():
            raise UserError(self.complaint(bad, column, why))

    def cells(self, column: str) -> pl.Series:
        if column in self.faults:
            raise UserError(self.faults[column])
        if (cells := self.frame[column]).dtype.is_nested():
            raise UserError(f"{self.path}, column {column}: cells must be single values, not {cells.dtype}")
        return cells

    def _trimmed(self, column: str) -> pl.Series:
        return self.cells(column).cast(pl.String).str.strip_chars().str.normalize("NFC").fill_null("")

    def garbled(self, column: str) -> np.ndarray:
        return self.cells(column).cast(pl.String).str.contains("[\ufffd\0]").fill_null(False).to_numpy()

    def text(self, column: str) -> pl.Series:
        cells = self._trimmed(column)
        self.refuse((cells == "").to_numpy(), column, "needs a name")
        self.refuse(self.garbled(column), column, NOT_UTF8)
        return cells

    def labels(self, column: str) -> pl.Series:
        """Text, in which 3.0 is 3. An empty cell is ""."""
        text = self._trimmed(column)
        if self.cells(column).dtype.is_integer() or not (pointed := text.str.contains(r"\d[.,]\d")).any():
            return text
        number = (text.str.replace(",", ".") if self.decimal_comma else text).cast(pl.Float64, strict=False)
        whole = number.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((pointed & (whole == number)).fill_null(False), text)

    def empty(self, column: str) -> np.ndarray:
        """Whether each cell is blank, or one of the usual marks for a missing number."""
        return self._trimmed(column).str.to_lowercase().is_in(MISSING).to_numpy()

    @cached_property
    def _parsed(self) -> pl.DataFrame:
        """Every column of text, converted in parallel."""
        return self.frame.select(pl.col(pl.String).cast(pl.Float64, strict=False))

    def is_numeric(self, column: str) -> bool:
        """Whether every cell that is not null is a plain number."""
        cells = self.cells(column)
        return self._parsed.get_column(column, default=cells).null_count() == cells.null_count()

    def is_text(self, column: str) -> bool:
        """A column of numbers with a few words in it is not, so that those are refused."""
        cells = self.cells(column)
        if cells.dtype != pl.String or self.is_numeric(column):
            return False
        cells = cells.filter(~self.empty(column)).str.strip_chars().str.to_lowercase()
        return not cells.is_in(list(FLAGS)).all() and cells.str.contains(_AMOUNT).sum() < len(cells) / 2

    def values(self, column: str) -> np.ndarray:
        """NaN where a cell is no number. Flags may be true and false, and fractions percentages."""
        if not self.is_numeric(column):
            return self._spelled_numbers(column).to_numpy()
        cells = self._parsed.get_column(column, default=self.cells(column))
        return cells.cast(pl.Float64, strict=False).to_numpy()

    def numbers(self, column: str) -> np.ndarray:
        """Finite `values`."""
        self.refuse(~np.isfinite(values := self.values(column)), column, NOT_A_NUMBER)
        return values

    def loose_numbers(self, column: str) -> np.ndarray:
        """For a column that the file need not have: NaN where a cell is no number, and never a refusal."""
        cells = self.frame[column]
        if cells.dtype == pl.String:
            if self._parsed[column].null_count():
                cells = cells.str.strip_chars().str.replace(",", ".", literal=True)
            else:
                cells = self._parsed[column]
        elif not (cells.dtype.is_numeric() or cells.dtype.is_temporal() or cells.dtype == pl.Boolean):
            return np.full(len(cells), np.nan)
        return cells.cast(pl.Float64, strict=False).to_numpy()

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
            dots = text.str.contains(r"\.\d").fill_null(False).to_numpy()
            self.refuse(dots, column, f"has a point where the column has commas: {remedy}")
            if text.filter(commas).str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all():
                self.refuse(commas.fill_null(False).to_numpy(), column, f"is ambiguous: {remedy}")
            text = text.str.replace(",", ".", literal=True)
        text = text.replace(FLAGS)
        return text.str.replace(r"\s*%$", "e-2").cast(pl.Float64, strict=False)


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
