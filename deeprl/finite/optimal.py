"""Optimal control by sparse dynamic programming, under the discounted, total or average criterion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.finite import chains, cycles
from deeprl.finite.chains import DENSE_STATES, TOLERANCE
from deeprl.finite.mdp import MDP

MAX_SWEEPS = 1_000_000
UNDISCOUNTED_SWEEPS = 2000  # after which value iteration turns to exact evaluations
# Sweeps between exact evaluations. They are far cheaper than solves, and carry the news further.
POLICY_SWEEPS, VALUE_SWEEPS = 11, 100
TIGHT = 1e-3  # narrows the ties while the gain rises, since the bias of a long queue dwarfs its rewards
RESIDUAL = 1e-5  # the most that an average-reward solution may have, relative to the largest reward
SLIGHT_RATE = 1e-7  # of discounting, over the longest step
LEAP_EVERY = 4  # improvements under the average criterion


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


def _refuse_endless(mdp: MDP, states: ndarray) -> None:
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
    _refuse_endless(mdp, np.flatnonzero(~np.isfinite(values)))
    return values, None


def score(mdp: MDP, values: ndarray, gain: float | None) -> float:
    """One number for a policy: its gain, or its expected value at the start.

    `values` and `gain` are as `evaluate` returns them.
    """
    return mdp.at_start(values) if gain is None else gain


def gains_differ(gains: ndarray | None) -> bool:
    """Whether the long run depends on the first state, beyond rounding."""
    return gains is not None and bool(np.ptp(gains) > 1e-9 * abs(gains).max())


def backup(mdp: MDP, values: ndarray, reward: ndarray | None = None) -> tuple[ndarray, ndarray]:
    """Action values, −∞ where unavailable, and their maximum in each state, 0 where terminal.

    An (S, A) `reward` takes the place of the MDP's own.
    """
    q = (mdp.discounted @ values).reshape(mdp.available.shape)
    q = np.where(mdp.available, q + (mdp.mean_reward if reward is None else reward), -np.inf)
    best = reduce(np.maximum, q.T) if mdp.actions < 16 else q.max(1)  # NumPy is slow along a short axis
    return q, np.where(best > -np.inf, best, 0.0)


def _solution(
    mdp: MDP, policy: ndarray, values: ndarray, iterations: int, reward: ndarray | None = None
) -> Solution:
    residual = float(abs(backup(mdp, values, reward)[1] - values).max())
    return Solution(np.where(mdp.terminal, -1, policy), values, None, residual, iterations)


def _margin(mdp: MDP, policy: ndarray, values: ndarray) -> float:
    """The advantage up to which two actions count as tied. Small problems are solved more exactly."""
    rewards = mdp.mean_reward[np.arange(mdp.states), policy]
    return (
        TOLERANCE * (0.1 if mdp.states <= DENSE_STATES else 100) * max(abs(values).max(), abs(rewards).max())
    )


def _improve(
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
        _refuse_endless(mdp, np.flatnonzero(chains.drift(chain, reward, classes) > 0))
        policy = np.where(classes >= 0, before, policy)


def _iterate(
    mdp: MDP, policy: ndarray, values: ndarray | None, sweeps: int, must_end: bool = False
) -> Solution:
    """Evaluate and improve `policy` in turn. `values` is a guess at its values.

    With `must_end`, the policy ends from every state, and so will its successors.
    """
    seen, slack, iterations = set[int](), 1.0, 0
    values, _ = evaluate(mdp, policy, values)
    while True:
        margin = slack * _margin(mdp, policy, values)
        better, swept = _improve(mdp, policy, values, margin, sweeps)
        iterations += swept
        if np.array_equal(better, policy):
            return _solution(mdp, policy, values, iterations)
        seen.add(hash(policy.tobytes()))
        policy = _still_ending(mdp, better, policy) if must_end else better
        before, values = values, evaluate(mdp, policy, values)[0]
        # Only rounding can make a policy worse or bring one back. Wider ties then end the search.
        if hash(policy.tobytes()) in seen or np.any(values < before - margin):
            slack *= 10


def _towards(mdp: MDP, policy: ndarray, prizes: ndarray, margin: float) -> ndarray:
    """`policy`, changed where it pays to move on before stopping for a state's prize. An ending pays 0."""
    unpaid = replace(mdp, reward=np.zeros_like(mdp.reward), average=False, goal=None)
    stopping = cycles.with_stop(unpaid, np.ones(mdp.states, bool), prizes)
    top = max(prizes.max(), 0) if mdp.ends.any() else prizes.max()
    forgone = np.maximum(top * stopping.mean(stopping.ends) - stopping.mean_reward, 0)
    first = cycles.way_out(
        stopping, np.where(stopping.available, 1e6 * forgone / (forgone.max() or 1), np.inf)
    )
    best = _iterate(stopping, first, None, POLICY_SWEEPS, must_end=True)
    return np.where((best.values > prizes + margin) & (best.policy < mdp.actions), best.policy, policy)


