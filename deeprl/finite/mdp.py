"""A finite (semi-)Markov decision problem, stored as a list of edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from deeprl.errors import UserError

SUM_TOLERANCE = 1e-3  # admits probabilities typed to four decimals


def as_array(name: str, values: Any) -> Any:
    """Numbers as a NumPy array or, if they are sparse matrices in three dimensions, as a COO array."""
    listed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.object_
    try:
        if listed and any(map(sparse.issparse, values)):
            matrices = [sparse.coo_array(matrix) for matrix in values]
            if len({matrix.shape for matrix in matrices}) > 1:
                raise ValueError("its matrices differ in shape")
            return sparse.vstack(matrices, format="coo").reshape((len(matrices), *matrices[0].shape))
        if sparse.issparse(values):
            return values if values.ndim == 3 else values.toarray()
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{name} must be an array of numbers, or a list of sparse matrices: {error}"
        ) from None


@dataclass(frozen=True, eq=False)
class MDP:
    """Edges are sorted by (state, action); those of pair `s * actions + a` start at `offsets[pair]`.

    An edge that `ends` an episode has a discount of 0, and the next state is drawn from `start`.
    A pair with no edge is unavailable, and a state with no available action is terminal.
    `reward` is always to be maximised: `sign` is −1 if it holds the user's costs, negated.
    `goal`, if there is one, marks the terminal states that must be reached; any other fate is worth −∞.
    `notes` are sentences for the user, about how its file was read.
    `features` describe the states to a PyTorch agent, in a form that `features.state_features` takes.
    Build one with `MDP.from_edges` or `MDP.from_arrays`.
    """

    state_names: Sequence[str]
    action_names: Sequence[str]
    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    time: np.ndarray
    discount: np.ndarray
    ends: np.ndarray
    start: np.ndarray
    average: bool = False
    sign: float = 1.0
    notes: tuple[str, ...] = ()
    goal: np.ndarray | None = None
    features: Any = None

    @classmethod
    def from_edges(
        cls,
        states: int | Sequence[str],
        actions: int | Sequence[str],
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        discount: ArrayLike | None = None,
        *,
        ends: ArrayLike = False,
        time: ArrayLike = 1.0,
        start: ArrayLike | None = None,
        average: bool = False,
        minimize: bool = False,
    ) -> "MDP":
        """An MDP from arrays that hold one entry an edge. A single number stands for every edge.

        Args:
            states, actions: their counts, or their names.
            state, action, next_state: the indices of each edge.
            probability: p(next_state | state, action).
            reward: what the edge pays. −∞, or a cost of ∞, makes its action unavailable.
            discount: for each unit of time; an edge is discounted by `discount ** time`.
            ends: whether the edge ends an episode.
            time: how long the edge takes.
            start: (S,) where episodes begin; by default, uniform over the states that are not terminal.
            average: maximise reward per unit of time, in place of a discount.
            minimize: the rewards are costs.
        """
        if (discount is None) != average:
            raise UserError(
                "give one criterion: a discount (env.discount=G), or average reward (env.average=true)"
            )
        states, actions = ([str(k) for k in range(x)] if isinstance(x, int) else x for x in (states, actions))
        pair = np.asarray(state, np.int64) * len(actions) + np.asarray(action, np.int64)
        possible = np.broadcast_to(probability, pair.shape) != 0
        barred = np.isin(pair, pair[possible & (np.asarray(reward) == (np.inf if minimize else -np.inf))])
        order = np.argsort(pair, kind="stable")
        order = order[(possible & ~barred)[order]]

        def column(values: Any, dtype: type = np.float64) -> np.ndarray:
            return np.broadcast_to(np.asarray(values, dtype), pair.shape)[order]

        pairs, p, successor = pair[order], column(probability), column(next_state, np.int64)
        total = np.bincount(pairs, p, len(states) * len(actions))
        wrong = pair[~barred & ~(abs(total[pair] - 1) <= SUM_TOLERANCE)]
        if wrong.size:
            s, a = divmod(int(wrong[0]), len(actions))
            raise UserError(
                f"the probabilities of state {states[s]!r}, action {actions[a]!r} "
                f"sum to {total[wrong[0]]:.6g}, not 1"
            )
        live = total.reshape(len(states), -1).sum(1) > 0
        if not live.any():
            raise UserError("the MDP has no transitions")
        over = column(ends, bool) | ~live[successor]
        return cls(
            states,
            actions,
            np.searchsorted(pairs, np.arange(total.size + 1)),
            successor,
            p / total[pairs],
            -column(reward) if minimize else column(reward),
            column(time),
            np.where(over, 0.0, 1.0 if average else column(discount) ** column(time)),
            over,
            live / live.sum() if start is None else np.asarray(start, np.float64),
            average,
            -1.0 if minimize else 1.0,
        )

    @classmethod
    def from_arrays(
        cls, P: Any, R: Any, discount: float | None = None, T: Any = 1.0, **options: Any
    ) -> "MDP":
        """`P` is (A, S, S). `R` and the sojourn times `T` are (A, S, S), (S, A) or (S,).

        Each may be a list of A sparse matrices. An all-zero row of `P`, or a reward of −∞, is an unavailable
        action. `discount` and `options` are as in `from_edges`.
        """
        P = as_array("P", P)
        if P.ndim != 3 or P.shape[1] != P.shape[2]:
            raise UserError(f"P must have the shape (actions, states, states), not {P.shape}")
        actions, states, _ = P.shape
        row, j = sparse.csr_array(P.reshape((actions * states, states))).nonzero()
        a, s = np.divmod(row, states)
        shapes = (P.shape, (states, actions), (states,), ())

        def on_edges(name: str, values: Any) -> np.ndarray:
            x = as_array(name, values)
            if x.shape not in shapes:
                raise UserError(
                    f"{name} must have the shape {shapes[0]}, {shapes[1]} or {shapes[2]}, not {x.shape}"
                )
            if sparse.issparse(x):
                return x.reshape((-1, states)).tocsr()[row, j].astype(np.float64)
            return np.broadcast_to(x[(a, s, j) if x.ndim == 3 else (s, a)[: x.ndim]], s.shape).astype(
                np.float64
            )

        if not len(s):
            raise UserError("the MDP has no transitions")
        p, reward, time = on_edges("P", P), on_edges("R", R), on_edges("T", T)
        used = reward != (np.inf if options.get("minimize") else -np.inf)
        for name, x, valid, what in (
            ("P", p, p >= 0, "a probability"),
            (
                "R",
                reward,
                np.isfinite(reward),
                "a number. An unavailable action has a reward of -inf, or a cost of inf",
            ),
            ("T", time, np.isfinite(time) & (time > 0), "a positive time"),
        ):
            for k in np.flatnonzero(used & ~valid)[:1]:
                edge = f"state {s[k]}, action {a[k]}, next state {j[k]}"
                raise UserError(f"{name} is {x[k]} for {edge}, which is not {what}")
        return cls.from_edges(states, actions, s, a, j, p, reward, discount, time=time, **options)

    def named(self, states: Sequence[str], actions: Sequence[str]) -> "MDP":
        """A copy with these names for its `states` and `actions`."""
        return replace(self, state_names=states, action_names=actions)

    def restricted(self, allowed: np.ndarray) -> "MDP":
        """A copy with only the actions that the (S, A) `allowed` marks."""
        counts = np.diff(self.offsets)
        kept = np.repeat(allowed.ravel(), counts)
        columns = ("next_state", "probability", "reward", "time", "discount", "ends")
        offsets = np.concatenate([[0], np.cumsum(counts * allowed.ravel())])
        return replace(self, offsets=offsets, **{name: getattr(self, name)[kept] for name in columns})

    def ending_in(self, states: np.ndarray) -> "MDP":
        """A copy in which the `states` that are marked end an episode when it enters them."""
        ends = self.ends | states[self.next_state]
        return replace(self, ends=ends, discount=np.where(ends, 0.0, self.discount))

    def with_goal(self, goal: np.ndarray) -> "MDP":
        """The undiscounted problem of reaching a state that `goal` marks."""
        onward = replace(self, ends=np.zeros_like(self.ends), discount=np.ones_like(self.discount), goal=goal)
        return onward.ending_in(goal).restricted(self.available & ~goal[:, None])

    @property
    def states(self) -> int:
        return len(self.state_names)

    @property
    def actions(self) -> int:
        return len(self.action_names)

    @cached_property
    def available(self) -> np.ndarray:
        """(S, A): whether the action can be taken in the state."""
        return (np.diff(self.offsets) > 0).reshape(self.states, self.actions)

    @cached_property
    def terminal(self) -> np.ndarray:
        """(S,): whether the state has no action."""
        return self.available.sum(1) == 0

    @cached_property
    def stays_put(self) -> np.ndarray:
        """(S, A): whether the action never leads to another state."""
        state = np.repeat(np.arange(self.states), np.diff(self.offsets[:: self.actions]))
        return self.mean(self.next_state != state) == 0

    @cached_property
    def uniform_policy(self) -> np.ndarray:
        return self.available / np.maximum(self.available.sum(1, keepdims=True), 1)

    @cached_property
    def cumulative(self) -> np.ndarray:
        """Each edge's probability plus those before it in its pair, for sampling."""
        total = np.concatenate([[0.0], np.cumsum(self.probability)])
        return total[1:] - np.repeat(total[self.offsets[:-1]], np.diff(self.offsets))

    @cached_property
    def discounted(self) -> sparse.csr_array:
        """(S·A, S): γ p(s' | s, a)."""
        return self.kernel(self.discount)

    @cached_property
    def mean_reward(self) -> np.ndarray:
        """(S, A). A fair bet is worth exactly 0, since an endless sum would magnify its rounding."""
        mean = self.mean(self.reward)
        return np.where(abs(mean) < 1e-14 * self.mean(abs(self.reward)), 0.0, mean)

    @cached_property
    def mean_time(self) -> np.ndarray:
        return self.mean(self.time)

    def at_start(self, values: np.ndarray) -> float:
        """The mean of (S,) `values` at the start. They may be infinite where no episode begins."""
        return float(self.start @ np.where(self.start > 0, values, 0))

    def kernel(self, weight: ArrayLike) -> sparse.csr_array:
        """(S·A, S): p(s' | s, a) times a weight for each edge."""
        data = (self.probability * np.asarray(weight), self.next_state, self.offsets)
        return sparse.csr_array(data, shape=(self.states * self.actions, self.states))

    def mean(self, per_edge: ArrayLike) -> np.ndarray:
        """(S, A): the expectation of a quantity that is given for each edge."""
        return self.kernel(per_edge).sum(1).reshape(self.states, self.actions)
