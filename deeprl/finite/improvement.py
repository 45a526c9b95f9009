"""Evaluating and improving a policy: the steps that every criterion's solver is made of."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.finite import chains, cycles
from deeprl.finite.chains import DENSE_STATES, TOLERANCE
from deeprl.finite.mdp import MDP

# Sweeps between exact evaluations. They are far cheaper than solves, and carry the news further.
POLICY_SWEEPS, VALUE_SWEEPS = 11, 100


@dataclass(frozen=True)
class Solution:
    """An optimal policy, and what it is worth. Costs are negated, as in `MDP.reward`.

    Attributes:
        policy: (S,) actions, −1 in terminal states.
        values: (S,), −∞ in dead ends. Under the average criterion, the bias.
        gain: reward per unit of time from the start under the average criterion, and otherwise None.
        residual: the largest error in Bellman's equation.
        iterations: improvements for policy iteration, and sweeps for value iteration.
        gains: (S,) the gain from each state, or None.
    """

    policy: ndarray
    values: ndarray
    gain: float | None
    residual: float
    iterations: int
    gains: ndarray | None = None


def refuse_endless(mdp: MDP, states: ndarray) -> None:
    if len(states):
        name = mdp.state_names[states[0]]
        raise UserError(f"rewards can add up for ever from state {name!r}: use a discount below 1")


def evaluate(mdp: MDP, policy: ndarray, guess: ndarray | None = None) -> tuple[ndarray, float | None]:
    """A policy's values, and its gain from the start under the average criterion.

    `policy` is (S,) actions or (S, A) probabilities. A `guess` at the values may speed the solve.
    """
    if mdp.average:
        values, gains = chains.bias_and_gain(mdp, policy)
        return values, mdp.at_start(gains)
    values = chains.totals(mdp, policy, guess)
    refuse_endless(mdp, np.flatnonzero(~np.isfinite(values)))
    return values, None


def backup(mdp: MDP, values: ndarray, reward: ndarray | None = None) -> tuple[ndarray, ndarray]:
    """Action values, −∞ where unavailable, and their maximum in each state, 0 where terminal.

    An (S, A) `reward` takes the place of the MDP's own.
    """
    q = (mdp.discounted @ values).reshape(mdp.available.shape)
    q = np.where(mdp.available, q + (mdp.mean_reward if reward is None else reward), -np.inf)
    best = reduce(np.maximum, q.T) if mdp.actions < 16 else q.max(1)  # NumPy is slow along a short axis
    return q, np.where(best > -np.inf, best, 0.0)


def solution(
    mdp: MDP, policy: ndarray, values: ndarray, iterations: int, reward: ndarray | None = None
) -> Solution:
    residual = float(abs(backup(mdp, values, reward)[1] - values).max())
    return Solution(np.where(mdp.terminal, -1, policy), values, None, residual, iterations)


def tie_margin(mdp: MDP, policy: ndarray, values: ndarray) -> float:
    """The advantage up to which two actions count as tied. Small problems are solved more exactly."""
    rewards = mdp.mean_reward[np.arange(mdp.states), policy]
    return (
        TOLERANCE * (0.1 if mdp.states <= DENSE_STATES else 100) * max(abs(values).max(), abs(rewards).max())
    )


def improve(
    mdp: MDP, policy: ndarray, values: ndarray, margin: float, sweeps: int, reward: ndarray | None = None
) -> tuple[ndarray, int]:
    """A better policy, or the same if there is none, and how many iterations that counts as.

    An action gives way only to a strictly better one. Waiting always ties with the action that it puts
    off, so a policy that was merely greedy could wait for ever and earn nothing.
    """
    policy, first_pair = policy.copy(), np.arange(mdp.states) * mdp.actions
    for sweep in range(1, sweeps + 1):
        q, best = backup(mdp, values, reward)
        held = q.ravel()[first_pair + policy]
        held[mdp.terminal] = 0
        if (best - (held if sweep == 1 else values)).max() <= margin:
            break
        better = np.flatnonzero(best > held + margin / 10)
        policy[better], held[better] = q[better].argmax(1), best[better]
        values = held
    return policy, sweep if sweeps == VALUE_SWEEPS else 1


def _still_ending(mdp: MDP, policy: ndarray, before: ndarray) -> ndarray:
    """An improvement that closes a cycle has found endless rewards, or is only rounding and is undone."""
    while True:
        chain, reward = chains.chain_of(mdp, policy)
        classes = cycles.closed_classes(chain)
        if (policy == before)[classes >= 0].all():
            return policy
        refuse_endless(mdp, np.flatnonzero(chains.drift(chain, reward, classes) > 0))
        policy = np.where(classes >= 0, before, policy)


def iterate(
    mdp: MDP, policy: ndarray, values: ndarray | None, sweeps: int, must_end: bool = False
) -> Solution:
    """Evaluate and improve `policy` in turn. `values` is a guess at its values.

    With `must_end`, the policy ends from every state, and so will its successors.
    """
    seen, slack, iterations = set[int](), 1.0, 0
    values, _ = evaluate(mdp, policy, values)
    while True:
        margin = slack * tie_margin(mdp, policy, values)
        better, swept = improve(mdp, policy, values, margin, sweeps)
        iterations += swept
        if np.array_equal(better, policy):
            return solution(mdp, policy, values, iterations)
        seen.add(hash(policy.tobytes()))
        policy = _still_ending(mdp, better, policy) if must_end else better
        before, values = values, evaluate(mdp, policy, values)[0]
        # Only rounding can make a policy worse or bring one back. Wider ties then end the search.
        if hash(policy.tobytes()) in seen or np.any(values < before - margin):
            slack *= 10


def towards(mdp: MDP, policy: ndarray, prizes: ndarray, margin: float) -> ndarray:
    """`policy`, changed where it pays to move on before stopping for a state's prize. An ending pays 0."""
    unpaid = replace(mdp, reward=np.zeros_like(mdp.reward), average=False, goal=None)
    stopping = cycles.with_stop(unpaid, np.ones(mdp.states, bool), prizes)
    top = max(prizes.max(), 0) if mdp.ends.any() else prizes.max()
    forgone = np.maximum(top * stopping.mean(stopping.ends) - stopping.mean_reward, 0)
    first = cycles.way_out(
        stopping, np.where(stopping.available, 1e6 * forgone / (forgone.max() or 1), np.inf)
    )
    best = iterate(stopping, first, None, POLICY_SWEEPS, must_end=True)
    return np.where((best.values > prizes + margin) & (best.policy < mdp.actions), best.policy, policy)
