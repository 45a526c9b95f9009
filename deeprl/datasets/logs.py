"""Logged transitions, checked and put in the replay's layout."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.datasets import log_columns, log_files, log_order, log_times
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.memory import require_memory
from deeprl.nn.layout import Layout

LONGEST_EPISODE = 1000  # longer ones are cut into pieces, for holding out and for the horizon
Bounds = float | list[float] | None


@dataclass
class Dataset:
    """Rows in order of episode, with unscaled observations and rewards, and an interest of 1.

    `columns` holds the file's names for each role, and `notes` tell the user how it was read. A log is
    `scattered` if its rows could not be joined into episodes. `unused` is filled only on request.
    """

    rows: ndarray
    codec: Codec
    has_propensities: bool
    time_limit: int | None
    columns: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scattered: bool = False
    unused: dict[str, ndarray] = field(default_factory=dict)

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

    def split_where_changing(self, labels: ndarray) -> None:
        """End an episode wherever the next row has another label."""
        changes = np.flatnonzero(labels[1:] != labels[:-1])
        self.column("last")[changes] = self.column("first")[changes + 1] = 1
        self.__dict__.pop("episode", None)

    def digest(self) -> str:
        """Of everything that was read, whatever the file's format."""
        facts = json.dumps([self.codec.to_json(), self.has_propensities, self.time_limit])
        digest = hashlib.sha256(facts.encode())
        digest.update(self.rows.data)
        return digest.hexdigest()

    def fingerprint(self, count: int) -> int:
        """Of two columns of the first rows. Runs of format 1 know their log by nothing else."""
        return zlib.crc32(np.stack([self.column("obs")[:count], self.column("reward")[:count]]).tobytes())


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


def _taken(rows: ndarray, index: ndarray) -> ndarray:
    """`rows[index]`, in the memory of `rows`."""
    for columns in np.array_split(rows, 4, 1):
        columns[: len(index)] = columns[index]
    return rows[: len(index)]


def _mark_episodes(
    rows: ndarray, layout: Layout, ids: ndarray | None, has_next: bool
) -> tuple[ndarray, ndarray, int | None]:
    """Fill in `first`, `last` and missing next observations.

    Returns the rows, which of the given ones they are, and the typical time limit.
    """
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
            last[here] |= log_order.jumps(next_obs[here], following)
        else:
            next_obs[here] = following
    unknown = np.zeros(len(rows), bool)
    if not has_next:  # a cut episode's last row has no known outcome
        next_obs[last] = obs[last]
        unknown = last & ~terminated
        last[:-1] |= unknown[1:]
        rows, last = _taken(rows, np.flatnonzero(~unknown)), last[~unknown]
    starts = np.flatnonzero(np.roll(last, 1))
    ends = np.append(starts[1:], len(rows))
    for k in np.flatnonzero(ends - starts > LONGEST_EPISODE):
        last[starts[k] + LONGEST_EPISODE - 1 : ends[k] : LONGEST_EPISODE] = True
    fields = layout.fields(rows)
    fields["last"][:, 0], fields["first"][:, 0], fields["interest"][:] = last, np.roll(last, 1), 1
    return rows, ~unknown, time_limit


def read_log(
    path: str,
    columns: dict[str, str | list[str]] | None = None,
    actions: int | None = None,
    action_start: int = 0,
    action_low: Bounds = None,
    action_high: Bounds = None,
    codec: Codec | None = None,
    copies: float = 2,
    keep_unused: bool = False,
) -> Dataset:
    """`columns` maps roles to other names. Spaces come from the declarations, `codec`, or the data.

    The log is refused at its first rows unless memory has room for it `copies` times.
    """
    mapping = columns or {}
    for role in mapping.keys() - log_columns.SPELLINGS.keys():
        raise UserError(f"env.columns.{role} is unknown; choose from {', '.join(log_columns.SPELLINGS)}")
    if codec is None and log_files.is_minari(path):
        dataset = log_files.open_minari(path)
        codec = Codec(dataset.observation_space, dataset.action_space)

    parts, ids, written_whole = list[ndarray](), [], True
    obs_space = codec.observation_space if codec else None
    expected = "obs_0…, action_0…, reward and terminated (env.columns maps other names)"
    for table in log_files.blocks(path, partial(log_columns.is_header, mapping), expected):
        found = log_columns.by_role(table, mapping)
        if not parts:
            unused = [name for name in table.frame.columns if not any(name in of for of in found.values())]
            clocks = log_times.clocks(
                table, found["time"] if "time" in mapping else unused, "time" in mapping
            )
            kept = {name: list[ndarray]() for name in unused if keep_unused}
            width = Layout(codec.observations if codec else len(found["obs"]), 3 * len(found["action"])).width
            require_memory(
                4 * (copies * width + 2 * len(kept)) * table.total, f"a log of about {table.total:,} rows"
            )
        action_space = declared_actions(len(found["action"]), actions, action_start, action_low, action_high)
        action_space = action_space or (codec.action_space if codec else None)
        parts.append(log_columns.parse(table, found, obs_space, action_space))
        ids += [table.text(name).hash().to_numpy() for name in found["episode"]]
        for clock in clocks:
            clock.read(table)
        for name, blocks in kept.items():
            blocks.append(log_columns.unused_values(table, name))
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
    episode, has_next = np.concatenate(ids) if ids else None, bool(found["next_obs"])
    order = log_order.find(path, layout.fields(rows), episode, has_next, clocks)
    index = slice(None) if order.index is None else order.index
    rows = rows if order.index is None else _taken(rows, order.index)
    rows, known, time_limit = _mark_episodes(
        rows, layout, None if episode is None else episode[index], has_next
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
    found["time"] = order.columns
    notes = log_columns.described(found, [name for name in unused if name not in order.columns]) + order.notes
    values = {name: np.concatenate(blocks)[index][known] for name, blocks in kept.items()}
    has_propensities = bool(found["prob"] or found["log_prob"])
    return Dataset(rows, codec, has_propensities, time_limit, found, notes, order.scattered, values)
