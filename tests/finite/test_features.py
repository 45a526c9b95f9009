"""PyTorch agents on MDPs with features, their rules, and interest in the start."""

import numpy as np
import polars as pl
import pytest
from helpers import SMALL, last, replay_of

import deeprl
from deeprl import UserError
from deeprl.envs.model import ModelSimulators, ModelTask
from deeprl.evaluation.on_model import flows
from deeprl.finite import exact, problems
from deeprl.finite.features import state_features
from deeprl.finite.files import read_mdp

LINEAR = {"algo__actor__hidden": [], "algo__actor__optimizer": "adam", "algo__actor__lr": 0.05}
QUICK = SMALL | {"behavior": "uniform", "steps": 400}


@pytest.fixture
def machine(tmp_path):
    """A machine of age k costs k a step, and 12 to replace. Its features come in another order."""
    edges = [(f"age {k}", "keep", f"age {min(k + 1, 9)}", 1, k) for k in range(10)]
    edges += [(f"age {k}", "=replace", "age 0", 1, 12) for k in range(1, 10)]
    pl.DataFrame(edges, ["state", "action", "next_state", "probability", "cost"], orient="row").write_csv(
        tmp_path / "machine.csv"
    )
    rows = "".join(f"age {k};{1000 + 100 * k},5;{'odd' if k % 2 else 'even'}\n" for k in range(9, -1, -1))
    (tmp_path / "features.csv").write_text(f"Machines\n\nState;Running Hours;parity\n{rows}")
    return {"env__path": tmp_path / "machine.csv", "env__features": tmp_path / "features.csv"}


@pytest.mark.parametrize("criterion", [{"env__discount": 0.9}, {"env__average": True}])
def test_a_threshold_rule_reaches_the_optimum(train, machine, criterion):
    given = QUICK | LINEAR | {"steps": 8000, "algo__actor__columns": ["running_hours"]}
    results = train("cofpac", "File", **machine, **criterion, **given)
    assert last(results, "eval/regret") < 0.03 * last(results, "eval/objective")
    agent = results.agent()
    rule = agent.rule()["=replace"]
    assert 1300 < -rule["1"] / rule["running_hours"] < 1700
    assert [agent({"running_hours": x, "parity": "odd"}) for x in (1100, 1900)] == ["keep", "=replace"]
    assert agent.value([1500.5, "odd"]) > 0  # a cost
    assert "'=replace" in (results.directory / "rule.csv").read_text()


def test_a_rule_gives_the_policys_own_odds_and_is_scored_exactly(train):
    columns = ["fare", "fare*time", "time*seats"]
    given = QUICK | LINEAR | {"env__seats": 3, "env__periods": 6, "algo__actor__columns": columns}
    results = train("cofpac", "Airline", **given)
    agent, mdp = results.agent(), deeprl.finite.airline.airline(3, 6)
    rule, states = agent.rule()["accept"], pl.DataFrame(mdp.features)
    odds = []
    for state in states.iter_rows(named=True):
        value = state | {f"fare={state['fare']}": 1, "1": 1}
        odds.append(
            sum(x * np.prod([value.get(name, 0) for name in term.split(" * ")]) for term, x in rule.items())
        )
    probabilities = agent.probabilities(states)
    assert np.log(probabilities[:, 1] / probabilities[:, 0]) == pytest.approx(odds, abs=1e-3)
    policy = np.eye(2)[1 * ((np.array(odds) > 0) & mdp.available[:, 1])]
    assert last(results, "eval/objective") == pytest.approx(exact.values(mdp, policy) @ mdp.start)


def test_a_rule_over_two_features_is_drawn(train):
    results = train("offpac", None, experiment="airline_rule", env__seats=3, env__periods=6, steps=400)
    assert (results.directory / "rule.png").read_bytes().startswith(b"\x89PNG")
    assert len(pl.read_csv(results.directory / "rule.csv")) == 8  # none for a period without a request


