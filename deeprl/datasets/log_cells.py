"""A log's cells as numbers. A cell that is empty or bad matters only if its row turns out to be used."""

import math
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.cells import NOT_A_NUMBER, NOT_UTF8, Table
from deeprl.datasets.log_categories import Categories, Labels
from deeprl.errors import UserError
from deeprl.nn.layout import Layout

_NEW_LABEL = "is not among the policy's categories"


@dataclass
class _Fault:
    """Some cells of one column: a table of them alone, and their rows' places in the whole file."""

    role: str
    cells: Table
    index: ndarray
    why: str
    missing: bool


class Cells:
    """Parses a file block by block. What cannot be read becomes NaN, and is remembered."""

    def __init__(
        self,
        found: dict[str, list[str]],
        categories: Categories,
        obs_space: spaces.Space | None,
        action_space: spaces.Space | None,
    ) -> None:
        self.found, self.categories = found, categories
        self.layout = Layout(len(found["obs"]), len(found["action"]))
        finite = obs_space if isinstance(obs_space, spaces.Discrete) else None
        self.spaces = {"obs": finite, "next_obs": finite, "action": action_space}
        self.count = 0  # rows so far
        self._faults: list[_Fault] = []

    def _note(
        self, table: Table, role: str, name: str, bad: ndarray, why: str, missing: bool = False
    ) -> None:
        if bad.any():
            cells = replace(table, frame=table.frame.select(name).filter(bad), rows=table.rows[bad])
            self._faults.append(_Fault(role, cells, self.count + np.flatnonzero(bad), why, missing))

    def _numbers(self, table: Table, role: str, name: str) -> ndarray:
        values = table.values(name)
        checks = {}
        if not np.isfinite(values).all():
            empty = table.empty(name)
            if role in ("terminated", "truncated") and not (values == 0).any():  # only the ends are marked
                values = np.where(empty, 0, values)
            else:
                self._note(table, role, name, empty, "gives no value", missing=True)
            hint = "; if the column holds labels, list it in env.categories" * (role in self.spaces)
            checks[NOT_A_NUMBER + hint] = ~np.isfinite(values) & ~empty
        checks["is too large"] = abs(values) > 1e30
        if role in ("terminated", "truncated"):
            checks["is neither true nor false"] = (values != 0) & (values != 1) & ~np.isnan(values)
        if role == "prob":
            checks["is not above 0, though the action was taken"] = values <= 0
        return self._checked(table, role, name, values, checks)

    def _checked(
        self, table: Table, role: str, name: str, values: ndarray, checks: dict[str, ndarray]
    ) -> ndarray:
        for why, bad in checks.items():
            if bad.any():
                self._note(table, role, name, bad, why)
                values = np.where(bad, np.nan, values)
        return values

    def _codes(self, table: Table, role: str, name: str, labels: Labels) -> ndarray:
        codes, empty = labels.codes(table, name), labels.empty(table, name)
        self._note(table, role, name, empty, "gives no value", missing=True)
        self._note(table, role, name, np.isnan(codes) & ~empty, _NEW_LABEL, missing=True)
        return self._checked(table, role, name, codes, {NOT_UTF8: table.garbled(name)})

    def _within(self, table: Table, role: str, k: int, x: ndarray) -> ndarray:
        space, columns, checks = self.spaces.get(role), self.found[role], {}
        if isinstance(space, spaces.Discrete | spaces.Box) and len(columns) != math.prod(space.shape or ()):
            raise UserError(f"{table.path} has the columns {', '.join(columns)}, which do not fit {space}")
        if isinstance(space, spaces.Discrete):
            checks[f"is not in {space}"] = (x % 1 > 0) | (x < space.start) | (x >= space.start + space.n)
        elif isinstance(space, spaces.Box):
            low, high = space.low.flat[k], space.high.flat[k]
            slack = 1e-4 * (high - low)
            checks[f"is outside the bounds {low:g} to {high:g}"] = (x < low - slack) | (x > high + slack)
        return self._checked(table, role, columns[k], x, checks)

    def parse(self, table: Table) -> ndarray:
        """One block of rows, in the file's own units, with labels coded. `last` holds the truncation flag."""
        found, slices = self.found, self.layout.slices
        block = np.zeros((self.layout.width, len(table.rows)), np.float32)
        for role in ("obs", "action", "next_obs", "reward", "terminated", "truncated"):
            field = block[slices["last" if role == "truncated" else role]]
            for k, (name, out) in enumerate(zip(found[role], field)):
                if labels := self.categories.of(role, k):
                    out[:] = self._codes(table, role, name, labels)
                else:
                    out[:] = self._within(table, role, k, self._numbers(table, role, name))
        log_mu = block[slices["log_mu"]][0]
        for name in found["prob"]:
            log_mu[:] = np.log(self._numbers(table, "prob", name))
        for name in found["log_prob"]:
            log_prob = self._numbers(table, "log_prob", name)
            if found["prob"]:
                differs = abs(log_prob - log_mu) > 0.05
                self._note(table, "log_prob", name, differs, "is not the logarithm of the prob column")
            log_mu[:] = log_prob
        for name in found["episode"]:
            self._note(table, "episode", name, (table.labels(name) == "").to_numpy(), "needs a name", True)
        self.count += len(table.rows)
        return np.ascontiguousarray(block.T)

    def candidate(self, table: Table, name: str, kind: str) -> ndarray:
        """A column of a candidate's choices, in the block that is to be parsed next. Labels stay text."""
        labels = self.categories.action
        if labels is None or kind != "action":
            return self._numbers(table, "candidate", name)
        self._note(table, "candidate", name, labels.empty(table, name), "gives no value", missing=True)
        return table.labels(name).to_numpy()

    def missing(self, *roles: str) -> ndarray:
        """Whether each row of the file lacks a value in one of these roles."""
        rows = np.zeros(self.count, bool)
        for fault in self._faults:
            rows[fault.index] |= fault.missing and fault.role in roles
        return rows

    def first_fault(self, used: dict[str, ndarray], missing: bool) -> str | None:
        """What is wrong with a bad cell, or with a `missing` one, in the rows `used` for its role."""
        for fault in self._faults:
            if fault.missing == missing and (bad := used[fault.role][fault.index]).any():
                return fault.cells.complaint(bad, fault.cells.frame.columns[0], fault.why)
        return None
