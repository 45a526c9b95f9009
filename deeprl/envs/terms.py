"""The values that an actor is held to: some of the observation's, and products of them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from deeprl.envs.encoding import Encoding
from deeprl.errors import UserError
from deeprl.text import abridged, normal

Term = tuple[int, ...]  # the places in a flat observation whose values are multiplied


def numbered(size: int) -> Encoding:
    """Values that have no names of their own are `obs_0`, `obs_1` and so on."""
    return Encoding([f"obs_{k}" for k in range(size)])


def terms_of(columns: Sequence[int | str], names: Encoding) -> list[Term]:
    """A column is a place, a name, or names joined by `*`. A category has a term for each of its labels."""

    def places(column: int | str) -> Sequence[int]:
        if isinstance(column, int) and column < sum(names.widths):
            return [column]
        if normal(str(column)) not in names.places:
            raise UserError(
                f"algo.actor.columns has {column}, but takes {abridged(names.columns)}, products such as "
                f"a*b, or numbers from 0 to {sum(names.widths) - 1}"
            )
        return names.places[normal(str(column))]

    factors = (column.split("*") if isinstance(column, str) else [column] for column in columns)
    if not (terms := [term for each in factors for term in product(*map(places, each))]):
        raise UserError("algo.actor.columns is empty: name some columns, or leave it out")
    return terms


def factors(terms: Sequence[Term]) -> np.ndarray:
    """(degree, terms) places in an observation that has been given a leading 1."""
    degree = max(map(len, terms))
    return np.array([[*(k + 1 for k in term), *[0] * (degree - len(term))] for term in terms]).T.copy()
