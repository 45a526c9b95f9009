"""q and m for a log with few distinct observations, by dynamic programming on its counts."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from deeprl.evaluation.estimators import Fit


class Moves(NamedTuple):
    """Logged steps by state number. `remaining` counts this step; `going` is false if it terminates."""

    state: ndarray
    action: ndarray
    reward: ndarray
    next_state: ndarray
    going: ndarray
    first: ndarray
    remaining: ndarray
    interest: ndarray


def tabular_fit(moves: Moves, pi: ndarray, discount: float, seen: ndarray, wanted: ndarray) -> Fit:
    """Fit on the `seen` rows and predict the `wanted` ones. Tables are indexed by the steps remaining."""
    (states, actions), horizon = pi.shape, int(moves.remaining.max())
    s, a, reward, s2, going, first, remaining, _ = (column[seen] for column in moves)
    pair = s * actions + a
    counts = np.bincount(pair, minlength=pi.size)
    # A termination at the horizon may be the horizon's doing, so it says nothing about earlier steps.
    telling = np.maximum(np.bincount(pair, going | (remaining > 1), pi.size), 1)
    P = sparse.csr_array((going / telling[pair], (pair, s2)), (pi.size, states))
    r = np.bincount(pair, reward / counts[pair], pi.size)
    q, v = np.zeros((horizon + 1, states, actions)), np.zeros((horizon + 1, states))
    for h in range(1, horizon + 1):
        backup = r + discount * (P @ v[h - 1])
        q[h] = np.where(counts > 0, backup, backup @ counts / len(pair)).reshape(pi.shape)
        v[h] = (pi * q[h]).sum(1)

    # Forward in time: d is the logger's occupancy, w = d·m the discounted flow under π, and m = i + inflow.
    visits = np.maximum(np.bincount(s, minlength=states), 1)
    mu, (later, at_first) = counts.reshape(pi.shape) / visits[:, None], (i := np.zeros((2, states)))
    i[moves.first.astype(int), moves.state] = moves.interest
    starts = np.outer(
        np.bincount(remaining[first], minlength=horizon + 1), np.bincount(s[first], minlength=states)
    )
    inflow, d, w = np.zeros((horizon + 1, states)), np.zeros(states), np.zeros(states)
    arrivals = P.T
    for h in range(horizon, 0, -1):
        stayed, carried = (
            arrivals @ (d[:, None] * mu).ravel(),
            discount * (arrivals @ (w[:, None] * pi).ravel()),
        )
        d, w = starts[h] + stayed, starts[h] * at_first + stayed * later + carried
        np.divide(carried, d, out=inflow[h], where=d > 0)

    s, a, _, s2, _, _, h, own = (column[wanted] for column in moves)
    return Fit(v[h, s][None], q[h, s, a][None], v[h - 1, s2][None], (own + inflow[h, s])[None])
