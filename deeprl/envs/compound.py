"""Action spaces of several parts, or of integers, as the discrete or continuous ones that learners know."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from deeprl.errors import UserError

MOST_COMBINATIONS = 64  # that are listed as one discrete action
MOST_UNORDERED = 32  # choices of one part; any more are taken to be in order, as quantities are


class Slot(NamedTuple):
    """One number of an action."""

    low: float
    high: float
    whole: bool
    ordered: bool


def require_bounds(space: spaces.Box) -> None:
    if not space.is_bounded():
        raise UserError(
            f"the action space {space} is unbounded, so it has no uniform distribution: "
            "give it finite bounds, by setting the environment's action_space to a bounded Box"
        )


def _slots(space: Any) -> list[Slot]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [slot for part in parts for slot in _slots(part)]
    if isinstance(space, spaces.Box):
        require_bounds(space)
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist())
        return [Slot(low, high, space.dtype.kind != "f", True) for low, high in bounds]
    if isinstance(space, spaces.MultiBinary):
        return [Slot(0, 1, True, True)] * math.prod(space.shape)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    starts = np.ravel(space.start).tolist()
    return [Slot(start, start + n - 1, True, not 2 < n <= MOST_UNORDERED) for start, n in zip(starts, sizes)]


def _built(space: Any, values: Iterator[float]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _built(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_built(part, values) for part in space)
    if isinstance(space, spaces.Discrete):
        return int(next(values))
    return np.fromiter(values, float, math.prod(space.shape)).astype(space.dtype).reshape(space.shape)


def _numbers(space: Any, action: Any) -> list[float]:
    if isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in _numbers(part, action[key])]
    if isinstance(space, spaces.Tuple):
        return [x for part, own in zip(space, action) for x in _numbers(part, own)]
    return np.ravel(action).tolist()


class Compound:
    """A few combinations are `listed`, as one discrete action.

    Otherwise the action is continuous, with a column for each ordered number, which is rounded if it is
    whole, and a column for each choice of an unordered one, of which the highest wins.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space, slots = space, _slots(space)
        self.low, self.high, self.whole, self.ordered = map(np.array, zip(*slots))
        self.width = (self.high - self.low + self.whole).astype(float)
        self.listed = bool(self.whole.all()) and math.prod(self.width) <= MOST_COMBINATIONS
        sizes = np.where(self.ordered, 1, self.width).astype(int)
        self.size, first = int(sizes.sum()), sizes.cumsum() - sizes
        # Each slot's columns, padded with its first.
        self.columns = first[:, None] + np.arange(sizes.max()) * (np.arange(sizes.max()) < sizes[:, None])
        if self.listed:
            self.table = np.array(list(product(*(range(int(s.low), int(s.high) + 1) for s in slots))), float)
            self.size = len(self.table)

    def values(self, actions: Any, xp: Any = np) -> Any:
        """A learner's (N, columns) actions as (N, slots) numbers. `xp` is NumPy, or PyTorch for export."""
        if self.listed:
            return xp.asarray(self.table)[xp.asarray(actions[:, 0], dtype=xp.int64)]
        low, high, width = (xp.asarray(x, dtype=xp.float64) for x in (self.low, self.high, self.width))
        own = actions[:, xp.asarray(self.columns)]
        value = low + xp.where(xp.asarray(self.ordered), (own[..., 0] + 1) / 2 * width, own.argmax(-1))
        return xp.clip(xp.where(xp.asarray(self.whole), xp.floor(value), value), low, high)

    def to_env(self, actions: ndarray) -> ndarray:
        """N of the environment's own. Those of a Dict or a Tuple are an array of objects."""
        values = self.values(actions)
        if self.space.shape is not None:
            return values.astype(self.space.dtype).reshape(-1, *self.space.shape)
        return np.fromiter((_built(self.space, iter(row)) for row in values.tolist()), object, len(values))

    def from_env(self, actions: Any, count: int) -> ndarray:
        """A learner's action for each of `count` of the environment's own, given as one or as a sequence."""
        try:
            if self.space.shape is None:
                one = isinstance(actions, Mapping) or (count == 1 and len(actions) != 1)
                actions = [_numbers(self.space, action) for action in ([actions] if one else actions)]
            values = np.asarray(actions, float).reshape(count, len(self.low))
        except (KeyError, IndexError, TypeError, ValueError):
            values = np.full((1, 1), np.nan)
        if not ((self.low <= values) & (values <= self.high) & (~self.whole | (values % 1 == 0))).all():
            raise UserError(f"give one action of {self.space} for each of the {count} observations")
        if self.listed:
            return (values[:, None] == self.table).all(-1).argmax(1)[:, None]
        own, steps = np.full((count, self.size), -1.0), values - self.low
        middle = 2 * (steps + self.whole / 2) / np.where(self.width > 0, self.width, 1) - 1
        chosen = self.columns[:, 0] + np.where(self.ordered, 0, steps).astype(int)
        np.put_along_axis(own, chosen, np.where(self.ordered, middle, 1), 1)
        return own

    def allowed(self, mask: Any) -> ndarray:
        """Which listed actions a mask allows. It has an entry for each choice of each part, in turn."""
        flat = np.concatenate([np.ravel(part) for part in mask]) > 0
        if len(flat) != self.width.sum():
            return flat[:0]
        return flat[(self.table - self.low + self.width.cumsum() - self.width).astype(int)].all(1)
