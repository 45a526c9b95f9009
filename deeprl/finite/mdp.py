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


@dataclass(frozen=True, eq=False)
class MDP:
    """Edges are sorted by (state, action); those of pair `s * actions + a` start at `offsets[pair]`.

    An edge that `ends` an episode has a discount of 0, and the next state is drawn from `start`.
    A pair with no edge is unavailable, and a state with no available action is terminal.
    `reward` is always to be maximised: `sign` is −1 if it holds the user's costs, negated.
    `notes` are sentences for the user, about how its file was read.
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
            reward: what the edge pays.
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
        order = np.argsort(pair, kind="stable")
        order = order[np.broadcast_to(probability, pair.shape)[order] != 0]

        def column(values: Any, dtype: type = np.float64) -> np.ndarray:
            return np.broadcast_to(np.asarray(values, dtype), pair.shape)[order]

        pairs, p, successor = pair[order], column(probability), column(next_state, np.int64)
        total = np.bincount(pairs, p, len(states) * len(actions))
        wrong = pair[~(abs(total[pair] - 1) <= SUM_TOLERANCE)]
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
        cls, P: ArrayLike, R: ArrayLike, discount: float | None = None, T: ArrayLike = 1.0, **options: Any
    ) -> "MDP":
        """`P` is (A, S, S). `R` and the sojourn times `T` are (A, S, S) or (S, A).

        An all-zero row of `P` is an unavailable action. `discount` and `options` are as in `from_edges`.
        """
        P = np.asarray(P, np.float64)
        if P.ndim != 3 or P.shape[1] != P.shape[2]:
            raise UserError(f"P must have the shape (actions, states, states), not {P.shape}")
        a, s, j = np.nonzero(P)
        p = P[a, s, j]

        def edge(k: int) -> str:
            return f"state {s[k]}, action {a[k]}, next state {j[k]}"

        for k in np.flatnonzero(~(p >= 0))[:1]:
            raise UserError(f"P is {p[k]} for {edge(k)}, which is not a probability")

        def on_edges(name: str, values: ArrayLike) -> np.ndarray:
            x = np.asarray(values, np.float64)
            if x.shape not in ((), P.shape, P.shape[1::-1]):
                raise UserError(f"{name} must have the shape {P.shape} or {P.shape[1::-1]}, not {x.shape}")
            x = x[s, a] if x.ndim == 2 else np.broadcast_to(x, P.shape)[a, s, j]
            for k in np.flatnonzero(~np.isfinite(x) | ((x <= 0) & (name == "T")))[:1]:
                raise UserError(f"{name} is {x[k]} for {edge(k)}")
            return x

        reward, time = on_edges("R", R), on_edges("T", T)
        return cls.from_edges(P.shape[1], len(P), s, a, j, p, reward, discount, time=time, **options)

    def named(self, states: Sequence[str], actions: Sequence[str]) -> "MDP":
        """A copy with these names for its `states` and `actions`."""
        return replace(self, state_names=states, action_names=actions)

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

    def kernel(self, weight: ArrayLike) -> sparse.csr_array:
        """(S·A, S): p(s' | s, a) times a weight for each edge."""
        data = (self.probability * np.asarray(weight), self.next_state, self.offsets)
        return sparse.csr_array(data, shape=(self.states * self.actions, self.states))

    def mean(self, per_edge: ArrayLike) -> np.ndarray:
        """(S, A): the expectation of a quantity that is given for each edge."""
        return self.kernel(per_edge).sum(1).reshape(self.states, self.actions)
