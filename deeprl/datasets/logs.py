"""Reading a log file into a `Dataset`."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import polars as pl
from gymnasium import spaces
from msgspec import Meta
from numpy import ndarray

from deeprl import settings
from deeprl.cells import Table
from deeprl.datasets import log_columns, log_files, log_order, log_times, minari_logs
from deeprl.datasets.dataset import Dataset
from deeprl.datasets.log_categories import Categories
from deeprl.datasets.log_cells import Cells
from deeprl.datasets.log_columns import Names
from deeprl.datasets.log_episodes import MAX_MISSING, Episodes, Terminates
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.memory import require_memory
from deeprl.nn.layout import Layout

Bounds = float | list[float] | None
CandidateColumns = tuple[str, Sequence[str]]  # what they hold of a policy to assess, and their names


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


def _one_hot(rows: ndarray, layout: Layout, encoding: Encoding, copies: float) -> ndarray:
    wide = Layout(sum(encoding.widths), layout.sizes["action"])
    work = f"a log of {len(rows):,} rows, with its categories as {wide.sizes['obs']:,} columns,"
    require_memory(4 * copies * wide.width * len(rows), work)
    flat = np.zeros((len(rows), wide.width), np.float32)
    for (name, out), field_ in zip(wide.fields(flat).items(), layout.fields(rows).values()):
        if name.endswith("obs"):
            encoding.flatten(field_, out)
        else:
            out[:] = field_
    return flat


class _File:
    """What is kept of a file's blocks beside their cells: episode ids, times, and the other columns."""

    def __init__(self, table: Table, mapping: Names, candidate: CandidateColumns, keep_unused: bool) -> None:
        names = table.frame.columns
        self.found = found = log_columns.by_role(table, mapping)
        self.kind, found["candidate"] = candidate[0], log_columns.named(names, candidate[1])
        for name in {*found["candidate"]} - {*names}:
            raise UserError(f"{table.path} has no column {name}, which should hold the candidate's choices")
        self.unused = [name for name in names if not any(name in of for of in found.values())]
        self.clocks = log_times.clocks(
            table, found["time"] if "time" in mapping else self.unused, "time" in mapping
        )
        self.others = {name: list[ndarray]() for name in self.unused * keep_unused + found["candidate"]}
        self.parts, self.ids, self.written_whole = list[ndarray](), list[pl.Series](), True

    def read(self, table: Table, cells: Cells) -> None:
        for name, blocks in self.others.items():
            if name in self.unused:
                blocks.append(log_columns.unused_values(table, name))
            else:
                blocks.append(cells.candidate(table, name, self.kind))
        self.parts.append(cells.parse(table))
        for name in self.found["episode"]:
            ids = table.labels(name)
            self.ids.append(ids.hash().set(ids == "", None))
        for clock in self.clocks:
            clock.read(table)
        self.written_whole = self.written_whole and table.is_whole(self.found["action"][0])

    def rows(self) -> ndarray:
        parts = self.parts
        rows = np.empty((sum(map(len, parts)), parts[0].shape[1]), np.float32)
        for end in np.cumsum([len(part) for part in parts])[::-1]:  # freeing each block as it is copied
            rows[end - len(parts[-1]) : end] = parts[-1]
            parts.pop()
        return rows

    def episode_ids(self) -> ndarray | None:
        """A row without one is left out, and cuts the episode above it."""
        return pl.concat(self.ids).forward_fill().fill_null(0).to_numpy() if self.ids else None


def _in_episodes(
    path: str, file: _File, cells: Cells, terminates: Terminates, max_gap: float | None, max_missing: float
) -> tuple[ndarray, ndarray, int | None, log_order.Order]:
    """The whole transitions, in order; which rows of the file they are; the time limit; and the order."""
    rows, ids, has_next = file.rows(), file.episode_ids(), bool(file.found["next_obs"])
    fields = cells.layout.fields(rows)
    fields["terminated"] += terminates == "every_row"
    order = log_order.find(path, fields, ids, has_next, file.clocks)
    index = slice(None) if order.index is None else order.index
    rows = rows if order.index is None else _taken(rows, order.index)
    episodes = Episodes(path, cells.layout.fields(rows), cells, index)
    time_limit = episodes.end(None if ids is None else ids[index], terminates)
    if order.clock and (max_gap or not has_next):  # a next observation shows whether the next row follows
        gaps, longest = log_times.gaps(order.clock.time[index], ~episodes.last[:-1], max_gap)
        episodes.cut(gaps, f"{order.clock.name} goes back, or advances by more than {longest:g}")
    kept = np.flatnonzero(episodes.transitions(max_missing))
    if not len(kept):
        raise UserError(
            f"{path} has no transition with a known next observation: add next_obs columns, or give "
            "env.terminates=every_row if each row is a whole episode"
        )
    order.notes += episodes.notes
    rows = rows if len(kept) == len(rows) else _taken(rows, kept)
    return rows, kept if order.index is None else order.index[kept], time_limit, order


