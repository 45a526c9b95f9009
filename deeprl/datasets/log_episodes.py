"""From a log's rows, in order, to whole transitions in episodes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from deeprl.datasets import log_order
from deeprl.datasets.log_cells import Cells
from deeprl.errors import UserError

LONGEST_EPISODE = 1000  # longer ones are cut into pieces, for holding out and for the horizon
SHORTEST_PIECE, PIECES = 50, 50  # of a continuing process, so that a short log has enough to hold out
MAX_MISSING = 0.1
Terminates = Literal["never", "last_row", "every_row"] | None
_STEP = ("action", "reward", "prob", "log_prob", "terminated", "truncated", "candidate")


@dataclass
class Episodes:
    """Fills in `first`, `last` and the next observations of `fields`, whose rows are the file's `index`."""

    path: str
    fields: dict[str, ndarray]
    cells: Cells
    index: ndarray | slice

    def __post_init__(self) -> None:
        self.has_next, self.notes = bool(self.cells.found["next_obs"]), list[str]()
        self.terminated = self.fields["terminated"][:, 0] > 0
        self.last = self.terminated | (self.fields["last"][:, 0] > 0)

    def _missing(self, *roles: str) -> ndarray:
        return self.cells.missing(*roles)[self.index]

    def end(self, ids: ndarray | None, terminates: Terminates) -> int | None:
        """Mark the ends that flags and ids give. Returns the typical time limit."""
        last = self.last
        if ids is not None:
            last[:-1] |= ids[1:] != ids[:-1]
        last[-1] = True
        if terminates == "every_row":
            last[:] = True
        if terminates in ("last_row", "every_row"):
            self.terminated = last & ~(self.fields["last"][:, 0] > 0)
        elif terminates is None and not self.cells.found["terminated"]:
            self._ask_if_the_ends_pay()
        cuts = np.count_nonzero(last & ~self.terminated)
        return round(len(last) / cuts) if cuts > 1 else None

    def _ask_if_the_ends_pay(self) -> None:
        """An outcome that is paid at the end would be lost, or counted for ever, if the episode were cut."""
        reward = self.fields["reward"][:, 0].astype(float)
        ends, others = (reward[rows & ~np.isnan(reward)] for rows in (self.last, ~self.last))
        if len(ends) > 4 and len(others) and np.square(ends - others.mean()).mean() > 9 * others.var():
            raise UserError(
                f"{self.path} has no terminated column, but its episodes' last rewards stand out: give "
                "env.terminates=last_row if nothing follows those rows, or else env.terminates=never"
            )

    def cut(self, gaps: ndarray, why: str) -> None:
        """End an episode at each row that a gap follows."""
        if count := np.count_nonzero(gaps & ~self.last[:-1]):
            self.last[:-1] |= gaps
            self.notes.append(f"Episodes were cut in {count:,} places, where {why} (env.max_gap).")

    def _follow(self) -> None:
        obs, next_obs = self.fields["obs"], self.fields["next_obs"]
        for begin in range(0, len(obs) - 1, 50_000):
            following = obs[begin + 1 : begin + 50_001]
            here = slice(begin, begin + len(following))
            if self.has_next:  # a jump is an unmarked restart
                self.last[here] |= log_order.jumps(next_obs[here], following)
            else:
                next_obs[here] = following
        if not self.has_next:
            next_obs[self.last] = obs[self.last]

    def _closing_rows(self) -> ndarray:
        """Rows that only show the state in which an episode terminated. The row above takes the flag."""
        closing = self.terminated & self._missing("action") & self._missing("reward") & (not self.has_next)
        closing &= ~np.roll(self.last, 1)
        self.terminated |= np.roll(closing, -1)
        self.last |= self.terminated
        return closing

    def _first_fault(self, steps: ndarray, states: ndarray, missing: bool) -> str | None:
        """Among the cells that describe these rows' `steps`, and these rows' `states`."""
        used = np.zeros((3, len(steps)), bool)
        used[:, self.index] = steps, steps & ~self.terminated, states
        roles = dict.fromkeys(_STEP, used[0]) | {"next_obs": used[1], "obs": used[2], "episode": used[2]}
        return self.cells.first_fault(roles, missing)

    def _count(self, incomplete: ndarray, wanted: ndarray, most: float) -> None:
        if not (count := incomplete.sum()):
            return
        first = self._first_fault(incomplete & wanted, incomplete, missing=True)
        ends = incomplete[self.terminated & wanted]
        if len(ends) > 4 and ends.mean() > max(most, 0.5):
            raise UserError(
                f"{first}. {ends.mean():.0%} of the rows that end an episode lack a value, and leaving them "
                "out would lose the outcomes: fill them in, or move each outcome up to the last action's row"
            )
        share = f"{count:,} of {len(wanted):,} rows ({incomplete.mean():.1%})"
        if incomplete.mean() > most:
            raise UserError(
                f"{first}. {share} lack a value, and at most {100 * most:g}% are left out: fill them in, "
                "leave the column out, or raise env.max_missing"
            )
        self.notes.append(f"{share} lack a value and were left out, such as {first}.")

    def transitions(self, max_missing: float) -> ndarray:
        """Which rows are whole transitions. An episode is cut wherever a row is not."""
        closing = self._closing_rows()
        self._follow()
        obs, next_obs, terminated = self.fields["obs"], self.fields["next_obs"], self.terminated
        wanted = (self.has_next | terminated | ~self.last) & ~closing  # or its outcome is unknown
        lost = self._missing("obs", "episode") & ~closing
        incomplete = lost | (wanted & (self._missing(*_STEP) | (self._missing("next_obs") & ~terminated)))
        if fault := self._first_fault(wanted & ~incomplete, ~incomplete & ~closing, missing=False):
            raise UserError(fault)
        self._count(incomplete, wanted, max_missing)
        kept = wanted & ~incomplete
        if not self.has_next:  # the next row may be left out for its action, and still show what followed
            unread = np.flatnonzero(np.roll(incomplete, -1) & ~self.last)
            kept[unread] &= ~np.isnan(next_obs[unread]).any(1) & ~lost[unread + 1]
        ends = np.flatnonzero(terminated)
        next_obs[ends] = np.where(np.isnan(next_obs[ends]), obs[ends], next_obs[ends])
        self.last[:-1] |= ~kept[1:]
        self._mark(kept)
        return kept

    def _mark(self, kept: ndarray) -> None:
        last, longest = self.last[kept], LONGEST_EPISODE
        if not self.cells.found["terminated"] and not self.terminated.any():
            longest = int(np.clip(len(last) // PIECES, SHORTEST_PIECE, LONGEST_EPISODE))
        starts = np.flatnonzero(np.roll(last, 1))
        ends = np.append(starts[1:], len(last))
        for k in np.flatnonzero(ends - starts > longest):
            last[starts[k] + longest - 1 : ends[k] : longest] = True
        self.fields["last"][kept, 0], self.fields["first"][kept, 0] = last, np.roll(last, 1)
        self.fields["terminated"][:, 0], self.fields["interest"][:] = self.terminated, 1
