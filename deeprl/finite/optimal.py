"""Optimal control by sparse dynamic programming, under the discounted or the average criterion."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from deeprl.errors import UserError
from deeprl.finite.mdp import MDP

DENSE_STATES = 300
TOLERANCE = 1e-12  # relative to the largest value
MAX_SWEEPS = 1_000_000


@dataclass(frozen=True)
class Solution:
    """`policy` is −1 in terminal states. Under the average criterion `values` are relative values."""

    policy: ndarray
    values: ndarray
    gain: float | None
    residual: float
    iterations: int


def _acyclic_solve(A: sparse.csr_array, b: ndarray) -> ndarray:
    """With no cycles but self-loops, Jacobi's sweeps are exact after as many as the longest path."""
    diagonal = A.diagonal()
    rest, x = A - sparse.diags_array(diagonal), np.zeros_like(b)
    for _ in range(1000):
        x, before = (b - rest @ x) / diagonal, x
        if np.array_equal(x, before):
            return x
    return linalg.spsolve(A.tocsc(), b)


def _linear_solve(A: sparse.csr_array, b: ndarray, guess: ndarray | None) -> ndarray:
    """Krylov methods suit well-mixed chains, where LU fills in; LU suits long thin ones."""
    if len(b) <= DENSE_STATES:
        return np.linalg.solve(A.toarray(), b)
    if np.bincount(csgraph.connected_components(A, connection="strong")[1]).max() == 1:
        return _acyclic_solve(A, b)
    with np.errstate(all="ignore"):
        for method, limit in ((linalg.bicgstab, 200), (linalg.lgmres, 10)):
            x, _ = method(A, b, x0=guess, rtol=1e-13, maxiter=limit)
            if abs(A @ x - b).max() <= 10 * TOLERANCE * max(abs(x).max(), abs(b).max()):
                return x
    return linalg.spsolve(A.tocsc(), b)


def _chooser(mdp: MDP, policy: ndarray) -> sparse.csr_array:
    """(S, S·A): picks a policy's rows. `policy` is (S,) actions or (S, A) probabilities."""
    weights = policy if policy.ndim == 2 else policy[:, None] == np.arange(mdp.actions)
    s, a = np.nonzero(weights)
    return sparse.csr_array((weights[s, a] * 1.0, (s, s * mdp.actions + a)), (mdp.states, weights.size))


def _closed_classes(chain: sparse.csr_array) -> ndarray:
    """Numbers the sets of states that the chain never leaves nor discounts in; −1 for other states."""
    count, label = csgraph.connected_components(chain > 0, connection="strong")
    source, target = (chain > 0).nonzero()
    leaks = np.zeros(count, bool)
    leaks[label[source[label[source] != label[target]]]] = True
    leaks[label[chain.sum(1) < 1 - 1e-12]] = True
    return np.where(leaks[label], -1, label)


def evaluate(mdp: MDP, policy: ndarray, guess: ndarray | None = None) -> tuple[ndarray, float | None]:
    """A policy's values, and its gain under the average criterion."""
    choose = _chooser(mdp, policy)
    chain, reward = choose @ mdp.discounted, choose @ mdp.mean_reward.ravel()
    identity = sparse.eye_array(mdp.states, format="csr")
    classes = _closed_classes(chain) if mdp.discount.max() == 1 else np.full(mdp.states, -1)
    closed = classes >= 0
    if not mdp.average:
        for state in np.flatnonzero(closed & (reward != 0))[:1]:
            name = mdp.state_names[state]
            raise UserError(f"rewards can add up for ever from state {name!r}: use a discount below 1")
        if closed.any():  # staying for ever, unpaid, is worth 0
            chain = sparse.diags_array(1.0 - closed) @ chain
        return _linear_solve(identity - chain, reward, guess), None
    if len(np.unique(classes[closed])) != 1 or mdp.ends.any():
        raise UserError(
            "the average criterion needs every policy to settle in one set of recurrent states, "
            "with no terminal state: use a discount"
        )
    # h = r − g t + P h, with h(0) = 0: the gain takes the place of h(0) among the unknowns.
    time = sparse.csr_array((choose @ mdp.mean(mdp.time).ravel())[:, None])
    x = _linear_solve(sparse.hstack([time, (identity - chain)[:, 1:]], format="csr"), reward, None)
    return np.concatenate([[0.0], x[1:]]), float(x[0])


def score(mdp: MDP, values: ndarray, gain: float | None) -> float:
    """One number for a policy: its gain, or its expected value at the start."""
    return float(mdp.start @ values) if gain is None else gain


def _backup(mdp: MDP, values: ndarray, gain: float | None) -> tuple[ndarray, ndarray]:
    """Action values, −∞ where unavailable, and their maximum in each state, 0 where terminal."""
    q = mdp.mean_reward + (mdp.discounted @ values).reshape(mdp.available.shape)
    q = np.where(mdp.available, q if gain is None else q - gain * mdp.mean(mdp.time), -np.inf)
    best = reduce(np.maximum, q.T) if mdp.actions < 16 else q.max(1)  # NumPy is slow along a short axis
    return q, np.where(best > -np.inf, best, 0.0)


def _solution(mdp: MDP, policy: ndarray, values: ndarray, gain: float | None, iterations: int) -> Solution:
    residual = float(abs(_backup(mdp, values, gain)[1] - values).max())
    return Solution(np.where(mdp.available.any(1), policy, -1), values, gain, residual, iterations)


def policy_iteration(mdp: MDP) -> Solution:
    states = np.arange(mdp.states)
    values, gain = evaluate(mdp, mdp.uniform_policy)
    policy, iterations = _backup(mdp, values, gain)[0].argmax(1), 0
    while True:
        values, gain = evaluate(mdp, policy, values)
        iterations += 1
        q, best = _backup(mdp, values, gain)
        margin = 100 * TOLERANCE * abs(best).max()
        if not (mdp.available.any(1) & (best > q[states, policy] + margin)).any():
            return _solution(mdp, policy, values, gain, iterations)
        if not mdp.average:  # sweeps are far cheaper than solves, and carry the news further
            for _ in range(10):
                q, best = _backup(mdp, best, None)
        policy = np.where(best > q[states, policy] + margin / 2, q.argmax(1), policy)


def value_iteration(mdp: MDP) -> Solution:
    if mdp.average:
        raise UserError("value iteration needs a discount; policy iteration solves the average criterion")
    values, discount = np.zeros(mdp.states), mdp.discount.max()
    # Under one discount, a change that all states share can be summed to its limit (MacQueen's bounds).
    extrapolates = mdp.discount.min() == discount < 1 and mdp.available.any(1).all()
    for sweep in range(1, MAX_SWEEPS + 1):
        q, best = _backup(mdp, values, None)
        change = best - values
        shared = (change.max() + change.min()) / 2 if extrapolates else 0.0
        if abs(change - shared).max() <= TOLERANCE * abs(best).max():
            best += shared and shared * discount / (1 - discount)
            return _solution(mdp, q.argmax(1), best, None, sweep)
        values = best
    raise UserError(f"value iteration did not converge in {MAX_SWEEPS:,} sweeps: use policy iteration")