def test_the_simulator_discounts_each_edge_by_its_time(tmp_path):
    (tmp_path / "m.csv").write_text(
        "state,action,next_state,probability,reward,time\na,x,a,1,1,1\na,y,a,1,1,3\n"
    )
    task = ModelTask(read_mdp(str(tmp_path / "m.csv"), 0.8), True, None, False)
    simulators = ModelSimulators(task, 4000)
    simulators.reset(range(4000), range(4000))
    terminated = simulators.step(np.arange(4000)[:, None] % 2, np.ones(4000, bool))[1].reshape(-1, 2)
    assert task.discount * (1 - terminated.mean(0)) == pytest.approx([0.8, 0.8**3], abs=0.02)


@pytest.mark.parametrize("from_start", [False, True])
def test_sparse_flows_give_the_exact_emphasis(from_start):
    problem = problems.random_problem(0.9, termination=0.2)
    task = ModelTask(problem.mdp, False, None, from_start)
    d, _, w = flows(task, problem.behavior, problem.target, 0.9)
    interest = problem.mdp.start / d if from_start else np.ones(10)
    assert d / d.sum() == pytest.approx(problem.d, rel=1e-4)
    assert w / d == pytest.approx(exact.emphasis(problem.mdp, problem.target, problem.d, interest), rel=1e-3)


def test_interest_in_the_start_gives_the_ordinary_objective(train):
    results = train(
        "cofpac",
        "Random",
        env__interest="start",
        env__termination=0.2,
        algo__actor__stochastic=False,
        steps=200,
    )
    assert last(results, "eval/objective") == pytest.approx(last(results, "eval/return"))
    rows = replay_of(train("cofpac", "CartPole", env__interest="start", steps=400, **SMALL))
    assert np.array_equal(rows["interest"], rows["first"]) and 16 <= rows["first"].sum() < 100


def test_the_emphasis_network_carries_the_starts_interest_through_an_episode(train):
    fixed = {"algo__actor__lr": 0, "algo__actor__last_scale": 0, "algo__actor__bias": [0, -0.7]}
    small = {"env__seats": 12, "env__periods": 30, "algo__critic__hidden": [4], "steps": 40_000}
    results = train("cofpac", None, experiment="airline_rule", log__points=1, **small, **fixed)
    assert last(results, "error/emphasis") < 0.2


def test_features_in_an_npz_and_states_without_any(tmp_path):
    arrays = {"P": np.ones((2, 3, 3)) / 3, "R": np.ones((3, 2))}
    np.savez(path := str(tmp_path / "m.npz"), **arrays, Features=np.arange(6).reshape(3, 2))
    names, rows = state_features(read_mdp(path, 0.9))
    assert names.columns == ["feature_0", "feature_1"] and rows[2].tolist() == [4, 5]
    np.savez(path, **arrays)
    assert np.array_equal(state_features(read_mdp(path, 0.9))[1], np.eye(3))
    np.savez(path, **arrays, features=np.ones((2, 3)))
    with pytest.raises(UserError, match=r"shape \(3, F\)"):
        state_features(read_mdp(path, 0.9))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("state,x\nage 0,1\n", {}, "0 rows for state 'age 1'"),
        ("state,x\nage 11,1\n", {}, "'age 11' is not a state"),
        ("state,x\nage 0,1\nage 1,\n", {}, "row 3, column x"),
        (None, {"algo__actor__columns": ["hours"]}, "has hours, but takes running_hours, parity"),
        (None, {"env__features": "absent.csv"}, "neither a file nor an array"),
        (None, {"behavior": "weighted", "behavior__weights": [1]}, "each of the 2 actions"),
    ],
)
def test_bad_features_are_refused(train, machine, table, options, message):
    if table:
        machine["env__features"].write_text(table)
    with pytest.raises(UserError, match=message):
        train("cofpac", "File", env__discount=0.9, **QUICK | machine | options)
