"""What users give for each state of an MDP: a start distribution, final values, or a policy.

Each may be a table's path, a mapping from states, or an array in the order of the states.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray
from scipy import sparse

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP, SUM_TOLERANCE, as_array
from deeprl.memory import require_memory
from deeprl.tables import read_table

MAX_BYTES = 1_000_000_000  # of any file
LABELS = ("state", "action")


def _loosely(label: str) -> str | float:
    """`1.0` is `1`, letter case is ignored, and so is the apostrophe that guards a label in our CSV files."""
    label = label.removeprefix("'")
    try:
        return float(label)
    except ValueError:
        return label.lower()


def indices(labels: pl.Series, names: Sequence[str]) -> ndarray:
    """The place of each label among `names`, or −1."""
    distinct, index = labels.unique().to_list(), {name: k for k, name in enumerate(names)}
    if not all(label in index for label in distinct):
        loose = {_loosely(name): k for name, k in index.items()}
        index = {label: index.get(label, loose.get(_loosely(label), -1)) for label in distinct}
    return labels.replace_strict(index, return_dtype=pl.Int64).to_numpy()


class _Rows:
    """Entries that begin with a state, from a table or from tuples. Refusals say where the entry is."""

    def __init__(
        self, mdp: MDP, what: str, given: Any, needed: Sequence[str], optional: Sequence[str] = ()
    ) -> None:
        if isinstance(given, list):
            columns = [*needed, *optional][: len(given[0]) if given else None]
            try:
                cells = {
                    name: pl.Series(
                        [str(row[k]) if name in LABELS else float(row[k]) for row in given],
                        dtype=pl.String if name in LABELS else pl.Float64,
                    )
                    for k, name in enumerate(columns)
                }
            except (TypeError, ValueError) as error:
                raise UserError(f"{what} needs a number for each entry: {error}") from None
            self.where, self.frame = what, pl.DataFrame(cells)
        else:
            blocks = []
            for table in read_table(
                Path(given), lambda names: {*needed} <= {*names}, " and ".join(needed), MAX_BYTES
            ):
                present = [name for name in (*needed, *optional) if name in table.frame.columns]
                read = {name: table.text(name) if name in LABELS else table.numbers(name) for name in present}
                blocks.append(pl.DataFrame({**read, "row": table.rows}))
            self.where, self.frame = str(given), pl.concat(blocks)
        self.state = indices(self.frame["state"], mdp.state_names)
        self.refuse(self.state < 0, "the MDP has no state {state!r}")

    def numbers(self, column: str) -> ndarray:
        """A column, or ones if there is none."""
        return self.frame[column].to_numpy() if column in self.frame else np.ones(len(self.frame))

    def refuse(self, bad: ndarray, why: str) -> None:
        """`why` may name the cells of the first row where `bad` holds, in braces."""
        if bad.any():
            cells = self.frame.row(int(bad.argmax()), named=True)
            row = f", row {cells['row']}" if "row" in cells else ""
            raise UserError(f"{self.where}{row}: {why.format(**cells)}")

    def refuse_repeats(self, keys: ndarray) -> None:
        self.refuse(
            ~pl.Series(keys).is_first_distinct().to_numpy(), "this entry of state {state!r} is given twice"
        )


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _numbers(mdp: MDP, what: str, given: Any, column: str) -> ndarray:
    """(S,) finite numbers, with 0 for a state that a table or a mapping leaves out."""
    if isinstance(given, Mapping) or _is_path(given):
        rows = _Rows(mdp, what, given if _is_path(given) else list(given.items()), ("state", column))
        rows.refuse_repeats(rows.state)
        given = np.bincount(rows.state, rows.numbers(column), mdp.states)
    numbers = as_array(what, given).astype(np.float64)
    if numbers.shape != (mdp.states,):
        raise UserError(
            f"{what} must have the shape ({mdp.states},), with an entry for each state, not {numbers.shape}"
        )
    for s in np.flatnonzero(~np.isfinite(numbers))[:1]:
        raise UserError(f"{what} is {numbers[s]} for state {mdp.state_names[s]!r}")
    return numbers


def start_distribution(mdp: MDP, given: Any) -> ndarray:
    """(S,) probabilities. A table has the columns `state` and `probability`. One state's name will do too."""
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given.item()
    if np.isscalar(given):
        if indices(pl.Series([str(given)]), mdp.state_names)[0] >= 0:
            given = {given: 1}
        elif not os.path.exists(str(given)):
            raise UserError(f"the start {given!r} is not a state, an array of the MDP's file, or a file")
    start = _numbers(mdp, "the start", given, "probability")
    for s in np.flatnonzero(start < 0)[:1]:
        raise UserError(f"the start has a negative probability for state {mdp.state_names[s]!r}")
    if abs(start.sum() - 1) > SUM_TOLERANCE:
        raise UserError(f"the start's probabilities sum to {start.sum():.6g}, not 1")
    return start / start.sum()


def final_values(mdp: MDP, given: Any) -> ndarray:
    """(S,) what a state is worth at the horizon, with costs negated. A table has `state` and `value`."""
    values = _numbers(mdp, "the final value", given, "value")
    for s in np.flatnonzero(mdp.terminal & (values != 0))[:1]:
        raise UserError(
            f"state {mdp.state_names[s]!r} is terminal, so it has no final value: "
            "put that in the reward for entering it"
        )
    return mdp.sign * values


