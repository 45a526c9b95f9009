"""A log's columns: which is which."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.cells import Table
from deeprl.errors import UserError
from deeprl.text import normal

SPELLINGS = {  # of a role's patterns, the first that matches any column counts
    "obs": ("obs|observations?", "states?"),
    "action": ("actions?", "acts?"),
    "next_obs": ("next_obs|next_observations?", "new_obs|new_observations?", "obs_next|obs_tp1|nextobs"),
    "reward": ("rewards?", "rews?"),
    "terminated": ("terminated|terminals?|terminations", "terminateds"),
    "truncated": ("truncated|timeouts?|truncations", "truncateds"),
    "log_prob": ("log_probs?", "action_logp", "(?:infos/)?action_log_probs?", "logp", "logprobs?"),
    "prob": ("probs?", "action_probs?", "propensity"),
    "episode": ("episode|episode_id", "eps_id", "ep_id", "episode_index", "trajectory_id", "traj_id"),
    "time": (),  # found by `log_times`, since its cells matter as much as its name
}
_VECTORS = ("obs", "action", "next_obs")
_REQUIRED = ("obs", "action", "reward")
_ENDS = r"(is_|episode_)?(dones?|end|ended|finished|last|terminal|final)"
_UNIT = (
    r"(patient|subject|(icu_?)?stay|admission|encounter|case|machine|unit|device|asset|line|plant|site|batch"
    r"|lot|run|trial|session|user|customer|vehicle|room|zone)(_?(id|no|number|name))?"
)
Names = Mapping[str, str | list[str]]  # the user's own names for some roles


def named(names: Sequence[str], given: str | Sequence[str]) -> list[str]:
    """The columns that the user's names mean. `speed` also stands for `speed_0`, `speed_1` and so on."""
    found = []
    for name in map(normal, [given] if isinstance(given, str) else given):
        numbered = {
            int(m[1]): m[0] for other in names if (m := re.fullmatch(rf"{re.escape(name)}_(\d+)", other))
        }
        found += [numbered[k] for k in sorted(numbered)] if numbered and name not in names else [name]
    return found


def _find(names: Sequence[str], role: str, mapping: Names) -> list[str]:
    if role in mapping:
        return named(names, mapping[role])
    taken = {name for given in mapping.values() for name in named(names, given)}
    free = [name for name in names if role in _REQUIRED or name not in taken]
    for spelling in SPELLINGS[role]:
        pattern = f"(?:{spelling})" + (r"(?:_?(\d+))?" if role in _VECTORS else "()")
        if matches := [m for name in free if (m := re.fullmatch(pattern, name))]:
            return [m[0] for m in sorted(matches, key=lambda m: int(m[1] or 0))]
    if role == "next_obs":
        obs = _find(names, "obs", mapping)
        # Among a user's own names, `new_orders` need not be the next `orders`.
        for form in ("next_{}", "{}_next", *(() if "obs" in mapping else ("new_{}", "{}_new"))):
            stems = [form.format(normal(name)) for name in np.atleast_1d(mapping.get("obs", obs))]
            if {*(following := named(free, stems))} <= {*free}:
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


def ask_about_episodes(table: Table, found: dict[str, list[str]], unused: list[str], mapping: Names) -> None:
    """A log with no `terminated` column is one continuing process, unless some column suggests otherwise."""
    if "terminated" not in mapping:
        for name in filter(re.compile(_ENDS).fullmatch, unused):
            raise UserError(
                f"{table.path} has no terminated column, and {name} does not say how episodes ended: give "
                "env.columns.terminated=NAME if nothing follows, or env.columns.truncated=NAME for cuts"
            )
    if "episode" in mapping or any(found[role] for role in ("episode", "truncated", "next_obs")):
        return
    for name in unused + found["obs"]:
        is_unit = re.fullmatch(_UNIT, name) or (name in unused and re.fullmatch("(.*_)?id", name))
        if is_unit and 1 < table.frame[name].n_unique() <= len(table.rows) / 2:
            raise UserError(
                f"{table.path} does not mark its episodes: give env.columns.episode={name} if each has its "
                "own, env.columns.episode=[] if all rows are one process, or env.terminates=every_row"
            )


def _listed(names: list[str]) -> str:
    """Numbered columns that follow each other are given by the first and the last."""
    runs = [list(run) for _, run in groupby(names, lambda name: name.rstrip("0123456789"))]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 4 else ", ".join(run) for run in runs)


def described(found: dict[str, list[str]], unused: list[str], one_step: bool) -> list[str]:
    """What was made of each column, for the user to check."""
    roles = [f"{role} = {_listed(names)}" for role, names in found.items() if names]
    roles += ["next_obs is taken from the following row"] * (not found["next_obs"] and not one_step)
    return [f"Columns: {'; '.join(roles)}.", f"Unused columns: {_listed(unused) or 'none'}."]


def unused_values(table: Table, name: str) -> ndarray:
    """Numbers as they are, and an arbitrary number for each text. Empty cells are NaN."""
    values, cells = table.loose_numbers(name), table.frame[name]
    if np.isnan(values).any() and cells.dtype == pl.String:
        labels = cells.hash().to_numpy() % 2**23
        values = np.where(np.isnan(values) & cells.is_not_null().to_numpy(), labels, values)
    return values.clip(-1e30, 1e30).astype(np.float32)
