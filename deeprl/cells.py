"""A block of a user's table, and its cells as numbers or as text."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from deeprl.errors import UserError
from deeprl.text import FLAGS

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?", ".")
NOT_A_NUMBER, NOT_UTF8 = "is not a finite number", "is not UTF-8 text: save the file as CSV UTF-8"
_AMOUNT = r"^[^\w]*\d[\d.,'\s]*([eE][-+]?\d+)?\s*[^\d]{0,6}$"  # perhaps with a unit, or mistyped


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