def _policy_from_rows(mdp: MDP, given: Any, horizon: int | None) -> ndarray:
    if isinstance(given, Mapping):
        given = [
            (state, *choice)
            for state, chosen in given.items()
            for choice in (chosen.items() if isinstance(chosen, Mapping) else [(chosen, 1)])
        ]
    rows = _Rows(mdp, "the policy", given, LABELS, ("probability", "period"))
    action, period, live = (
        indices(rows.frame["action"], mdp.action_names),
        rows.numbers("period"),
        ~mdp.terminal[rows.state],
    )
    rows.refuse(live & (action < 0), "the MDP has no action {action!r}")
    periods = 1
    if "period" in rows.frame:
        if horizon is None:
            raise UserError(f"{given} has a column of periods, which needs a horizon")
        periods = horizon
        rows.refuse(
            ~np.isin(period, np.arange(periods) + 1), f"period {{period:g}} is not one of 1 to {periods}"
        )
    require_memory(24 * periods * mdp.available.size, "the policy")
    policy = np.zeros((periods, *mdp.available.shape))
    places = np.ravel_multi_index((period.astype(int) - 1, rows.state, action), policy.shape, mode="clip")
    rows.refuse_repeats(places)
    policy.flat[places[live]] = rows.numbers("probability")[live]
    return policy


def _policy_from_array(mdp: MDP, given: Any, horizon: int | None) -> ndarray:
    """Whole numbers are actions, unless only the shape of probabilities fits."""
    if (
        isinstance(given, list | tuple)
        and len(given) == mdp.states
        and any(isinstance(x, str) for x in given)
    ):
        return _policy_from_rows(mdp, dict(zip(mdp.state_names, given)), horizon)
    array, leading = as_array("the policy", given), [(), (horizon,)][: 2 if horizon else 1]
    are_actions = array.shape in [(*periods, mdp.states) for periods in leading]
    are_probabilities = array.shape in [(*periods, *mdp.available.shape) for periods in leading]
    if are_actions and not (are_probabilities and array.dtype.kind == "f"):
        for *_, s in np.argwhere(wrong := ~np.isin(array, np.arange(mdp.actions)) & ~mdp.terminal)[:1]:
            raise UserError(
                f"the policy has the action {array[wrong][0]} in state {mdp.state_names[s]!r}, "
                f"but actions are numbered from 0 to {mdp.actions - 1}"
            )
        array = array[..., None] == np.arange(mdp.actions)
    elif not are_probabilities:
        raise UserError(
            f"the policy must be ({mdp.states},) actions or {mdp.available.shape} probabilities"
            f"{', perhaps after an axis of periods' * bool(horizon)}, not {array.shape}"
        )
    return np.where(mdp.terminal[:, None], 0.0, array).reshape(-1, *mdp.available.shape)


def _has_a_choice(mdp: MDP) -> ndarray:
    """(S,): whether any two of the state's actions differ in what they do."""
    means = [sparse.csr_array(x.reshape(-1, 1)) for x in (mdp.mean_reward, mdp.mean_time)]
    effects = sparse.hstack([mdp.kernel(1), *means], format="csr")
    state, action = np.nonzero(mdp.available)
    first = mdp.available.argmax(1)[state]
    differs = abs(effects[state * mdp.actions + action] - effects[state * mdp.actions + first]).sum(1)
    return np.bincount(state, differs, mdp.states) > 0


def given_policy(mdp: MDP, given: Any, horizon: int | None) -> ndarray:
    """(1, S, A) probabilities, or (horizon, S, A) if they depend on the period.

    A table has the columns `state` and `action`, and perhaps `probability` and `period`. A mapping takes a
    state to an action, or to a mapping of probabilities. States with no real choice may be left out.
    """
    read = _policy_from_rows if isinstance(given, Mapping) or _is_path(given) else _policy_from_array
    policy = read(mdp, given, horizon)

    def place(period: int, state: int) -> str:
        return f"state {mdp.state_names[state]!r}" + f", period {period + 1}" * (len(policy) > 1)

    for t, s, a in np.argwhere(~(policy >= 0) | ((policy > 0) & ~mdp.available))[:1]:
        why = "is unavailable there" if policy[t, s, a] > 0 else f"has a probability of {policy[t, s, a]}"
        raise UserError(f"in {place(t, s)} of the policy, action {mdp.action_names[a]!r} {why}")
    if (missing := ~policy.any(2) & ~mdp.terminal).any():
        for t, s in np.argwhere(missing & _has_a_choice(mdp))[:1]:
            raise UserError(f"the policy has no action for {place(t, s)}")
        policy = np.where(missing[..., None], mdp.uniform_policy, policy)
    total = policy.sum(2) + mdp.terminal
    for t, s in np.argwhere(abs(total - 1) > SUM_TOLERANCE)[:1]:
        raise UserError(
            f"the policy's probabilities in {place(t, s)} sum to {total[t, s]:.6g}, not 1: "
            "give one action, or probabilities"
        )
    return policy / total[..., None]
