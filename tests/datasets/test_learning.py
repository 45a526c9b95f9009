"""What is learned from mixed, multimodal and raw logs, and how the policy is then used."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from helpers import SMALL, weights

import deeprl
from deeprl import UserError
from deeprl.agents.regularizers import behavior_model
from deeprl.datasets.logs import read_log
from deeprl.datasets.transitions import transitions
from deeprl.runs.exporting import export

ROWS = 6000
QUICK = SMALL | {"algo__warmup": 16, "steps": 3000}


@pytest.fixture
def file(tmp_path):
    def of(name="log", **columns):
        pl.DataFrame(columns).write_parquet(path := tmp_path / f"{name}.parquet")
        return str(path)

    return of


def prepared(path, focus=None):
    log = read_log(path, action_low=-1, action_high=1)
    return transitions(log, np.ones(len(log.rows), bool), True, focus, 0.9)


def shifts(file, skilled, luck=0.0):
    """Shifts of 20 steps. The best action is half the observation, and a `skilled` operator knows it."""
    rng = np.random.default_rng(0)
    obs, shift = rng.uniform(-1, 1, ROWS + 1), np.arange(ROWS) // 20
    action = np.where(skilled(shift), obs[:-1] / 2 + rng.normal(0, 0.1, ROWS), rng.uniform(-1, 1, ROWS))
    reward = -abs(action - obs[:-1] / 2) + luck * rng.normal(size=ROWS)[shift]
    return file(
        obs=obs[:-1], action=action.clip(-1, 1), reward=reward, next_obs=obs[1:], episode=shift, terminated=0
    )


def test_the_skilled_operators_shifts_are_found(file):
    data = prepared(shifts(file, lambda shift: shift % 6 == 0))
    assert data.focus == pytest.approx(1 / 6, abs=0.01)
    assert np.mean(data.draws // 20 % 6 == 0) == pytest.approx(0.9, abs=0.02)


def test_lucky_shifts_are_not_taken_for_skilled_ones(file):
    assert prepared(shifts(file, lambda shift: shift >= 0, luck=1.0)).draws is None


def test_cloning_all_of_a_log_and_its_best_tenth(train, file):
    path = shifts(file, lambda shift: shift % 7 == 0)
    whole, best = (
        train("bc", "Log", env__path=path, algo__focus=share, **QUICK).policy() for share in (1, 0.1)
    )
    assert [whole(0.8)[0], best(0.8)[0]] == pytest.approx([0.4 / 7, 0.4], abs=0.08)


def test_two_modes_are_not_averaged(file):
    """Left of zero, the logger goes either way round an obstacle. Right of it, it goes straight."""
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, ROWS)
    action = (obs < 0) * rng.choice([-0.6, 0.6], ROWS) + rng.normal(0, 0.1, ROWS)
    data = prepared(file(obs=obs, action=action.clip(-1, 1), reward=0.0, terminated=1), focus=1.0)
    mean = (
        behavior_model(data.replay.layout.fields(data.replay.rows)["support"], False).mean[0, :-1, 0].numpy()
    )
    assert abs(mean[obs < -0.1] - np.median(mean[obs < -0.1])).mean() < 0.1
    assert abs(mean[obs < -0.1]).mean() == pytest.approx(0.6, abs=0.05) and abs(mean[obs > 0.1]).mean() < 0.05


@pytest.mark.parametrize("terminated", [0, 1])
def test_a_constant_in_the_rewards_changes_no_policy(train, file, terminated):
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=501), rng.integers(2, size=500)
    rows = {"obs": obs[:-1], "action": action, "next_obs": obs[1:], "terminated": terminated}
    plain, raised = (
        train(
            "cofpac",
            "Log",
            env__path=file(reward=c + (action == (obs[1:] > 0)), **rows),
            **QUICK | {"steps": 300},
        )
        for c in (0.0, 100.0)
    )
    assert weights(raised) == pytest.approx(weights(plain), abs=1e-3)
    gap = raised.agent().value([0.0]) - plain.agent().value([0.0])
    assert gap == pytest.approx(
        100 if terminated else 100 / (1 - raised.agent().metadata["discount"]), rel=1e-3
    )


def test_a_policy_takes_and_gives_what_stood_in_the_file(train, file, tmp_path):
    rng = np.random.default_rng(0)
    ward, bed, fever = (
        rng.choice(["icu", "day"], 2000),
        rng.choice([7, 40, 12], 2000),
        rng.normal(38, 1, 2000),
    )
    dose = rng.choice(["low", "high"], 2000)
    reward = 1.0 * ((dose == "high") == ((ward == "icu") | (bed == 40)))
    path = file(Ward=ward, bed_id=bed, fever=fever, dose=dose, reward=reward)
    columns = {"obs": ["ward", "bed_id", "fever"], "action": "dose"}
    results = train(
        "cofpac", "Log", env__path=path, env__columns=columns, env__terminates="every_row", **QUICK
    )
    agent, asked = results.agent(), [["icu", 7, 38.0], ["day", 40, 37.0], ["day", 12, 39.0]]
    frame, wanted = pl.DataFrame(asked, ["Ward", "bed_id", "fever"], orient="row"), ["high", "high", "low"]
    assert [*map(agent, asked)] == [*map(agent, frame.to_dicts())] == agent.act(frame).tolist() == wanted
    assert agent.q(asked, wanted) == pytest.approx([1, 1, 1], abs=0.25)
    with pytest.raises(UserError, match="does not know ward = 'night'"):
        agent(["night", 7, 38.0])

    export(agent, onnx := results.directory / "policy.onnx")
    numbered = np.float32([[1, 7, 38], [0, 40, 37], [0, 12, 39]])  # text by its place in the sorted labels
    session = onnxruntime.InferenceSession(onnx)
    assert session.run(None, {"observation": numbered})[0].tolist() == [0, 0, 1]
    assert '"actions": ["high", "low"]' in session.get_modelmeta().custom_metadata_map["deeprl"]
    found = deeprl.assess(onnx, path, env__columns=columns, env__terminates="every_row")
    assert found["verdict"] == "better" and found["estimates"] == deeprl.assess(results, path)["estimates"]


def test_the_value_of_the_start_is_estimated(file):
    """Taking action 1 at each of five steps earns 5 from the start, and 3 from a step drawn uniformly."""
    rng = np.random.default_rng(0)
    obs, action, step = rng.normal(size=4000), rng.integers(2, size=4000), np.arange(4000) % 5
    path = file(obs=obs, action=action, reward=action, prob=0.5, terminated=step == 4)
    found = deeprl.assess(lambda obs: 1, path, discount=1, env__interest="start")["estimates"]
    assert [found[name]["value"] for name in ("doubly robust", "emphasis-weighted")] == pytest.approx(
        [5, 5], rel=0.15
    )


def test_a_states_id_is_all_that_the_policy_needs(train, file):
    rng = np.random.default_rng(0)
    state, action, best = rng.integers(20, size=3000), rng.integers(3, size=3000), rng.integers(3, size=20)
    path = file(obs=10 * state, action=action, reward=1.0 * (action == best[state]), terminated=1)
    agent = train("cofpac", "Log", env__path=path, **QUICK).agent()
    assert agent.act(10 * np.arange(20)).tolist() == best.tolist() and agent(70) == best[7]
