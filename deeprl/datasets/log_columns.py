"""A log's columns: which is which, and their cells as numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import polars as pl
from gymnasium import spaces
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.nn.layout import Layout
from deeprl.tables import Table, normal

SPELLINGS = {  # of a role's patterns, the first that matches any column counts
    "obs": ("obs|observations?", "states?"),
    "action": ("actions?", "acts?"),
    "next_obs": ("next_obs|next_observations?", "new_obs|new_observations?", "obs_next|obs_tp1|nextobs"),
    "reward": ("rewards?", "rews?"),
    "terminated": ("terminated|terminals?|terminations", "terminateds"),
    "truncated": ("truncated|timeouts?|truncations", "truncateds"),
    "log_prob": ("log_probs?", "action_logp", "action_log_probs?", "logp", "logprobs?"),
    "prob": ("probs?", "action_probs?", "propensity"),
    "episode": ("episode|episode_id", "eps_id", "ep_id", "episode_index", "trajectory_id", "traj_id"),
    "time": (),  # found by `log_times`, since its cells matter as much as its name
}
_VECTORS = ("obs", "action", "next_obs")
_REQUIRED = ("obs", "action", "reward", "terminated")
Names = Mapping[str, str | list[str]]  # the user's own names for some roles


def _given(names: str | list[str]) -> list[str]:
    return [normal(name) for name in ([names] if isinstance(names, str) else names)]


def _find(names: Sequence[str], role: str, mapping: Names) -> list[str]:
    if role in mapping:
        return _given(mapping[role])
    taken = {name for given in mapping.values() for name in _given(given)}
    free = [name for name in names if role in _REQUIRED or name not in taken]
    for spelling in SPELLINGS[role]:
        pattern = f"(?:{spelling})" + (r"(?:_?(\d+))?" if role in _VECTORS else "()")
        if matches := [m for name in free if (m := re.fullmatch(pattern, name))]:
            return [m[0] for m in sorted(matches, key=lambda m: int(m[1] or 0))]
    if role == "next_obs":
        obs = _find(names, "obs", mapping)
        # Among a user's own names, `new_orders` need not be the next `orders`.
        for form in ("next_{}", "{}_next", *(() if "obs" in mapping else ("new_{}", "{}_new"))):
            if {*(following := [form.format(name) for name in obs])} <= {*free}:
                return following
    return []


def is_header(mapping: Names, names: list[str]) -> bool:
    return sum(bool({*names} & {*_find(names, role, mapping)}) for role in SPELLINGS) >= 2


def by_role(table: Table, mapping: Names) -> dict[str, list[str]]:
    names = table.frame.columns
    found = {role: _find(names, role, mapping) for role in SPELLINGS}
    for role, columns in found.items():
        spelled = role not in mapping and not (role == "next_obs" and "obs" in mapping)
        numbers = [int(m[1]) for name in columns if spelled and (m := re.search(r"(?<!tp)(\d+)$", name))]
        if missing := [name for name in columns if name not in names]:
            raise UserError(f"{table.path} has no column {missing[0]}, which env.columns.{role} names")
        if not columns and role in _REQUIRED:
            raise UserError(
                f"{table.path} has no {role} column: add it, or name it with env.columns.{role}=NAME"
            )
        if len(columns) > 1 and role not in _VECTORS:
            raise UserError(f"{table.path} has several columns for {role}: {', '.join(columns)}")
        if numbers and numbers != list(range(min(numbers[0], 1), min(numbers[0], 1) + len(columns))):
            raise UserError(f"{table.path}: a column is missing from, or doubled in, {', '.join(columns)}")
    if len(found["next_obs"]) not in (0, len(found["obs"])):
        raise UserError(
            f"{table.path} has {len(found['obs'])} obs columns, but {len(found['next_obs'])} for next_obs"
        )
    return found


def _listed(names: list[str]) -> str:
    """Numbered columns that follow each other are given by the first and the last."""
    runs = [list(run) for _, run in groupby(names, lambda name: name.rstrip("0123456789"))]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 4 else ", ".join(run) for run in runs)


def described(found: dict[str, list[str]], unused: list[str]) -> list[str]:
    """What was made of each column, for the user to check."""
    roles = [f"{role} = {_listed(names)}" for role, names in found.items() if names]
    roles += ["next_obs is taken from the following row"] * (not found["next_obs"])
    return [f"Columns: {'; '.join(roles)}.", f"Unused columns: {_listed(unused) or 'none'}."]


def unused_values(table: Table, name: str) -> ndarray:
    """Numbers as they are, and an arbitrary number for each text. Empty cells are NaN."""
    values, cells = table.loose_numbers(name), table.frame[name]
    if np.isnan(values).any() and cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        labels = cells.cast(pl.String).hash().to_numpy() % 2**23
        values = np.where(np.isnan(values) & cells.is_not_null().to_numpy(), labels, values)
    return values.clip(-1e30, 1e30).astype(np.float32)


def _check_within(table: Table, columns: list[str], values: ndarray, space: spaces.Space | None) -> None:
    if isinstance(space, spaces.Discrete | spaces.Box) and len(columns) != math.prod(space.shape or ()):
        raise UserError(f"{table.path} has the columns {', '.join(columns)}, which do not fit {space}")
    for k, (name, x) in enumerate(zip(columns, values)):
        if isinstance(space, spaces.Discrete):
            table.refuse(
                (x % 1 != 0) | (x < space.start) | (x >= space.start + space.n), name, f"is not in {space}"
            )
        elif isinstance(space, spaces.Box):
            low, high = space.low.flat[k], space.high.flat[k]
            slack = 1e-4 * (high - low)
            table.refuse(
                (x < low - slack) | (x > high + slack), name, f"is outside the bounds {low:g} to {high:g}"
            )


def parse(
    table: Table,
    found: dict[str, list[str]],
    obs_space: spaces.Space | None,
    action_space: spaces.Space | None,
) -> ndarray:
    """One block of rows, in the file's own units. `last` holds the truncation flag."""
    layout = Layout(len(found["obs"]), len(found["action"]))
    block = np.zeros((layout.width, len(table.rows)), np.float32)
    for role in (*_VECTORS, "reward", "terminated", "truncated"):
        field = "last" if role == "truncated" else role
        for name, out in zip(found[role], block[layout.slices[field]]):
            values = table.numbers(name)
            table.refuse(abs(values) > 1e30, name, "is too large")
            if role in ("terminated", "truncated"):
                table.refuse((values != 0) & (values != 1), name, "is neither true nor false")
            out[:] = values
    for role in filter(found.get, _VECTORS):
        if role == "action" or isinstance(obs_space, spaces.Discrete):
            space = action_space if role == "action" else obs_space
            _check_within(table, found[role], block[layout.slices[role]], space)
    log_mu = block[layout.slices["log_mu"]][0]
    for name in found["prob"]:
        prob = table.numbers(name)
        table.refuse(prob <= 0, name, "is not above 0, though the action was taken")
        log_mu[:] = np.log(prob)
    for name in found["log_prob"]:
        log_prob = table.numbers(name)
        if found["prob"]:
            table.refuse(abs(log_prob - log_mu) > 0.05, name, "is not the logarithm of the prob column")
        log_mu[:] = log_prob
    return np.ascontiguousarray(block.T)
