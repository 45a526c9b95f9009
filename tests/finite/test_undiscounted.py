"""At a discount of 1, the printed policy is optimal and earns the printed values."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deeprl import UserError
from deeprl.finite import chains, listing, optimal
from deeprl.finite.mdp import MDP

both = pytest.mark.parametrize("solve", [optimal.value_iteration, optimal.policy_iteration])


@pytest.fixture(autouse=True)
def promptly(monkeypatch):
    """A solver that goes round in circles fails, and does not hang."""
    backup, calls = optimal.backup, itertools.count()

    def counted(*arguments):
        assert next(calls) < 20_000, "the solver does not end"
        return backup(*arguments)

    for module in ("optimal", "improvement", "average"):
        monkeypatch.setattr(f"deeprl.finite.{module}.backup", counted)


def parsed(rows, **options):
    state, action, following, p, r = zip(*(row.split(",") for row in rows.split()))
    states, actions = list(dict.fromkeys(state + following)), list(dict.fromkeys(action))
    s, a, j = [*map(states.index, state)], [*map(actions.index, action)], [*map(states.index, following)]
    return MDP.from_edges(states, actions, s, a, j, np.float64(p), np.float64(r), 1.0, **options)


def earned(P, R, policy):
    """A policy's totals, and its highest reward a step in the long run.

    A total is −∞ where the policy may lose for ever, and NaN where it may be paid for ever otherwise.
    """
    states = np.arange(len(R))
    chain, reward = P[policy, states], R[states, policy]
    limit = np.linalg.matrix_power((np.eye(len(R)) + chain) / 2, 2**16)
    total, gain = np.linalg.solve(np.eye(len(R)) - chain + limit, reward), limit @ reward
    total[limit @ abs(reward) > 1e-9] = -np.inf
    return np.where(limit @ (abs(reward) * (gain > -1e-9)) > 1e-9, np.nan, total), gain.max()


@st.composite
def tied_mdps(draw):
    """(A, S, S) probabilities and (S, A) rewards. The last state is terminal, and may be out of reach."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    states, actions = draw(st.integers(2, 5)), draw(st.integers(2, 3))
    rewards = draw(st.sampled_from([[0, 0, 0, 1], [0, 0, -1], [0, 0, -1, -1, 1], [0, 0, -0.3, -0.1, 0.1]]))
    splits = draw(st.sampled_from([[[1.0]], [[1.0], [0.5, 0.5]], [[1.0], [0.1, 0.2, 0.7]]]))
    P, R = np.zeros((actions, states, states)), np.zeros((states, actions))
    for s, a in np.ndindex(states - 1, actions):
        if a == s % actions or rng.random() < 0.85:
            split = splits[rng.integers(len(splits))]
            np.add.at(P[a, s], rng.integers(states, size=len(split)), split)
            R[s, a] = rng.choice(rewards) + (rng.integers(-2, 3) if P[a, s, -1] else 0)
    return P, R


@both
@settings(max_examples=150)
@given(tied_mdps(), st.booleans())
def test_against_every_policy(solve, arrays, minimize):
    P, R = arrays
    mdp = MDP.from_arrays(P, -R if minimize else R, 1.0, minimize=minimize)
    choices = [np.flatnonzero(row) if row.any() else [0] for row in P.any(2).T]
    totals, gains = zip(*(earned(P, R, np.array(policy)) for policy in itertools.product(*choices)))
    optimum = np.fmax.reduce(totals)
    undefined = np.isnan(totals).any(0) & ~np.isfinite(optimum)
    can_end = P[..., -1].any() or np.isfinite(optimum[:-1]).any()
    if max(gains) > 1e-9 or undefined.any() or not can_end:
        with pytest.raises(UserError, match="for ever"):
            solve(mdp)
    else:
        best = solve(mdp)
        assert best.values == pytest.approx(optimum, abs=1e-7)
        assert earned(P, R, best.policy)[0] == pytest.approx(optimum, abs=1e-7)


