"""Optimal control by sparse dynamic programming, under the discounted or the average criterion."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from deeprl.errors import UserError
from deeprl.finite import cycles
from deeprl.finite.mdp import MDP

DENSE_STATES = 300
TOLERANCE = 1e-12  # relative to the largest value
MAX_SWEEPS = 1_000_000
UNDISCOUNTED_SWEEPS = 2000  # after which value iteration turns to exact evaluations
# Sweeps between exact evaluations. They are far cheaper than solves, and carry the news further.
POLICY_SWEEPS, VALUE_SWEEPS = 11, 100


@dataclass(frozen=True)
class Solution:
    """An optimal policy, and what it is worth. Costs are negated, as in `MDP.reward`.

    Attributes:
        policy: (S,) actions, −1 in terminal states.
        values: (S,); under the average criterion, relative to the first state's.
        gain: reward per unit of time under the average criterion, and otherwise None.
        residual: the largest error in Bellman's equation.
        iterations: improvements for policy iteration, and sweeps for value iteration.
    """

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


def _refuse_endless(mdp: MDP, states: ndarray) -> None:
    if len(states):
        name = mdp.state_names[states[0]]
        raise UserError(f"rewards can add up for ever from state {name!r}: use a discount below 1")


def evaluate(mdp: MDP, policy: ndarray, guess: ndarray | None = None) -> tuple[ndarray, float | None]:
    """A policy's values, and its gain under the average criterion.

    `policy` is (S,) actions or (S, A) probabilities. A `guess` at the values may speed the solve.
    """
    choose = _chooser(mdp, policy)
    chain, reward = choose @ mdp.discounted, choose @ mdp.mean_reward.ravel()
    identity = sparse.eye_array(mdp.states, format="csr")
    classes = cycles.closed_classes(chain) if mdp.discount.max() == 1 else np.full(mdp.states, -1)
    closed = classes >= 0
    if not mdp.average:
        _refuse_endless(mdp, np.flatnonzero(closed & (reward != 0)))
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
    """One number for a policy: its gain, or its expected value at the start.

    `values` and `gain` are as `evaluate` returns them.
    """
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


def _margin(mdp: MDP, policy: ndarray, values: ndarray) -> float:
    """The advantage up to which two actions count as tied. Small problems are solved more exactly."""
    rewards = mdp.mean_reward[np.arange(mdp.states), policy]
    return (
        TOLERANCE * (0.1 if mdp.states <= DENSE_STATES else 100) * max(abs(values).max(), abs(rewards).max())
    )


def _improve(
    mdp: MDP, policy: ndarray, values: ndarray, gain: float | None, margin: float, sweeps: int
) -> tuple[ndarray, int]:
    """A better policy, or the same if there is none, and how many of the `sweeps` were needed.

    An action gives way only to a strictly better one. Waiting always ties with the action that it puts
    off, so a policy that was merely greedy could wait for ever and earn nothing.
    """
    policy, first_pair = policy.copy(), np.arange(mdp.states) * mdp.actions
    terminal = np.flatnonzero(~mdp.available.any(1))
    for sweep in range(1, sweeps + 1):
        q, best = _backup(mdp, values, gain)
        held = q.ravel()[first_pair + policy]
        held[terminal] = 0
        if (best - (held if sweep == 1 else values)).max() <= margin:
            break
        better = np.flatnonzero(best > held + margin / 10)
        policy[better], held[better] = q[better].argmax(1), best[better]
        values = held
    return policy, sweep


def _still_ending(mdp: MDP, policy: ndarray, before: ndarray) -> ndarray:
    """An improvement that closes a cycle has found endless rewards, or is only rounding and is undone."""
    while True:
        choose = _chooser(mdp, policy)
        chain, reward = choose @ mdp.discounted, choose @ mdp.mean_reward.ravel()
        classes = cycles.closed_classes(chain)
        closed = np.flatnonzero(classes >= 0)
        if (policy[closed] == before[closed]).all():
            return policy
        # What one lap pays: from the first state of each class until the chain is back there.
        first = np.unique(classes[closed], return_index=True)[1]
        onward = sparse.diags_array(1.0 - np.isin(np.arange(len(closed)), first))
        A = sparse.eye_array(len(closed), format="csr") - chain[closed][:, closed] @ onward
        lap, size = (_linear_solve(A, r, None)[first] for r in (reward[closed], abs(reward[closed])))
        _refuse_endless(mdp, closed[first[lap > 100 * TOLERANCE * size]])
        policy = np.where(classes >= 0, before, policy)


def _iterate(
    mdp: MDP, policy: ndarray, values: ndarray | None, sweeps: int, must_end: bool = False
) -> Solution:
    """Evaluate and improve `policy` in turn. `values` is a guess at its values.

    With `must_end`, the policy ends from every state, and so will its successors.
    """
    seen, slack, iterations = set[int](), 1.0, 0
    values, gain = evaluate(mdp, policy, values)
    while True:
        margin = slack * _margin(mdp, policy, values)
        better, swept = _improve(mdp, policy, values, gain, margin, 1 if mdp.average else sweeps)
        iterations += swept if sweeps == VALUE_SWEEPS else 1
        if np.array_equal(better, policy):
            return _solution(mdp, policy, values, gain, iterations)
        seen.add(hash(policy.tobytes()))
        policy = _still_ending(mdp, better, policy) if must_end else better
        before = values if gain is None else gain
        values, gain = evaluate(mdp, policy, values)
        # Only rounding can make a policy worse or bring one back. Wider ties then end the search.
        if hash(policy.tobytes()) in seen or np.any((values if gain is None else gain) < before - margin):
            slack *= 10


def _may_linger(mdp: MDP) -> bool:
    """Whether an undiscounted cycle has a step that costs next to nothing, or pays."""
    if mdp.average or mdp.discount.max() < 1:
        return False
    cheap = mdp.available & (mdp.mean_reward >= -1e-6 * abs(mdp.mean_reward).max())
    return bool(cheap.any() and (cheap & cycles.endless(mdp, mdp.available)).any())


def _ending_policy(mdp: MDP, allowed: ndarray) -> tuple[ndarray, ndarray]:
    """A policy that ends, nearly greedy for the values of taking `allowed` actions at random; and those."""
    values, _ = evaluate(mdp, allowed / np.maximum(allowed.sum(1, keepdims=True), 1))
    q = np.where(allowed, _backup(mdp, values, None)[0], -np.inf)
    shortfall = np.where(allowed.any(1), q.max(1), 0)[:, None] - q
    return cycles.way_out(mdp, 1e6 * shortfall / (abs(values).max() or 1)), values


def _total_reward(mdp: MDP, sweeps: int) -> Solution:
    """Solve an undiscounted problem, in which some policies may never end.

    Bellman's equation can have many solutions. The optimum is the least that is not negative wherever one
    can stay for ever unpaid. So staying becomes an action that stops, and values rise from those of a
    policy that ends.
    """
    stay = cycles.endless(mdp, mdp.mean_reward == 0)
    idle = np.asarray(stay.any(1))
    classes = cycles.closed_classes(_chooser(mdp, mdp.uniform_policy) @ mdp.discounted)
    trapped = classes >= 0
    _refuse_endless(mdp, np.flatnonzero(trapped & ~np.isin(classes, classes[idle])))
    if not idle.any():
        return _iterate(mdp, *_ending_policy(mdp, mdp.available), sweeps, must_end=True)
    stopping = cycles.with_stop(mdp, idle)
    # At first it stops only where it must, so that distant rewards are felt at once.
    start = _ending_policy(stopping, np.column_stack([mdp.available, idle & trapped]))
    best = _iterate(stopping, *start, sweeps, must_end=True)
    policy, values = best.policy, best.values
    if (stops := np.flatnonzero(policy == mdp.actions)).size:
        staying = cycles.reachable(_chooser(mdp, stay.argmax(1)) @ mdp.discounted, stops)
        policy = np.where(staying, stay.argmax(1), policy)
        values = evaluate(mdp, policy, values)[0] if values[staying].any() else values
    return _solution(mdp, policy, values, None, best.iterations)


def policy_iteration(mdp: MDP) -> Solution:
    """The optimal policy and values of `mdp`, under its own criterion."""
    if _may_linger(mdp):
        return _total_reward(mdp, POLICY_SWEEPS)
    values, gain = evaluate(mdp, mdp.uniform_policy)
    return _iterate(mdp, _backup(mdp, values, gain)[0].argmax(1), values, POLICY_SWEEPS)


def value_iteration(mdp: MDP) -> Solution:
    """The optimal policy and values of `mdp`, which must not use the average criterion.

    Undiscounted sweeps can settle on values that no policy earns, or take very long. In both cases the
    policy is evaluated exactly after every `VALUE_SWEEPS` of them.
    """
    if mdp.average:
        raise UserError("value iteration needs a discount; policy iteration solves the average criterion")
    if _may_linger(mdp):
        return _total_reward(mdp, VALUE_SWEEPS)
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
        if discount == 1 and sweep == UNDISCOUNTED_SWEEPS:
            found = _total_reward(mdp, VALUE_SWEEPS)
            return replace(found, iterations=sweep + found.iterations)
        values = best
    raise UserError(f"value iteration did not converge in {MAX_SWEEPS:,} sweeps: use policy iteration")
