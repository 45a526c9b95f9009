"""Logged transitions, checked and put in the replay's layout."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.data import log_files
from deeprl.data.layout import Layout
from deeprl.data.spaces import Codec
from deeprl.errors import UserError
from deeprl.tables import Table, normal

LONGEST_EPISODE = 1000  # longer ones are cut into pieces, for holding out and for the horizon
_SPELLINGS = {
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
Bounds = float | list[float] | None


@dataclass
class Log:
    """Rows in order of episode, with unscaled observations and rewards, and an interest of 1."""

    rows: ndarray
    codec: Codec
    has_propensities: bool
    time_limit: int | None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.codec.observations, self.codec.action_columns)

    def column(self, name: str) -> ndarray:
        return self.rows[:, self.layout.slices[name].start]

    @cached_property
    def episode(self) -> ndarray:
        """Each row's episode, from 0."""
        return np.cumsum(self.column("first"), dtype=np.int64) - 1

    def held_out(self, share: float) -> ndarray:
        """Whether each row is kept from training: evenly spread episodes, never the first."""
        return np.floor((self.episode + 1) * share + 1e-9) > np.floor(self.episode * share + 1e-9)

    def fingerprint(self, count: int) -> int:
        """Of the first rows, whatever the file's format."""
        return zlib.crc32(np.stack([self.column("obs")[:count], self.column("reward")[:count]]).tobytes())


def _find(names: Sequence[str], role: str, mapping: Mapping[str, str | list[str]]) -> list[str]:
    if role in mapping:
        given = mapping[role]
        return [normal(name) for name in ([given] if isinstance(given, str) else given)]
    pattern = f"(?:{_SPELLINGS[role]})" + (r"(?:_?(\d+))?" if role in _VECTORS else "()")
    matches = filter(None, (re.fullmatch(pattern, name) for name in names))
    return [m[0] for m in sorted(matches, key=lambda m: int(m[1] or 0))]


def _columns(table: Table, mapping: Mapping[str, str | list[str]]) -> dict[str, list[str]]:
    names = table.frame.columns
    found = {role: _find(names, role, mapping) for role in _SPELLINGS}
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


def _parse(
    table: Table,
    found: dict[str, list[str]],
    obs_space: spaces.Space | None,
    action_space: spaces.Space | None,
) -> ndarray:
    """One block of rows, in the file's own units. `last` holds the truncation flag."""
    layout = Layout(len(found["obs"]), len(found["action"]))
    block = np.zeros((layout.width, len(table.rows)), np.float32)
    for role, field in {
        "truncated": "last",
        **{role: role for role in (*_VECTORS, "reward", "terminated")},
    }.items():
        for name, out in zip(found[role], block[layout.slices[field]]):
            values = table.numbers(name)
            table.refuse(abs(values) > 1e30, name, "is too large")
            if role in ("terminated", "truncated"):
                table.refuse((values != 0) & (values != 1), name, "is neither true nor false")
            out[:] = values
    for role in _VECTORS:
        space = (
            action_space
            if role == "action"
            else obs_space
            if isinstance(obs_space, spaces.Discrete)
            else None
        )
        _check_within(table, found[role], block[layout.slices[role]], space if found[role] else None)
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


def declared_actions(
    size: int, count: int | None, start: int, low: Bounds, high: Bounds
) -> spaces.Space | None:
    if low is None and high is None:
        return None if count is None else spaces.Discrete(count, start=start)
    if low is None or high is None or count is not None:
        raise UserError("declare either env.actions, or both env.action_low and env.action_high")
    if {np.size(low), np.size(high)} - {1, size} or not np.all(np.less(low, high)):
        raise UserError(f"env.action_low must be below env.action_high, and each have 1 or {size} values")
    return spaces.Box(np.full(size, low, np.float32), np.full(size, high, np.float32))


def _inferred_actions(path: str, actions: ndarray, written_whole: bool) -> spaces.Space:
    """Fractions mean continuous actions within the logged range; the integers 0 to n − 1, discrete ones."""
    if any((column % 1).any() for column in actions.T):
        return spaces.Box(actions.min(0), actions.max(0))
    ids = np.unique(actions)
    if written_whole and actions.shape[1] == 1 and len(ids) > 1 and np.array_equal(ids, np.arange(len(ids))):
        return spaces.Discrete(len(ids))
    raise UserError(
        f"the actions in {path} are whole numbers from {ids[0]:g} to {ids[-1]:g}, and could be discrete or "
        "continuous: declare env.actions=COUNT (and env.action_start), or env.action_low and env.action_high"
    )