@both
@pytest.mark.parametrize(
    ("rows", "actions", "values"),
    [
        ("A,wait,A,1,0 A,go,G,1,1", ["go"], [1, 0]),
        ("A,go,G,1,-1 A,wait,A,1,0", ["wait"], [0, 0]),
        ("A,wait,A,1,0 A,borrow,B,1,5 B,repay,G,1,-3", ["borrow", "repay"], [2, -3, 0]),
        ("A,pay,A,1,-1 A,wait,A,1,0", ["wait"], [0]),
        ("A,buy,B,1,-1 A,quit,G,1,0 B,sell,A,1,1 B,quit,G,1,0", ["quit", "sell"], [0, 1, 0]),
        ("A,bet,A,0.1,-9 A,bet,B,0.3,1 A,bet,C,0.6,1 B,x,A,1,0 C,x,A,1,0", ["bet", "x", "x"], [0, 0, 0]),
        ("A,wait,A,1,0 A,try,A,0.999999,0 A,try,G,0.000001,1", ["try"], [1, 0]),
        ("A,wait,A,1,-1e-15 A,go,G,1,1", ["go"], [1, 0]),
        ("A,wait,A,1,-0.001 A,go,G,1,-500", ["go"], [-500, 0]),
        ("A,try,A,0.999999,0 A,try,G,0.000001,1", ["try"], [1, 0]),
    ],
)
def test_waiting_and_going(solve, rows, actions, values):
    mdp = parsed(rows)
    best = solve(mdp)
    assert [mdp.action_names[a] for a in best.policy if a >= 0] == actions
    assert best.values == pytest.approx(values)


@both
@pytest.mark.parametrize(("slip", "step"), [(0, 0), (0.2, 0), (0, -1e-5)])
def test_a_long_corridor(solve, slip, step):
    n = 5000
    s, a, slips = np.indices((n, 3, 2)).reshape(3, -1)
    following = np.maximum(s + np.array([0, -1, 1])[a] * (1 - 2 * slips), 0)
    p, reward = np.where(slips, slip, 1 - slip), (following == n) + step * (a > 0)
    mdp = MDP.from_edges(n + 1, ["wait", "left", "right"], s, a, following, p, reward, 1.0)
    best = solve(mdp)
    assert best.iterations < 5
    assert best.values[:n] == pytest.approx(1 + step * (n - np.arange(n)))
    assert optimal.evaluate(mdp, best.policy)[0] == pytest.approx(best.values)


@pytest.mark.parametrize("discount", [0.9, 1.0, None])
def test_inexact_solves_cannot_keep_policy_iteration_going(monkeypatch, discount):
    """Every policy that ends is worth the same, so only the errors choose between actions."""
    rng, solve = np.random.default_rng(0), chains.linear_solve
    monkeypatch.setattr(chains, "linear_solve", lambda *x: solve(*x) * rng.normal(1, 1e-7, len(x[1])))
    P = rng.dirichlet(np.ones(40), (3, 40))
    R = np.ones_like(P)
    if discount == 1:
        P[0], P[:, -1], R[..., :-1] = np.eye(40)[rng.integers(39, size=40)], 0, 0
    elif discount is None:
        height = rng.normal(size=40)
        R += height - height[:, None]
    best = optimal.policy_iteration(MDP.from_arrays(P, R, discount, average=discount is None))
    assert (best.gain or best.values[:-1]) == pytest.approx(10 if discount == 0.9 else 1, rel=1e-5)


def test_a_learned_policy_is_listed_with_what_it_earns(tmp_path):
    mdp = parsed("A,wait,A,1,0 A,go,G,1,1")
    run = {"seed": 0, "policy": [0, -1], "values": [1.0, 0.0], "visits": [9, 0]}
    text = listing.describe_run(mdp, optimal.value_iteration(mdp), run, tmp_path)
    row = dict(zip(*map(str.split, text.splitlines()[1:3])))
    assert (row["action"], row["value"], row.get("earned_value")) == ("wait", "1", "0")
