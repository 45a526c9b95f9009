"""Under each criterion, `solve` agrees with a linear program, and its policy earns its values.

Run this file as a script, with a count, to check more problems than the suite does.
"""

import sys
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import linprog

import deeprl

INFEASIBLE, UNBOUNDED = 2, 3


def problem(seed):
    """(A, S, S) probabilities, and (S, A) rewards and times. Few distinct numbers make many ties."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(3, 13), rng.integers(2, 4)
    splits = [[[1.0]], [[1.0], [0.5, 0.5]], [[1.0], [0.1, 0.2, 0.7]]][rng.integers(3)]
    here, there = np.indices((states, states))
    allowed = [
        there >= 0,
        there % 3 == (here + 1) % 3,  # periodic
        there // 3 >= here // 3,  # one-way doors between rooms
        abs(there - here) <= 1,
    ][seed % 4]
    P = np.zeros((actions, states, states))
    for s, a in np.ndindex(states - rng.integers(3), actions):  # the rest are terminal
        if a == s % actions or rng.random() < 0.8:
            split = splits[rng.integers(len(splits))]
            np.add.at(P[a, s], rng.choice(np.flatnonzero(allowed[s]), len(split)), split)
    rewards = [[0, 0, -1], [0, -1, -1, -2], [-1, -2, -3.5]][rng.integers(3)]
    R = rng.choice(rewards, (states, actions)) + 3.0 * (rng.random((states, actions)) < 0.1)
    return P, R, rng.choice([1, 1, 2.5], R.shape) if rng.random() < 0.5 else np.ones(R.shape)


def least(cost, A, b, bounds):
    """Minimise cost · x, where A x ≥ b."""
    return linprog(cost, -A, -b, bounds=bounds, options={"presolve": False})


def pairs(P):
    """The available states and actions, and each pair's own state as a row."""
    a, s = np.nonzero(P.any(2))
    return s, a, np.eye(P.shape[1])[s]


def zero_if_terminal(P):
    return [(None, None) if live else (0, 0) for live in P.any((0, 2))]


def long_run(P, policy):
    """A policy's chain, and where it spends its steps in the long run."""
    chain = P[policy, np.arange(len(policy))]
    return chain, np.linalg.matrix_power((np.eye(len(chain)) + chain) / 2, 2**22)


def taken(array, policy):
    return np.where(policy >= 0, array[np.arange(len(policy)), policy], 0)


def discounted(P, R, T, method):
    (s, a, own), found = pairs(P), deeprl.solve(P, R, 0.95, T=T, method=method)
    best = least(np.ones(len(R)), own - 0.95 ** T[s, a, None] * P[a, s], R[s, a], zero_if_terminal(P)).x
    chain = 0.95 ** taken(T, found.policy)[:, None] * long_run(P, found.policy)[0]
    earned = np.linalg.solve(np.eye(len(R)) - chain, taken(R, found.policy))
    return found.values, best, earned, "solved"


def horizon(P, R, T, method, periods=4):
    (s, a, own), earned = pairs(P), [T[:, 0] * P.any((0, 2))]
    found = deeprl.solve(P, R, horizon=periods, final_values=earned[0])
    A = np.kron(np.eye(periods, periods + 1), own) - np.kron(np.eye(periods, periods + 1, 1), P[a, s])
    bounds = zero_if_terminal(P) * periods + [(x, x) for x in earned[0]]
    best = least(np.ones(len(bounds)), A, np.tile(R[s, a], periods), bounds).x
    for policy in found.policy[::-1]:
        earned.insert(0, taken(R, policy) + long_run(P, policy)[0] @ earned[0])
    return found.values.ravel(), best[: -len(R)], np.ravel(earned[:-1]), "solved"


