"""Users' own MDPs, from an `.npz` or a table of transitions."""

from pathlib import Path

import numpy as np
import polars as pl

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP
from deeprl.tables import read_arrays, read_table

MAX_BYTES = 1_000_000_000
MAX_PAIRS = 50_000_000
COLUMNS = "state, action, next_state, probability and reward (or cost)"


def read_mdp(path: str, discount: float | None = None, average: bool = False, minimize: bool = False) -> MDP:
    """With sojourn times, `discount` is per unit of time. A `cost` column implies `minimize`."""
    if discount is not None and not 0 <= discount <= 1:
        raise UserError(f"the discount must be between 0 and 1, not {discount}")
    file = Path(path)
    if file.suffix.lower() != ".npz":
        return _from_table(file, discount, average, minimize)
    arrays = {name.upper(): array for name, array in read_arrays(file, MAX_BYTES).items()}
    for name in ("P", "R"):
        if name not in arrays or arrays[name].dtype.kind not in "biuf":
            raise UserError(f"{file} needs a numeric array {name}; it holds {', '.join(arrays) or 'nothing'}")
    times = arrays.get("T", 1.0)
    return MDP.from_arrays(arrays["P"], arrays["R"], discount, times, average=average, minimize=minimize)


def _is_header(names: list[str]) -> bool:
    return {"state", "action", "next_state", "probability"} <= {*names} and bool(
        {"reward", "cost"} & {*names}
    )


def _names(file: Path, kind: str, labels: pl.Series) -> list[str]:
    """In numeric order if all are whole numbers, and otherwise in order of appearance."""
    names = labels.unique(maintain_order=True)
    numbers = names.cast(pl.Float64, strict=False)
    numeric = not numbers.null_count()
    keys = numbers if numeric else names.str.to_lowercase()
    if (alike := keys.is_duplicated()).any() and (numeric or kind == "state"):
        first, second = names.filter(keys == keys.filter(alike)[0])[:2]
        raise UserError(
            f"{file}: is {kind} {first!r} the same as {second!r}? Spell them alike, or rename one"
        )
    return (names.gather(numbers.arg_sort()) if numeric else names).to_list()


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
        reward = table.numbers("cost" if "cost" in present else "reward")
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