def _net_reward(mdp: MDP, gains: ndarray, margin: float) -> tuple[ndarray, bool]:
    """(S, A) r − g t, or −∞ for an action that leads to a lower gain; and whether any leads to a higher."""
    onward, best = backup(mdp, gains, np.zeros(mdp.available.shape))
    keeps = onward >= np.minimum(gains, best)[:, None] - margin
    net = mdp.mean_reward - gains[:, None] * mdp.mean_time
    return np.where(keeps, net, -np.inf), bool((best > gains + margin).any())


def _howard(mdp: MDP, policy: ndarray, sweeps: int) -> Solution | None:
    """Howard's multichain policy iteration: raise the gains and, where they tie, the bias.

    His step for the gains carries news of a better class only one state further. Here it is an optimal
    stopping problem, solved in full. News of a rich but remote region is as slow, so now and then the
    policy that heads straight for the extreme of the bias is tried as well. None if rounding defeats it.
    """
    values, gains = chains.bias_and_gain(mdp, policy)
    seen, slack, iterations = set[int](), TIGHT, 0
    enough = RESIDUAL * abs(mdp.mean_reward).max()
    while np.isfinite(values).all() and abs(values).max() * np.finfo(float).eps <= enough:
        seen.add(hash(policy.tobytes()))
        tie = _margin(mdp, policy, gains * mdp.mean_time.max()) / mdp.mean_time.max()
        reward, rises = _net_reward(mdp, gains, tie)
        gain_margin, margin = max(slack, 1) * tie, slack * _margin(mdp, policy, values)
        better, swept = _towards(mdp, policy, gains, gain_margin) if rises else policy, 1
        if np.array_equal(better, policy):
            better, swept = _improve(mdp, policy, values, margin, sweeps, reward)
        iterations += swept
        if np.array_equal(better, policy):
            found = _solution(mdp, policy, values, iterations, reward)
            return replace(found, gain=mdp.at_start(gains), gains=gains) if found.residual <= enough else None
        earned = chains.bias_and_gain(mdp, better)
        if len(seen) % LEAP_EVERY == 0:
            peak = np.arange(mdp.states) == abs(values - np.median(values)).argmax()
            leap = _towards(mdp, better, 1.0 * peak, 0.5)
            leapt = chains.bias_and_gain(mdp, leap)
            if (rise := leapt[1] - earned[1]).min() >= -tie and rise.max() > tie:
                better, earned = leap, leapt
        rise = earned[1] - gains
        if hash(better.tobytes()) in seen or not rise.min() >= -gain_margin:
            slack *= 10  # as in `_iterate`
        else:
            policy, (values, gains) = better, earned
            if slack <= 1:
                slack = TIGHT if rise.max() > tie else min(10 * slack, 1)
    return None


def _nearly_undiscounted(mdp: MDP) -> ndarray:
    """The best policy under a discount so slight that it is nearly the best without one."""
    discount = mdp.discount * np.exp(-SLIGHT_RATE * mdp.time / mdp.mean_time.max())
    slight = replace(mdp, discount=discount, average=False, goal=None)
    return _by_policies(slight).policy.clip(0)


