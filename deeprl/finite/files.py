"""Users' own MDPs, from an `.npz` or a table of transitions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from deeprl.cells import Table
from deeprl.envs.encoding import distinct
from deeprl.errors import UserError
from deeprl.finite.by_state import MAX_BYTES, start_distribution
from deeprl.finite.layouts import arrange
from deeprl.finite.mdp import MDP
from deeprl.finite.terminals import as_names, listed, terminal_notes
from deeprl.tables import read_arrays, read_table

MAX_PAIRS = 50_000_000
COLUMNS = "state, action, next_state, probability and reward (or cost)"


def read_mdp(
    path: str,
    discount: float | None = None,
    average: bool = False,
    minimize: bool = False,
    terminal: list[str | int | float] | str | None = None,
    p_layout: str | None = None,
    r_layout: str | None = None,
    t_layout: str | None = None,
    start: str | int | dict[str | int, float] | list[float] | None = None,
    features: str | None = None,
) -> MDP:
    """The MDP in a file. Its `notes` say what was assumed in reading it.

    Args:
        path: a CSV or Parquet table of transitions, or an `.npz` of P, R and perhaps T.
        discount: for each step or, with sojourn times, each unit of time.
        average: maximise reward per unit of time, in place of a discount.
        minimize: the rewards are costs. A `cost` column implies it.
        terminal: names or patterns of the states that are meant to have no row of their own.
        p_layout: the order of P's axes: ASS, SAS or SSA. By default it is inferred.
        r_layout: the order of R's axes: one of those, SA, AS or S.
        t_layout: the same for T.
        start: as `start_distribution` takes it, or the name of an array. The default is the array `start`.
        features: a table of features by state, or the name of an array. The default is the array `features`.
    """
    layouts = {"P": p_layout, "R": r_layout, "T": t_layout}
    mdp, given = load(
        Path(path), discount, average, minimize, terminal, layouts, start=start, features=features
    )
    return replace(mdp, features=given["features"])


def load(
    source: Path | Mapping[str, Any],
    discount: float | None,
    average: bool,
    minimize: bool,
    terminal: Any,
    layouts: Mapping[str, str | None],
    **by_state: Any,
) -> tuple[MDP, dict[str, Any]]:
    """The MDP in a file or in the arrays P, R and perhaps T, as `read_mdp` describes.

    `by_state` holds `start` and other inputs. It is returned with the file's arrays in place of their names.
    """
    if discount is not None and not 0 <= discount <= 1:
        raise UserError(f"the discount must be between 0 and 1, not {discount}")
    arrays: Mapping[str, Any] = {}
    notes: list[str] = []
    if not isinstance(source, Path):
        arrays = source
    elif source.suffix.lower() == ".npz":
        arrays, by_state, notes = _arrays(source, by_state)
    for name, layout in layouts.items():
        if layout is not None and name not in arrays:
            raise UserError(f"the MDP has no array {name}: leave out the layout of {name}")
    if isinstance(source, Path) and not arrays:
        mdp = _from_table(source, discount, average, minimize)
    else:
        arrays, read = arrange(arrays, layouts)
        P, R, T = arrays["P"], arrays["R"], arrays.get("T", 1.0)
        mdp, notes = MDP.from_arrays(P, R, discount, T, average=average, minimize=minimize), read + notes
    if by_state["start"] is not None:
        mdp = replace(mdp, start=start_distribution(mdp, by_state["start"]))
    return replace(mdp, notes=(*notes, *terminal_notes(mdp, as_names(terminal)))), by_state


def _arrays(file: Path, by_state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    held = read_arrays(file, MAX_BYTES)
    spelling = {name.upper(): name for name in held}
    model = {name: spelling.get(name) for name in ("PRT" if "T" in spelling else "PR")}
    for name, key in model.items():
        if key is None or held[key].dtype.kind not in "biuf":
            raise UserError(f"{file} needs a numeric array {name}; it holds {', '.join(held) or 'nothing'}")
    for role in ("start", "features"):
        if by_state.get(role, "") is None:
            by_state = by_state | {role: spelling.get(role.upper())}
    named = {role: key for role, key in by_state.items() if isinstance(key, str) and key in held}
    notes = [f"Read the array {key!r} as the {role.replace('_', ' ')}." for role, key in named.items()]
    if unused := [key for key in held if key not in (*model.values(), *named.values())]:
        notes.append(f"Arrays that are not used: {listed(unused)}.")
    return (
        {name: held[spelling[name]] for name in model},
        by_state | {role: held[key] for role, key in named.items()},
        notes,
    )


def _is_header(names: list[str]) -> bool:
    return {"state", "action", "next_state", "probability"} <= {*names} and bool(
        {"reward", "cost"} & {*names}
    )


def _names(file: Path, kind: str, labels: pl.Series) -> list[str]:
    """In numeric order if all are whole numbers, and otherwise in order of appearance."""
    names = labels.unique(maintain_order=True)
    numbers = names.cast(pl.Float64, strict=False)
    if not numbers.null_count():
        return distinct(f"the {kind}s of {file}", names.gather(numbers.arg_sort()).to_list(), float)
    return distinct(f"the states of {file}", names.to_list()) if kind == "state" else names.to_list()


def _rewards(table: Table, column: str, barring: float) -> np.ndarray:
    """Finite numbers, or the infinity that marks an unavailable action."""
    barred = table.loose_numbers(column) == barring
    if barred.any():
        table = replace(table, frame=table.frame.filter(~barred), rows=table.rows[~barred])
    rewards = np.full(len(barred), barring)
    rewards[~barred] = table.numbers(column)
    return rewards


def _from_table(file: Path, discount: float | None, average: bool, minimize: bool) -> MDP:
    blocks = []
    for table in read_table(file, _is_header, COLUMNS, MAX_BYTES):
        present = table.frame.columns
        if "reward" in present and "cost" in present:
            raise UserError(f"{file} has both a reward and a cost column: keep one")
        minimize |= "cost" in present
        probability = table.numbers("probability")
        table.refuse((probability < 0) | (probability > 1.001), "probability", "is not between 0 and 1")
        time = table.numbers("time") if "time" in present else np.ones(len(probability))
        table.refuse(time <= 0, "time", "is not a positive time")
        labels = {name: table.text(name) for name in ("state", "action", "next_state")}
        reward = _rewards(table, "cost" if "cost" in present else "reward", np.inf if minimize else -np.inf)
        blocks.append(pl.DataFrame({**labels, "p": probability, "r": reward, "t": time, "row": table.rows}))
    edges = pl.concat(blocks)
    again = edges.filter(~pl.struct("state", "action", "next_state").is_first_distinct())
    for state, action, following, *_, row in again.head(1).rows():
        raise UserError(f"{file}, row {row}: the edge ({state}, {action}, {following}) is given twice")
    states = _names(file, "state", pl.concat([edges["state"], edges["next_state"]]))
    actions = _names(file, "action", edges["action"])
    if len(states) * len(actions) > MAX_PAIRS:
        raise UserError(
            f"{file} has {len(states):,} states × {len(actions):,} actions; the limit is {MAX_PAIRS:,}"
        )

    def codes(column: str, names: list[str]) -> np.ndarray:
        return edges[column].cast(pl.Enum(names)).to_physical().to_numpy()

    return MDP.from_edges(
        states,
        actions,
        *(codes("state", states), codes("action", actions), codes("next_state", states)),
        *(edges["p"].to_numpy(), edges["r"].to_numpy(), discount),
        time=edges["t"].to_numpy(),
        average=average,
        minimize=minimize,
    )
