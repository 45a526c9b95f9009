"""Which of a log's columns hold categories and not amounts, and numbering their labels."""

import re

import numpy as np
import polars as pl
from numpy import ndarray

from deeprl.cells import Table
from deeprl.envs.encoding import LARGEST_ID, MOST_LABELS, Encoding, Label, distinct, positions
from deeprl.errors import UserError
from deeprl.text import abridged

_ID = r"(.*_)?(id|code|type|kind|category|class|mode|state|status)"


def _whole_numbers(table: Table, name: str) -> ndarray:
    """The column's distinct values if all are whole, and otherwise none."""
    values = table.loose_numbers(name)
    values = values[np.isfinite(values)]
    return values[:0] if (values != np.rint(values)).any() else np.unique(values)


def _order_means_nothing(table: Table, name: str, found: dict[str, list[str]]) -> bool:
    """Whether each value has a mean reward or action of its own, which says nothing of the next value's.

    The means come from two halves of the episodes, so that chance does not pass for an effect.
    """
    row = pl.int_range(pl.len())
    groups = [table.labels(episode).rank("dense") for episode in found["episode"]]
    half = (groups[0] if groups else row * 2 // pl.len()) % 2
    for outcome in found["reward"] + found["action"][:4]:
        rows = pl.DataFrame({"x": table.loose_numbers(name), "y": table.loose_numbers(outcome)})
        means = [pl.col("y").filter(pl.col("half") == k).mean().alias(str(k)) for k in (0, 1)]
        rows = rows.with_columns(half=half).drop_nans().group_by("x").agg(means).drop_nulls().sort("x")
        one, other = (rows[k].to_numpy() - rows[k].to_numpy().sum() / max(len(rows), 1) for k in "01")
        same, beside = one @ other, one[1:] @ other[:-1] + one[:-1] @ other[1:]
        if same > 4 * np.linalg.norm(one * other) and abs(beside) < same / 2:
            return True
    return False


def _text_and_ids(
    table: Table, found: dict[str, list[str]], declared: list[str] | None
) -> tuple[list[str], list[str]]:
    """The columns of the observation that are categories; and those of whole numbers that are not."""
    chosen, amounts = list[str](), list[str]()
    for name in found["obs"]:
        if name in (declared or ()) or table.is_text(name):
            chosen.append(name)
        elif declared is None and (
            len(values := _whole_numbers(table, name)) > 2 or any(values > LARGEST_ID)
        ):
            is_id = len(found["obs"]) == 1 or re.fullmatch(_ID, name)
            (chosen if is_id or _order_means_nothing(table, name, found) else amounts).append(name)
    return chosen, amounts


def _actions_are_labels(table: Table, names: list[str], declared: list[str] | None) -> bool:
    labelled = [name for name in names if name in (declared or ()) or table.is_text(name)]
    if labelled and len(names) > 1:
        raise UserError(
            f"the action column {labelled[0]} holds categories, so it must be the only one: join the "
            "action's columns into one"
        )
    named_id = declared is None and len(names) == 1 and re.fullmatch(_ID, names[0])
    return bool(labelled or (named_id and len(_whole_numbers(table, names[0]))))


class Labels:
    """Numbers one column's labels as they are met, unless a policy has `fixed` them."""

    def __init__(self, table: Table, name: str, fixed: list[Label] | None = None) -> None:
        self.name, self.fixed, self.numbers = name, fixed, positions(fixed or ())
        self.is_text = table.is_text(name)

    def empty(self, table: Table, name: str) -> ndarray:
        """Among words, None and NA are words too."""
        return (table.labels(name) == "").to_numpy() if self.is_text else table.empty(name)

    def codes(self, table: Table, name: str) -> ndarray:
        """NaN for an empty cell, and for a label beyond the fixed ones."""
        cells = table.labels(name).set(pl.Series(self.empty(table, name)), None)
        for label in cells.drop_nulls().unique(maintain_order=True) if self.fixed is None else ():
            self.numbers.setdefault(label, len(self.numbers))
        if len(self.numbers) > MOST_LABELS:
            remedy = "" if self.is_text else "if they are amounts, leave it out of env.categories=[…]; else "
            raise UserError(
                f"{table.path}, column {self.name}: over {MOST_LABELS:,} different values are too many for "
                f"a category: {remedy}group them, or leave the column out"
            )
        return cells.replace_strict(self.numbers, default=None, return_dtype=pl.Float32).to_numpy()

    def settle(self, used: list[ndarray], *renumbered: ndarray) -> list[Label]:
        """The labels whose codes are `used`, sorted. Codes are changed to match, and others to NaN."""
        if self.fixed is not None:
            return self.fixed
        met = list(self.numbers)
        texts = [met[int(code)] for code in np.unique(np.concatenate(used))]
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,18}", text) for text in texts)
        labels: list[Label] = [*sorted(map(int, texts))] if whole else [*sorted(texts)]
        place = {str(label): k for k, label in enumerate(labels)}
        for codes in renumbered:
            codes[:] = np.array([place.get(text, np.nan) for text in met])[codes.astype(int)]
        return distinct(self.name, labels)