def _average_reward(mdp: MDP, sweeps: int) -> Solution:
    """A policy on the way may linger for 1e16 steps, which cannot be solved. A discount skips past it."""
    values, gains = chains.bias_and_gain(mdp, mdp.uniform_policy)
    policy = backup(mdp, values, mdp.mean_reward - gains[:, None] * mdp.mean_time)[0].argmax(1)
    found = _howard(mdp, policy, sweeps) or _howard(mdp, _nearly_undiscounted(mdp), sweeps)
    if found is None:
        raise UserError(
            "some states are left so rarely that rounding hides the long-run average: use a discount below 1"
        )
    return found


def _may_linger(mdp: MDP) -> bool:
    """Whether an undiscounted cycle has a step that costs next to nothing, or pays."""
    if mdp.discount.max() < 1:
        return False
    cheap = mdp.available & (mdp.mean_reward >= -1e-6 * abs(mdp.mean_reward).max())
    return bool(cheap.any() and (cheap & cycles.endless(mdp, mdp.available)).any())


def _free_stays(mdp: MDP) -> ndarray:
    """(S, A): the actions by which one can stay for ever unpaid. A goal rules that out."""
    return cycles.endless(mdp, (mdp.mean_reward == 0) & (mdp.goal is None))


def _random_values(mdp: MDP, allowed: ndarray) -> ndarray | None:
    """The values of taking `allowed` actions at random; None if that ends too slowly to be solved."""
    values = chains.totals(mdp, allowed / np.maximum(allowed.sum(1, keepdims=True), 1))
    return values if abs(values).max() * TOLERANCE <= abs(mdp.mean_reward).max() else None


def _ending_policy(mdp: MDP, allowed: ndarray) -> tuple[ndarray, ndarray | None]:
    """A policy that ends, nearly greedy for the `_random_values`; and those."""
    if (values := _random_values(mdp, allowed)) is None:
        return cycles.way_out(mdp, np.where(allowed, 0, np.inf)), None
    q = np.where(allowed, backup(mdp, values)[0], -np.inf)
    shortfall = np.where(allowed.any(1), q.max(1), 0)[:, None] - q
    return cycles.way_out(mdp, 1e6 * shortfall / (abs(values).max() or 1)), values


def _total_reward(mdp: MDP, sweeps: int) -> Solution:
    """Solve an undiscounted problem, in which some policies may never end.

    Bellman's equation can have many solutions. The optimum is the least that is not negative wherever one
    can stay for ever unpaid. So staying becomes an action that stops, and values rise from those of a
    policy that ends.
    """
    stay = _free_stays(mdp)
    idle = np.asarray(stay.any(1))
    if not idle.any():
        return _iterate(mdp, *_ending_policy(mdp, mdp.available), sweeps, must_end=True)
    stopping = cycles.with_stop(mdp, idle)
    trapped = cycles.closed_classes(chains.chain_of(mdp, mdp.uniform_policy)[0]) >= 0
    # At first it stops only where it must, so that distant rewards are felt at once.
    start = _ending_policy(stopping, np.column_stack([mdp.available, idle & trapped]))
    best = _iterate(stopping, *start, sweeps, must_end=True)
    policy, values = best.policy, best.values
    if (stops := policy == mdp.actions).any():
        staying = cycles.reachable(chains.chain_of(mdp, stay.argmax(1))[0], stops)
        policy = np.where(staying, stay.argmax(1), policy)
        values = evaluate(mdp, policy, values)[0] if values[staying].any() else values
    return _solution(mdp, policy, values, best.iterations)


