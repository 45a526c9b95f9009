"""The order of the axes of an `.npz`'s arrays. S is a state and A an action; the second S is the next."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from deeprl.errors import UserError
from deeprl.finite.mdp import SUM_TOLERANCE, as_array

# How to transpose each layout into the one that `MDP.from_arrays` takes. The defaults come first.
AXES = {"ASS": (0, 1, 2), "SAS": (1, 0, 2), "SSA": (2, 0, 1), "SA": (0, 1), "AS": (1, 0), "S": (0,)}


def _letters(stated: str) -> str:
    return re.sub("[^A-Z]", "", stated.upper())


def _spelled(layout: str) -> str:
    return f"({', '.join(layout)})"


def _option(name: str, layout: str) -> str:
    return f"--{name.lower()}-layout {layout} (in training, env.{name.lower()}_layout={layout})"


def _fitting(name: str, array: ndarray, stated: str | None, P: ndarray | None = None) -> list[str]:
    """The layouts that the shape of `array` allows beside the (A, S, S) `P`, or if it is P itself."""
    layouts = [layout for layout in AXES if len(layout) == 3 or P is not None]
    if stated is not None:
        if (layout := _letters(stated)) not in layouts:
            raise UserError(f"{stated!r} is not a layout of {name}: choose from {', '.join(layouts)}")
        layouts = [layout]

    def fits(layout: str) -> bool:
        shape = array.transpose(AXES[layout]).shape
        return shape[1] == shape[2] if P is None else shape in (P.shape, P.shape[1::-1], P.shape[1:2])

    if found := [layout for layout in layouts if len(layout) == array.ndim and fits(layout)]:
        return found
    sizes = "S states and A actions" if P is None else f"S = {P.shape[1]} and A = {len(P)}"
    shapes = " or ".join(map(_spelled, layouts))
    raise UserError(f"{name} must have the shape {shapes}, with {sizes}, not {array.shape}")


def _sums_to_one(P: ndarray) -> bool:
    total = P.reshape((-1, P.shape[2])).sum(1, dtype=np.float64)
    return bool(((total == 0) | (abs(total - 1) <= SUM_TOLERANCE)).all())


def _unstacked(name: str, matrix: Any, stated: str | None) -> Any:
    """One sparse matrix with a row for each state and action, as an array of three axes."""
    rows, states = matrix.shape
    layout = _letters(stated or ("ASS" if rows == states else ""))
    if rows % states or layout not in ("ASS", "SAS"):
        raise UserError(
            f"{name} is one sparse matrix of shape {matrix.shape}. Give a list with a matrix for each "
            f"action, or an (S·A, S) matrix with {name.lower()}_layout='SAS' if each state's rows are "
            "together and 'ASS' if each action's are"
        )
    return sparse.coo_array(matrix).reshape((-1, states, states) if layout == "ASS" else (states, -1, states))


def arrange(
    arrays: Mapping[str, Any], stated: Mapping[str, str | None]
) -> tuple[dict[str, ndarray], list[str]]:
    """P as (A, S, S), R and T as that, (S, A) or (S,), and sentences that say how they were read.

    `arrays` holds P, R and perhaps T, in that order. `stated` gives the layout of each, or None.
    """
    arranged: dict[str, ndarray] = {}
    taken: dict[str, str] = {}
    doubts = []
    for name, array in arrays.items():
        P = arranged.get("P")
        stacked = None if P is None else (P.shape[0] * P.shape[1], P.shape[2])
        if sparse.issparse(array) and array.ndim == 2 and stacked in (None, array.shape):
            array = _unstacked(name, array, stated[name] or stated["P"])
        array = as_array(name, array)
        if name != "P" and not array.ndim and stated[name] is None:
            arranged[name] = array
            continue
        found = _fitting(name, array, stated[name], P)
        if name == "P" and len(found) > 1:
            found = [layout for layout in found if _sums_to_one(array.transpose(AXES[layout]))] or found
        # An array that could be laid out like an earlier one most likely is.
        alike = [layout for layout in taken.values() if layout in found]
        taken[name] = alike[-1] if alike else found[0]
        arranged[name] = array.transpose(AXES[taken[name]])
        if len(found) > 1 and not alike and array.size > 1:
            doubts.append(f"{name} could also be {_spelled(found[1])}: if so, add {_option(name, found[1])}.")
    read = ", ".join(f"{name} as {_spelled(layout)}" for name, layout in taken.items())
    actions, states, _ = arranged["P"].shape
    return arranged, [f"Read {read}, with S = {states} states and A = {actions} actions.", *doubts]
