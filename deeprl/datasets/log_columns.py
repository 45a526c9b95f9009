"""A log's columns: which is which, and their cells as numbers."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.envs.layout import Layout
from deeprl.errors import UserError
from deeprl.tables import Table, normal

SPELLINGS = {
    "obs": "obs|observations?",
    "action": "actions?",
    "next_obs": "next_obs|next_observations?",
    "reward": "rewards?",
    "terminated": "terminated|terminals?|terminations",
    "truncated": "truncated|timeouts?|truncations",
    "log_prob": "log_probs?",
    "prob": "probs?",
    "episode": "episode|episode_id",
}
_VECTORS = ("obs", "action", "next_obs")
Names = Mapping[str, str | list[str]]  # the user's own names for some roles


def _find(names: Sequence[str], role: str, mapping: Names) -> list[str]:
    if role in mapping:
        given = mapping[role]
        return [normal(name) for name in ([given] if isinstance(given, str) else given)]
    pattern = f"(?:{SPELLINGS[role]})" + (r"(?:_?(\d+))?" if role in _VECTORS else "()")
    matches = filter(None, (re.fullmatch(pattern, name) for name in names))
    return [m[0] for m in sorted(matches, key=lambda m: int(m[1] or 0))]


def is_header(mapping: Names, names: list[str]) -> bool:
    return sum(bool({*names} & {*_find(names, role, mapping)}) for role in SPELLINGS) >= 2


def by_role(table: Table, mapping: Names) -> dict[str, list[str]]:
    names = table.frame.columns
    found = {role: _find(names, role, mapping) for role in SPELLINGS}
    for role, columns in found.items():
        numbers = [int(m[0]) for name in columns if role not in mapping and (m := re.search(r"\d+$", name))]
        if missing := [name for name in columns if name not in names]:
            raise UserError(f"{table.path} has no column {missing[0]}, which env.columns.{role} names")
        if not columns and role in ("obs", "action", "reward", "terminated"):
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