def read_log(
    path: str,
    columns: dict[str, str | list[str]] | None = None,
    categories: str | list[str] | None = None,
    terminates: Terminates = None,
    max_gap: Annotated[float, Meta(gt=0)] | None = None,
    max_missing: settings.Fraction | None = None,
    actions: int | None = None,
    action_start: int = 0,
    action_low: Bounds = None,
    action_high: Bounds = None,
    codec: Codec | None = None,
    encoding: Encoding | None = None,
    copies: float = 2,
    keep_unused: bool = False,
    candidate: CandidateColumns = ("", ()),
) -> Dataset:
    """The arguments up to `codec` are the settings of `conf/env/Log.yaml`.

    Spaces come from the declarations, from a policy's `codec` and `encoding`, or from the data. The log is
    refused at its first rows unless memory has room for it `copies` times.
    """
    mapping = columns or {}
    for role in mapping.keys() - log_columns.SPELLINGS.keys():
        raise UserError(f"env.columns.{role} is unknown; choose from {', '.join(log_columns.SPELLINGS)}")
    if codec is None and minari_logs.is_minari(path):
        dataset = minari_logs.open_minari(path)
        codec = Codec(dataset.observation_space, dataset.action_space)

    expected = "obs_0…, action_0… and reward (env.columns maps other names)"
    tables = log_files.blocks(path, partial(log_columns.is_header, mapping), expected)
    file = _File(table := next(tables), mapping, candidate, keep_unused)
    found, obs_space = file.found, codec.observation_space if codec else None
    if found["terminated"] and terminates:
        raise UserError(f"env.terminates has no effect, since {path} has the column {found['terminated'][0]}")
    if not found["terminated"] and terminates != "every_row":
        log_columns.ask_about_episodes(table, found, file.unused, mapping)
    width = Layout(codec.observations if codec else len(found["obs"]), 3 * len(found["action"])).width
    require_memory(
        4 * (copies * width + 2 * len(file.others)) * table.total, f"a log of about {table.total:,} rows"
    )
    action_space = declared_actions(len(found["action"]), actions, action_start, action_low, action_high)
    action_space = action_space or (codec.action_space if codec else None)
    declared = None if categories is None else log_columns.named(table.frame.columns, categories)
    labels = Categories(table, found, declared, encoding, (codec is not None, action_space is not None))
    cells = Cells(found, labels, obs_space, action_space)
    file.read(table, cells)
    for table in tables:
        file.read(table, cells)
    del table

    share = MAX_MISSING if max_missing is None else max_missing
    rows, source, time_limit, order = _in_episodes(path, file, cells, terminates, max_gap, share)
    fields = cells.layout.fields(rows)
    encoding, inferred = labels.settle(fields), action_space is None
    if encoding.actions:
        action_space = spaces.Discrete(len(encoding.actions))
    action_space = action_space or _inferred_actions(path, fields["action"], file.written_whole)
    codec = Codec(obs_space or spaces.Box(-np.inf, np.inf, (sum(encoding.widths),)), action_space)
    if codec.discrete and (too_likely := fields["log_mu"][:, 0] > 1e-4).any():
        name, number = (found["log_prob"] or found["prob"])[0], source[too_likely].min() + 1
        raise UserError(f"{path}, transition {number}, column {name}: a probability above 1")
    fields["action"][:] = codec.from_env(fields["action"]).clip(*((0, None) if codec.discrete else (-1, 1)))
    fields["log_mu"] += codec.log_volume
    notes = labels.notes(encoding) + order.notes
    if not found["terminated"] and not terminates:
        notes.append("With no terminated column, the process is taken to go on for ever (env.terminates).")
    if isinstance(obs_space, spaces.Discrete):
        encoding.categories[found["obs"][0]] = [*range(obs_space.start, obs_space.start + obs_space.n)]
        fields["obs"] -= obs_space.start
        fields["next_obs"] -= obs_space.start
    if sum(encoding.widths) != codec.observations:
        raise UserError(
            f"{path} has {len(found['obs'])} observation columns, not the {codec.observations} of {obs_space}"
        )
    if encoding.categories:
        rows = _one_hot(rows, cells.layout, encoding, copies)
    found["time"] = order.clock.columns if order.clock else []
    unused = [name for name in file.unused if name not in found["time"]]
    notes = log_columns.described(found, unused, terminates == "every_row") + notes
    others = {name: np.concatenate(blocks)[source] for name, blocks in file.others.items()}
    has_propensities = bool(found["prob"] or found["log_prob"])
    return Dataset(
        rows, codec, encoding, has_propensities, time_limit, found, notes, order.scattered, inferred, others
    )
