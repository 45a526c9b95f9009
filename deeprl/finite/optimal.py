"""Optimal control by sparse dynamic programming, under the discounted, total or average criterion."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.finite import chains, cycles
from deeprl.finite.average import howard
from deeprl.finite.chains import TOLERANCE
from deeprl.finite.improvement import (
    POLICY_SWEEPS,
    VALUE_SWEEPS,
    Solution,
    backup,
    evaluate,
    iterate,
    refuse_endless,
    solution,
    towards,
)
from deeprl.finite.mdp import MDP

MAX_SWEEPS = 1_000_000
UNDISCOUNTED_SWEEPS = 2000  # after which value iteration turns to exact evaluations
SLIGHT_RATE = 1e-7  # of discounting, over the longest step


def score(mdp: MDP, values: ndarray, gain: float | None) -> float:
    """One number for a policy: its gain, or its expected value at the start.

    `values` and `gain` are as `evaluate` returns them.
    """
    return mdp.at_start(values) if gain is None else gain


def gains_differ(gains: ndarray | None) -> bool:
    """Whether the long run depends on the first state, beyond rounding."""
    return gains is not None and bool(np.ptp(gains) > 1e-9 * abs(gains).max())


def _nearly_undiscounted(mdp: MDP) -> ndarray:
    """The best policy under a discount so slight that it is nearly the best without one."""
    discount = mdp.discount * np.exp(-SLIGHT_RATE * mdp.time / mdp.mean_time.max())
    slight = replace(mdp, discount=discount, average=False, goal=None)
    return _by_policies(slight).policy.clip(0)


def _average_reward(mdp: MDP, sweeps: int) -> Solution:
    """A policy on the way may linger for 1e16 steps, which cannot be solved. A discount skips past it."""
    values, gains = chains.bias_and_gain(mdp, mdp.uniform_policy)
    policy = backup(mdp, values, mdp.mean_reward - gains[:, None] * mdp.mean_time)[0].argmax(1)
    found = howard(mdp, policy, sweeps) or howard(mdp, _nearly_undiscounted(mdp), sweeps)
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
        return iterate(mdp, *_ending_policy(mdp, mdp.available), sweeps, must_end=True)
    stopping = cycles.with_stop(mdp, idle)
    trapped = cycles.closed_classes(chains.chain_of(mdp, mdp.uniform_policy)[0]) >= 0
    # At first it stops only where it must, so that distant rewards are felt at once.
    start = _ending_policy(stopping, np.column_stack([mdp.available, idle & trapped]))
    best = iterate(stopping, *start, sweeps, must_end=True)
    policy, values = best.policy, best.values
    if (stops := policy == mdp.actions).any():
        staying = cycles.reachable(chains.chain_of(mdp, stay.argmax(1))[0], stops)
        policy = np.where(staying, stay.argmax(1), policy)
        values = evaluate(mdp, policy, values)[0] if values[staying].any() else values
    return solution(mdp, policy, values, best.iterations)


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
            refuse_endless(mdp, np.flatnonzero(trapped))
        _refuse_unless_losing(mdp.restricted(cycles.endless(mdp, mdp.available & doomed[:, None])))
    best = Solution(np.full(mdp.states, -1), np.zeros(mdp.states), None, 0.0, 0)
    if safe.any():
        best = solve(replace(mdp.restricted(safe), goal=None if mdp.goal is None else mdp.goal | doomed))
    escape = towards(mdp, np.where(mdp.terminal, -1, mdp.available.argmax(1)), -1.0 * doomed, TOLERANCE)
    policy, values = np.where(doomed, escape, best.policy), np.where(doomed, -np.inf, best.values)
    return replace(best, policy=policy, values=values)


def _refuse_unless_losing(mdp: MDP) -> None:
    """Going round for ever is worth −∞ only if every way of doing so loses in the long run."""
    if (mdp.mean_reward > 0).any():
        gains = _average_reward(replace(mdp, average=True), POLICY_SWEEPS).gains
        assert gains is not None
        level = gains * mdp.mean_time.max() >= -100 * TOLERANCE * abs(mdp.mean_reward).max()
        refuse_endless(mdp, np.flatnonzero(level & ~mdp.terminal))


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
    return iterate(mdp, backup(mdp, values)[0].argmax(1), values, POLICY_SWEEPS)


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
            return solution(mdp, q.argmax(1), best, sweep)
        if discount == 1 and sweep == UNDISCOUNTED_SWEEPS:
            found = _total_reward(mdp, VALUE_SWEEPS)
            return replace(found, iterations=sweep + found.iterations)
        values = best
    raise UserError(f"value iteration did not converge in {MAX_SWEEPS:,} sweeps: use policy iteration")