class Categories:
    """The `Labels` of a log's columns, judged from its first block of rows.

    Args:
        declared: the columns of numbers that are categories, or None to find them.
        fixed: a policy's own categories, which then hold.
        spaces: whether the observation's space is declared, and the action's; those hold numbers.
    """

    def __init__(
        self,
        table: Table,
        found: dict[str, list[str]],
        declared: list[str] | None,
        fixed: Encoding | None,
        spaces: tuple[bool, bool],
    ) -> None:
        self.columns, action = found["obs"], found["action"][0]
        self.amounts: list[str] = []
        for name in {*(declared or ())} - {*self.columns, *found["action"]}:
            raise UserError(f"env.categories names {name}, which is not in the observation or the action")
        obs: dict[str, list[Label] | None] = {}
        if fixed is not None:
            if len(self.columns) != len(fixed.columns) or (
                self.columns != fixed.columns and {*self.columns} == {*fixed.columns}
            ):
                raise UserError(f"the policy takes {abridged(fixed.columns)}, not {abridged(self.columns)}")
            pairs = zip(self.columns, fixed.columns)
            obs = {name: fixed.categories[own] for name, own in pairs if own in fixed.categories}
        elif not spaces[0]:
            chosen, self.amounts = _text_and_ids(table, found, declared)
            obs = dict.fromkeys(chosen)
        self.obs = {name: Labels(table, name, labels) for name, labels in obs.items()}
        self.action = None
        if (
            fixed.actions
            if fixed
            else not spaces[1] and _actions_are_labels(table, found["action"], declared)
        ):
            self.action = Labels(table, action, fixed.actions if fixed else None)

    def of(self, role: str, k: int) -> Labels | None:
        """For a role's k-th column."""
        if role in ("obs", "next_obs"):
            return self.obs.get(self.columns[k])
        return self.action if role == "action" else None

    def settle(self, fields: dict[str, ndarray]) -> Encoding:
        """Keep the labels of the transitions that are left. What follows a termination needs none."""
        encoding, going = Encoding(self.columns), fields["terminated"][:, 0] == 0
        for name, labels in self.obs.items():
            obs, next_obs = (fields[side][:, self.columns.index(name)] for side in ("obs", "next_obs"))
            encoding.categories[name] = labels.settle([obs, next_obs[going]], obs, next_obs)
            np.copyto(next_obs, obs, where=np.isnan(next_obs))
        if self.action is not None:
            encoding.actions = self.action.settle([action := fields["action"][:, 0]], action)
        return encoding

    def notes(self, encoding: Encoding) -> list[str]:
        found = encoding.categories | ({self.action.name: encoding.actions or []} if self.action else {})
        listed = "; ".join(f"{name} ({abridged(labels)})" for name, labels in found.items())
        return [f"Categories: {listed}."] * bool(found) + [
            f"The whole numbers in {abridged(self.amounts)} are read as amounts. If some are ids, list all "
            "such columns in env.categories."
        ] * bool(self.amounts)
