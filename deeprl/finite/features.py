"""An MDP's states as the named values that a PyTorch agent sees."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.envs.encoding import MOST_LABELS, Encoding, Label, distinct
from deeprl.errors import UserError
from deeprl.finite.by_state import MAX_BYTES, indices
from deeprl.finite.mdp import MDP, as_array
from deeprl.memory import require_memory
from deeprl.tables import read_table
from deeprl.text import normal


def _from_table(mdp: MDP, path: Path) -> dict[str, ndarray]:
    """A terminal state needs no row."""
    if not path.is_file():
        raise UserError(f"env.features={path} is neither a file nor an array of the MDP's file")
    blocks, text = [], None
    for table in read_table(
        path, lambda names: "state" in names, "state, and one for each feature", MAX_BYTES
    ):
        state = indices(table.text("state"), mdp.state_names)
        table.refuse(state < 0, "state", "is not a state of the MDP")
        names = [name for name in table.frame.columns if name != "state" and not table.empty(name).all()]
        text = {name for name in names if table.is_text(name)} if text is None else text
        cells = {name: table.text(name) if name in text else table.numbers(name) for name in names}
        blocks.append(pl.DataFrame({"state": state, **cells}))
    rows = pl.concat(blocks, how="diagonal")
    count = np.bincount(state := rows["state"].to_numpy(), minlength=mdp.states)
    for s in np.flatnonzero((count > 1) | ((count == 0) & ~mdp.terminal))[:1]:
        raise UserError(f"{path} has {count[s]} rows for state {mdp.state_names[s]!r}, and needs one")
    place = np.zeros(mdp.states, int)
    place[state] = np.arange(len(rows))
    return {name: rows[name].to_numpy()[place] for name in rows.columns[1:]}


def _columns(mdp: MDP) -> Mapping[str, Any]:
    if mdp.features is None:
        if mdp.states > MOST_LABELS:
            raise UserError(
                f"an MDP of over {MOST_LABELS:,} states needs features for a PyTorch agent: give "
                "env.features=FILE, a table with a state column, or use algo=bounded_ac"
            )
        return {"state": np.array(mdp.state_names)}
    if isinstance(mdp.features, str):
        return _from_table(mdp, Path(mdp.features))
    if isinstance(mdp.features, Mapping):
        return mdp.features
    if names := mdp.features.dtype.names:
        return {name: mdp.features[name] for name in names}
    array = as_array("features", mdp.features)
    if array.ndim not in (1, 2) or len(array) != mdp.states:
        raise UserError(f"the features must have the shape ({mdp.states}, F), not {array.shape}")
    return {f"feature_{k}": column for k, column in enumerate(array.reshape(mdp.states, -1).T)}


def state_features(mdp: MDP) -> tuple[Encoding, ndarray]:
    """The features' names, and each state's flat row. Text is a category.

    `mdp.features` is an (S, F) array, which may have named fields; a mapping of (S,) columns; or a table's
    path. Without any, the state itself is a category.
    """
    columns, coded = _columns(mdp), []
    if not columns:
        raise UserError("the features have no column beside the state")
    numbered = list(mdp.action_names) == [*map(str, range(mdp.actions))]
    names = Encoding([*map(normal, columns)], actions=None if numbered else list[Label](mdp.action_names))
    for name, values in zip(names.columns, columns.values()):
        if np.shape(values) != (mdp.states,):
            raise UserError(f"the feature {name} needs one value for each of the {mdp.states:,} states")
        if values.dtype.kind in "OUS":
            labels = (text := pl.Series(values.astype(str))).unique(maintain_order=True)
            if len(labels) > MOST_LABELS:
                raise UserError(f"the feature {name} has over {MOST_LABELS:,} labels: group them")
            names.categories[name] = distinct(name, labels.to_list())
            values = text.cast(pl.Enum(labels)).to_physical()
        coded.append(np.where(mdp.terminal, 0, values))
        for s in np.flatnonzero(~(abs(coded[-1]) < 1e30))[:1]:
            raise UserError(f"the feature {name} is {coded[-1][s]} for state {mdp.state_names[s]!r}")
    require_memory(12 * mdp.states * sum(names.widths), f"the features of {mdp.states:,} states")
    return names, names.flatten(np.column_stack(coded), np.zeros((mdp.states, sum(names.widths)), np.float32))