def _around_dead_ends(mdp: MDP, solve: Callable[[MDP], Solution]) -> Solution:
    """`solve` the part of `mdp` in which a policy is sure to end, or to stay unpaid.

    The rest is worth −∞. There the policy has the best chance of reaching that part.
    """
    if mdp.discount.max() < 1 and mdp.goal is None:
        return solve(mdp)
    trapped = cycles.closed_classes(chains.chain_of(mdp, mdp.uniform_policy)[0]) >= 0
    lost = mdp.terminal & (False if mdp.goal is None else ~mdp.goal)
    if not (trapped | lost).any():
        return solve(mdp)
    idle = np.asarray(_free_stays(mdp).any(1))
    safe = cycles.sure_to_end(cycles.with_stop(mdp, idle))[:, :-1]
    doomed = lost | ~(mdp.terminal | safe.any(1))
    if not doomed.any():
        return solve(mdp)
    if mdp.goal is None:
        if not (mdp.discount.min() < 1 or idle.any()):
            _refuse_endless(mdp, np.flatnonzero(trapped))
        _refuse_unless_losing(mdp.restricted(cycles.endless(mdp, mdp.available & doomed[:, None])))
    best = Solution(np.full(mdp.states, -1), np.zeros(mdp.states), None, 0.0, 0)
    if safe.any():
        best = solve(replace(mdp.restricted(safe), goal=None if mdp.goal is None else mdp.goal | doomed))
    escape = _towards(mdp, np.where(mdp.terminal, -1, mdp.available.argmax(1)), -1.0 * doomed, TOLERANCE)
    policy, values = np.where(doomed, escape, best.policy), np.where(doomed, -np.inf, best.values)
    return replace(best, policy=policy, values=values)


def _refuse_unless_losing(mdp: MDP) -> None:
    """Going round for ever is worth −∞ only if every way of doing so loses in the long run."""
    if (mdp.mean_reward > 0).any():
        gains = _average_reward(replace(mdp, average=True), POLICY_SWEEPS).gains
        assert gains is not None
        level = gains * mdp.mean_time.max() >= -100 * TOLERANCE * abs(mdp.mean_reward).max()
        _refuse_endless(mdp, np.flatnonzero(level & ~mdp.terminal))


def policy_iteration(mdp: MDP) -> Solution:
    """The optimal policy and values of `mdp`, under its own criterion."""
    return _average_reward(mdp, POLICY_SWEEPS) if mdp.average else _around_dead_ends(mdp, _by_policies)


def value_iteration(mdp: MDP) -> Solution:
    """The optimal policy and values of `mdp`, under its own criterion.

    Undiscounted sweeps can settle on values that no policy earns, oscillate, or take very long. In those
    cases the policy is evaluated exactly after every `VALUE_SWEEPS` of them.
    """
    return _average_reward(mdp, VALUE_SWEEPS) if mdp.average else _around_dead_ends(mdp, _by_sweeps)


def _by_policies(mdp: MDP) -> Solution:
    if _may_linger(mdp) or (values := _random_values(mdp, mdp.available)) is None:
        return _total_reward(mdp, POLICY_SWEEPS)
    return _iterate(mdp, backup(mdp, values)[0].argmax(1), values, POLICY_SWEEPS)


def _by_sweeps(mdp: MDP) -> Solution:
    if _may_linger(mdp):
        return _total_reward(mdp, VALUE_SWEEPS)
    values, discount = np.zeros(mdp.states), mdp.discount.max()
    # Under one discount, a change that all states share can be summed to its limit (MacQueen's bounds).
    extrapolates = mdp.discount.min() == discount < 1 and not mdp.terminal.any()
    for sweep in range(1, MAX_SWEEPS + 1):
        q, best = backup(mdp, values)
        change = best - values
        shared = (change.max() + change.min()) / 2 if extrapolates else 0.0
        if abs(change - shared).max() <= TOLERANCE * abs(best).max():
            best += shared and shared * discount / (1 - discount)
            return _solution(mdp, q.argmax(1), best, sweep)
        if discount == 1 and sweep == UNDISCOUNTED_SWEEPS:
            found = _total_reward(mdp, VALUE_SWEEPS)
            return replace(found, iterations=sweep + found.iterations)
        values = best
    raise UserError(f"value iteration did not converge in {MAX_SWEEPS:,} sweeps: use policy iteration")
