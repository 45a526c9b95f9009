"""No verdict rests on a confounded log, on trained episodes, or on estimates that disagree."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import deeprl
from deeprl.datasets.logs import read_log
from deeprl.evaluation import assessment, estimators
from deeprl.evaluation.confounding import hidden_cause
from deeprl.evaluation.verdict import assess as judge

CANNOT_TELL = "the data cannot tell"
ACTION, EPISODE = pl.col("action"), pl.col("episode")


def heater(drift=0.995, noise=0.02, steer=lambda x, load: load - 0.5 * x, episodes=150, length=60):
    """The load cools the room, and the valve is set by `steer`."""
    rng, steps = np.random.default_rng(0), []
    x, load = rng.normal(0, 0.3, (2, episodes))
    for _ in range(length):
        action = steer(x, load) + rng.normal(0, noise, episodes)
        after = 0.95 * x + 0.3 * (action - load) + rng.normal(0, 0.02, episodes)
        row = {"obs_0": x, "action": action, "reward": -(after**2) - action**2, "next_obs_0": after}
        steps.append(pl.DataFrame(row | {"episode": np.arange(episodes), "terminated": 0, "load": load}))
        x, load = after, drift * load + rng.normal(0, 0.3 * (1 - drift**2) ** 0.5, episodes)
    return pl.concat(steps).sort("episode", maintain_order=True)


def with_setpoint(table):
    setpoint = (EPISODE * 12.9898).sin()
    return table.with_columns(obs_1=setpoint, next_obs_1=setpoint, action=ACTION + 2 * setpoint.abs())


def with_harmless_columns(table):
    row, noise = pl.int_range(pl.len()), np.random.default_rng(1).normal(0, 0.03, (2, len(table)))
    return table.with_columns(
        id=row.hash().cast(pl.String) + "x",
        timestamp=1.7e9 + row,
        effort=ACTION**2,
        measured_valve=ACTION + noise[0],
        warming=pl.col("next_obs_0") - pl.col("obs_0"),
        fuel=0.5 * ACTION + noise[1],
        reward=-(pl.col("next_obs_0") ** 2) - 0.5 * ACTION - noise[1],
        remark=None,
    )


@pytest.fixture
def cause(tmp_path):
    def of(table):
        table.write_csv(tmp_path / "log.csv")
        return hidden_cause(read_log(str(tmp_path / "log.csv"), keep_unused=True))

    return of


@pytest.mark.parametrize(
    "table",
    [
        heater(),
        heater(noise=0.3),
        heater(drift=1, episodes=20),
        heater(length=1000, episodes=1).with_columns(episode=pl.int_range(pl.len()).clip(0, 5)),
        heater(noise=0.2).with_columns((ACTION > 0).cast(int)),
        with_setpoint(heater()),
    ],
)
def test_earlier_rows_reveal_a_hidden_cause(cause, table):
    assert cause(table.drop("load")).startswith("earlier rows predict the action")


@pytest.mark.parametrize(
    "table",
    [
        heater(),
        heater(drift=0),
        heater(drift=0, noise=0.2).with_columns(
            load=pl.when(pl.col("load") > 0).then(pl.lit("high")).otherwise(pl.lit("low"))
        ),
    ],
)
def test_an_unused_cause_is_named(cause, table):
    assert cause(table).startswith("unused columns (load) predict the action")


@pytest.mark.parametrize(
    "table",
    [
        heater(steer=lambda x, _: -np.sign(x) * 0.3),
        heater(steer=lambda x, _: 0.1 * np.sin(40 * x) - x, noise=0.005),
        heater(steer=lambda x, _: 0 * x, noise=0.3),
        heater().rename({"load": "obs_1"}).drop("next_obs_0"),
        with_harmless_columns(heater(steer=lambda x, _: -x, noise=0.1)),
    ],
)
def test_a_logger_that_acts_on_the_observation_alone_passes(cause, table):
    assert cause(table) is None


@pytest.mark.parametrize(
    ("v", "q", "m", "verdict"),
    [
        (1.5, 1.0, 1.0, "better"),
        (1.5, 1.0, 0.5, CANNOT_TELL),  # the emphasis-weighted estimate finds a loss
        (9.0, 8.8, 1.0, CANNOT_TELL),  # the direct one finds forty times the doubly robust one's gain
        (0.5, 1.0, 1.0, "worse"),
        (0.5, 1.0, 2.0, CANNOT_TELL),
    ],
)
def test_contradictory_estimates_give_no_verdict(v, q, m, verdict):
    ones, reward = np.ones((1, 400)), np.random.default_rng(0).normal(1, 0.1, 400)
    steps = estimators.Steps(np.arange(400), reward, 0 * reward, ones[0], ones[0])
    found = judge(steps, estimators.Fit(v * ones, q * ones, 0 * ones, m * ones))
    assert found.verdict == verdict and ("contradict" in found.reason) == (verdict == CANNOT_TELL)


def choices(episodes=200, length=20, sticky=False):
    """Three states, and action 1 pays. A `sticky` logger keeps to a mood that the log does not show."""
    rng, n = np.random.default_rng(0), episodes * length
    obs, mood = rng.integers(3, size=(episodes, length + 1)), rng.choice([0.1, 0.9], episodes).repeat(length)
    action = (rng.random(n) < (mood if sticky else 0.5)).astype(int)
    return pl.DataFrame(
        {"obs": obs[:, :-1].ravel(), "action": action, "reward": action + rng.normal(0, 0.1, n)}
        | {
            "next_obs": obs[:, 1:].ravel(),
            "terminated": 0,
            "episode": np.arange(n) // length,
            "operator": "Ann",
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run whose policy prefers action 1. Its log has gone."""
    folder = tmp_path_factory.mktemp("trained")
    choices().write_csv(folder / "log.csv")
    fixed = {"algo__actor__lr": 0, "algo__actor__last_scale": 0, "algo__actor__bias": [0, 2], "steps": 100}
    quick = {"workers": 1, "log__progress": False, "log__points": 1}
    results = deeprl.run(
        "offpac", "Log", directory=folder / "run", env__path=folder / "log.csv", **fixed, **quick
    )
    (folder / "log.csv").unlink()
    return results


