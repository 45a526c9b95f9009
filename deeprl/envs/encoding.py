"""Between named values, as a log or a table of features holds them, and the numbers that learners use."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.text import FLAGS, abridged, normal

Label = int | str
LARGEST_ID, MOST_LABELS = 2**24, 2000


def as_text(value: Any) -> str:
    """3, 3.0 and " 3" name the same category."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def positions(labels: Sequence[Label]) -> dict[str, int]:
    """By `as_text`. A data frame holds the labels True and FALSE as booleans."""
    exact = {str(label): k for k, label in enumerate(labels)}
    return {text.lower(): k for text, k in exact.items() if text.lower() in FLAGS} | exact


def distinct(where: str, labels: list, key: Callable[[Any], Any] = lambda x: str(x).casefold()) -> list:
    """`labels`, unless two of them may be one: by default, two that differ only in letter case."""
    seen: dict[Any, Label] = {}
    for label in labels:
        if (other := seen.setdefault(key(label), label)) != label:
            raise UserError(
                f"in {where}, is {other!r} the same as {label!r}? Spell them alike, or rename one"
            )
    return labels


def by_position(labels: Sequence[Label]) -> bool:
    """Whether an exported policy knows these labels by their positions, since float32 cannot hold them."""
    return any(isinstance(label, str) or abs(label) > LARGEST_ID for label in labels)


def numbers(labels: Sequence[Label]) -> Sequence[Label]:
    """What stands for each label in an exported policy."""
    return range(len(labels)) if by_position(labels) else labels


class Observation(np.ndarray):
    """An array of one row's cells, which also takes a column's name as an index."""

    columns: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = dict(zip(self.columns, range(len(self))))[normal(key)]
        return self.view(ndarray)[key]

    def __float__(self) -> float:
        return float(self.item())


def _scalars(value: Any) -> list[Any]:
    nested = np.iterable(value) and not isinstance(value, str)
    return [cell for part in value for cell in _scalars(part)] if nested else [value]


def _column_names(value: Any) -> Any:
    """Of a mapping, a data frame or one of its rows; otherwise None."""
    if isinstance(value, ndarray):
        return value.dtype.names
    return value.keys() if hasattr(value, "keys") else getattr(value, "columns", None)


@dataclass
class Encoding:
    """The observation's `columns`; the labels of those that are `categories`; and the labels of the actions.

    A row is *coded* with each label's position in its list, and *flat* with that position one-hot.
    """

    columns: list[str]
    categories: dict[str, list[Label]] = field(default_factory=dict)
    actions: list[Label] | None = None

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "Encoding | None":
        """A saved policy's, if it was trained on an MDP's features, or on a log that declared no spaces."""
        return cls(**metadata["encoding"]) if "encoding" in metadata else None

    @cached_property
    def widths(self) -> list[int]:
        return [len(self.categories.get(name, [0])) for name in self.columns]

    @cached_property
    def places(self) -> dict[str, range]:
        """Where each column lies in a flat row."""
        ends = np.cumsum(self.widths).tolist()
        return {name: range(end - width, end) for name, end, width in zip(self.columns, ends, self.widths)}

    @property
    def indicators(self) -> list[int]:
        return [k for name in self.categories for k in self.places[name]]

    @property
    def flat_names(self) -> list[str]:
        labelled = {name: [f"{name}={x}" for x in labels] for name, labels in self.categories.items()}
        return [flat for name in self.columns for flat in labelled.get(name, [name])]

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {name: positions(labels) for name, labels in self.categories.items()}

    @property
    def is_one_label(self) -> bool:
        return len(self.columns) == len(self.categories) == 1

    def flatten(self, coded: ndarray, out: ndarray) -> ndarray:
        """(N, columns) to (N, sum of widths), in `out`, which holds zeros."""
        for (name, place), column in zip(self.places.items(), coded.T):
            if name in self.categories:
                out[np.arange(len(out)), place.start + column.astype(int)] = 1
            else:
                out[:, place.start] = column
        return out

    def _parts(self, flat: ndarray) -> Iterator[tuple[str, ndarray]]:
        return zip(self.columns, np.split(flat, np.cumsum(self.widths)[:-1], 1))

    def coded(self, flat: ndarray) -> ndarray:
        parts = [x.argmax(1) if name in self.categories else x[:, 0] for name, x in self._parts(flat)]
        return np.column_stack(parts).astype(np.float32)

    def numbered(self, flat: ndarray) -> ndarray:
        """As an exported policy takes them."""
        rows = self.coded(flat).astype(float)
        for name, column in zip(self.columns, rows.T):
            if name in self.categories:
                column[:] = np.take(numbers(self.categories[name]), column.astype(int))
        return rows

    def observations(self, flat: ndarray) -> Iterator[Any]:
        """Flat rows as they stood in the file."""
        for row in self.coded(flat):
            if self.categories:
                cells = [
                    self.categories[name][int(x)] if name in self.categories else x
                    for name, x in zip(self.columns, row)
                ]
                row = np.array(cells, object)
            observation = row.view(Observation)
            observation.columns = self.columns
            yield observation[0] if self.is_one_label else observation

    def _by_name(self, given: Any) -> list[Any]:
        """Each column's value. `speed_2` may also be the third of `speed`, as in a list-valued column."""
        values = {normal(str(name)): given[name] for name in _column_names(given)}
        found = []
        for name in self.columns:
            stem, _, number = name.rpartition("_")
            if name in values:
                found.append(values[name])
            elif number.isdigit() and int(number) < len(cells := _scalars(values.get(stem, ()))):
                found.append(cells[int(number)])
            else:
                raise UserError(f"the observation has no {name}: the policy takes {abridged(self.columns)}")
        return found

    def _code(self, name: str, cell: Any) -> float:
        if name in self.categories:
            if (position := self._positions[name].get(as_text(cell))) is None:
                known = abridged(self.categories[name])
                raise UserError(f"the policy does not know {name} = {as_text(cell)!r}, only {known}")
            return position
        try:
            return float(FLAGS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell)
        except (TypeError, ValueError):
            raise UserError(f"the observation's {name} must be a number, not {cell!r}") from None

    def encode(self, observation: Any) -> ndarray:
        """One value, a sequence of the columns' values, or a mapping by their names, as a flat row."""
        cells = _scalars(observation if _column_names(observation) is None else self._by_name(observation))
        if len(cells) != len(self.columns):
            raise UserError(
                f"the observation has {len(cells)} values, and the policy takes {abridged(self.columns)}"
            )
        coded = np.array([[*map(self._code, self.columns, cells)]])
        if not self.categories:
            return coded[0]
        return self.flatten(coded, np.zeros((1, sum(self.widths))))[0]

    def batch(self, observations: Any) -> list[Any]:
        """The observations in a sequence of them, or in a data frame or a mapping of whole columns."""
        if _column_names(observations) is None:
            is_one = len(self.columns) > 1 and any(map(np.isscalar, observations))
            return [observations] if is_one else list(observations)
        columns = {name: np.asarray(observations[name]) for name in _column_names(observations)}
        if not all(column.ndim for column in columns.values()):
            return [observations]
        return [dict(zip(columns, cells)) for cells in zip(*columns.values())]