def average(P, R, T, method):
    """Puterman's multichain program, with times: g ≥ P g and g t + h ≥ r + P h."""
    (s, a, own), found = pairs(P), deeprl.solve(P, R, average=True, T=T, method=method)
    A = np.block([[own - P[a, s], 0 * own], [T[s, a, None] * own, own - P[a, s]]])
    best = least(np.repeat([1, 0], len(R)), A, np.append(0 * s, R[s, a]), zero_if_terminal(P) * 2).x
    (chain, limit), reward, time = long_run(P, found.policy), taken(R, found.policy), taken(T, found.policy)
    earned = limit @ (limit @ reward / np.maximum(limit @ time, 1e-9))
    assert found.values == pytest.approx(reward - found.gains * time + chain @ found.values, abs=1e-8)
    return found.gains, best[: len(R)], earned, "multichain" if np.ptp(earned) > 1e-6 else "solved"


def total(P, R, T, method, goal=None):
    """Values are the least v ≥ r + P v that is not negative where one may stay for nothing.

    Only endings and one state may pay, or most problems would be unbounded.
    """
    states, given = np.arange(len(R)), P
    if goal is None:
        R = np.where(P[..., ~P.any((0, 2))].any(2).T | (states[:, None] == 4), R, np.minimum(R, 0))
        free = np.ones(len(R), bool)
        for _ in states:
            free = (P.any(2) & (R.T == 0) & (P @ ~free == 0)).any(0)
        bounds = [(0, None) if stays else bound for stays, bound in zip(free, zero_if_terminal(P))]
    else:
        P, bounds = P * (states != goal)[:, None], [(0, 0) if k == goal else (None, None) for k in states]
    s, a, own = pairs(P)
    program = own - P[a, s], R[s, a], bounds
    joint = least(np.ones(len(R)), *program)
    try:
        found = deeprl.solve(given, R, 1, goal=goal, method=method)
    except deeprl.UserError:
        # Some cycle pays, or its gains and losses cancel, or nothing ever ends.
        raised = least(0 * states, program[0], R[s, a] + 1e-3 * (R[s, a] > 0), [(None, None)] * len(R))
        trapped = goal is None and not (free.any() or P[..., ~P.any((0, 2))].any())
        assert raised.status == INFEASIBLE or trapped or not P.any()
        return 0, 0, 0, "refused"
    (chain, limit), reward, best = long_run(P, found.policy), taken(R, found.policy), joint.x
    earned = np.linalg.solve(np.eye(len(R)) - chain + limit, reward)
    if goal is None:
        assert joint.status != INFEASIBLE
        earned[limit @ abs(reward) > 1e-9] = -np.inf
    else:
        earned[np.linalg.solve(np.eye(len(R)) - chain + limit, states == goal) < 1 - 1e-7] = -np.inf
    if joint.status:  # a state is a dead end if its own value has no lower bound
        alone = [least(1.0 * (states == k), *program) for k in states]
        best = [-np.inf if x.status == UNBOUNDED else x.fun for x in alone]
    return found.values, best, earned, "dead ends" if joint.status else "solved"


def goal(P, R, T, method):
    return total(P, np.minimum(R, 0), T, method, goal=len(R) - 1)


def check(criterion, count):
    """How many problems of each kind were checked. The methods take turns, four problems at a time."""
    kinds = Counter()
    for seed in range(count):
        values, best, earned, kind = criterion(*problem(seed), ("policy", "value")[seed // 4 % 2])
        assert values == pytest.approx(best, abs=1e-6), seed
        assert values == pytest.approx(earned, abs=1e-6), seed
        kinds[kind] += 1
    return kinds


KINDS = {
    discounted: {"solved"},
    horizon: {"solved"},
    average: {"solved", "multichain"},
    total: {"solved", "dead ends", "refused"},
    goal: {"solved", "dead ends"},
}


@pytest.mark.parametrize("criterion", KINDS)
def test_random_problems(criterion):
    assert set(check(criterion, 40)) >= KINDS[criterion]


if __name__ == "__main__":
    for criterion in KINDS:
        print(criterion.__name__, dict(check(criterion, int(sys.argv[1]))))