@pytest.fixture
def assess(trained, tmp_path):
    def on(table, directory=trained.directory):
        table.write_parquet(tmp_path / "data.parquet")
        return assessment.assess(directory, tmp_path / "data.parquet", discount=0.9)

    return on


def test_a_confounded_log_gets_no_verdict(assess):
    assert assess(choices())["verdict"] == "better"
    found = assess(choices(sticky=True))
    assert found["verdict"] == CANNOT_TELL and "earlier rows predict the action" in found["reason"]


def test_rows_that_cannot_be_joined_into_episodes_get_no_verdict(assess):
    found = assess(choices(episodes=300).drop("episode").sample(fraction=1, shuffle=True, seed=0))
    assert found["verdict"] == CANNOT_TELL and "episodes cannot be followed" in found["reason"]


def test_the_run_knows_its_episodes_without_its_log(assess):
    assert assess(choices().filter(EPISODE > 0))["episodes"] == 40
    found = assess(choices().filter(EPISODE.is_between(1, 30)))
    assert (found["episodes"], found["verdict"]) == (6, CANNOT_TELL)


def test_a_run_without_a_record_gets_a_verdict_only_where_its_rows_are_known(assess, trained, tmp_path):
    old = shutil.copytree(
        trained.directory, tmp_path / "old", ignore=shutil.ignore_patterns("trained_on.npz")
    )
    found, copy = assess(choices(), old), choices().filter(EPISODE > 0)
    assert (found["episodes"], found["verdict"]) == (40, "better")
    found = assess(copy, old)
    assert found["verdict"] == CANNOT_TELL and "may have been trained on" in found["reason"]
    choices().write_csv(original := trained.directory.parent / "log.csv")
    found = assess(copy, old)
    original.unlink()
    assert (found["episodes"], found["verdict"]) == (40, "better")


def test_both_outputs_list_the_columns(assess, trained):
    for text in (json.dumps(trained["notes"]), str(assess(choices()))):
        assert "obs = obs; action = action" in text and "Unused columns: operator." in text