def _mark_episodes(
    rows: ndarray, layout: Layout, ids: ndarray | None, has_next: bool
) -> tuple[ndarray, int | None]:
    """Fill in `first`, `last` and missing next observations. Also returns the typical time limit."""
    if ids is not None and np.count_nonzero(ids[1:] != ids[:-1]) >= len(np.unique(ids)):  # interleaved
        _, start, inverse = np.unique(ids, return_index=True, return_inverse=True)
        order = np.argsort(start[inverse], kind="stable")
        rows, ids = rows[order], ids[order]
    fields = layout.fields(rows)
    terminated = fields["terminated"][:, 0] > 0
    last = terminated | (fields["last"][:, 0] > 0)
    if ids is not None:
        last[:-1] |= ids[1:] != ids[:-1]
    last[-1] = True
    time_limit = round(len(rows) / cut) if (cut := np.count_nonzero(last & ~terminated)) > 1 else None
    obs, next_obs = fields["obs"], fields["next_obs"]
    for begin in range(0, len(rows) - 1, 50_000):
        following = obs[begin + 1 : begin + 50_001]
        here = slice(begin, begin + len(following))
        if has_next:  # a jump is an unmarked restart
            last[here] |= (abs(next_obs[here] - following) > 1e-6 + 1e-4 * abs(following)).any(1)
        else:
            next_obs[here] = following
    if not has_next:  # a cut episode's last row has no known outcome
        next_obs[last] = obs[last]
        unknown = last & ~terminated
        last[:-1] |= unknown[1:]
        rows, last = rows[~unknown], last[~unknown]
    starts = np.flatnonzero(np.roll(last, 1))
    age = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    last |= age % LONGEST_EPISODE == LONGEST_EPISODE - 1
    fields = layout.fields(rows)
    fields["last"][:, 0], fields["first"][:, 0], fields["interest"][:] = last, np.roll(last, 1), 1
    return rows, time_limit


def read_log(
    path: str,
    columns: dict[str, str | list[str]] | None = None,
    actions: int | None = None,
    action_start: int = 0,
    action_low: Bounds = None,
    action_high: Bounds = None,
    codec: Codec | None = None,
) -> Log:
    """`columns` maps roles to other names. Spaces come from the declarations, `codec`, or the data."""
    mapping = columns or {}
    for role in mapping.keys() - _SPELLINGS.keys():
        raise UserError(f"env.columns.{role} is unknown; choose from {', '.join(_SPELLINGS)}")
    if codec is None and log_files.is_minari(path):
        dataset = log_files.open_minari(path)
        codec = Codec(dataset.observation_space, dataset.action_space)

    def is_header(names: list[str]) -> bool:
        return sum(bool({*names} & {*_find(names, role, mapping)}) for role in _SPELLINGS) >= 2

    parts, ids, written_whole = [], [], True
    obs_space = codec.observation_space if codec else None
    expected = "obs_0…, action_0…, reward and terminated (env.columns maps other names)"
    for table in log_files.blocks(path, is_header, expected):
        found = _columns(table, mapping)
        action_space = declared_actions(len(found["action"]), actions, action_start, action_low, action_high)
        action_space = action_space or (codec.action_space if codec else None)
        parts.append(_parse(table, found, obs_space, action_space))
        ids += [table.text(name).hash().to_numpy() for name in found["episode"]]
        written_whole = written_whole and table.is_whole(found["action"][0])
    layout = Layout(len(found["obs"]), len(found["action"]))
    rows = np.empty((sum(map(len, parts)), layout.width), np.float32)
    for end in np.cumsum([len(part) for part in parts])[::-1]:  # freeing each block as it is copied
        rows[end - len(parts[-1]) : end] = parts[-1]
        parts.pop()
    action_space = action_space or _inferred_actions(path, layout.fields(rows)["action"], written_whole)
    codec = Codec(obs_space or spaces.Box(-np.inf, np.inf, (len(found["obs"]),)), action_space)
    if codec.discrete and (too_likely := layout.fields(rows)["log_mu"][:, 0] > 1e-4).any():
        name = (found["log_prob"] or found["prob"])[0]
        raise UserError(f"{path}, transition {too_likely.argmax() + 1}, column {name}: a probability above 1")
    rows, time_limit = _mark_episodes(
        rows, layout, np.concatenate(ids) if ids else None, bool(found["next_obs"])
    )
    if not len(rows):
        raise UserError(f"{path} has no transition with a known next observation: add next_obs columns")
    fields = layout.fields(rows)
    fields["action"][:] = codec.from_env(fields["action"]).clip(*((0, None) if codec.discrete else (-1, 1)))
    fields["log_mu"] += codec.log_volume
    if isinstance(obs_space, spaces.Discrete):
        rows = np.hstack([codec.from_log(x) if name.endswith("obs") else x for name, x in fields.items()])
    elif len(found["obs"]) != codec.observations:
        raise UserError(
            f"{path} has {len(found['obs'])} observation columns, not the {codec.observations} of {obs_space}"
        )
    return Log(rows, codec, bool(found["prob"] or found["log_prob"]), time_limit)
