import re
import shlex
import sys

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, output, weights

import deeprl
from deeprl.datasets.loading import MODELLED
from deeprl.evaluation.assessment import assess
from deeprl.evaluation.estimators import returns_to_go

sys.path.insert(0, str(ROOT / "scripts"))


def test_returns_to_go():
    assert returns_to_go(np.array([1, 2, 4, 8, 16]), np.array([0.5, 0.5, 0, 0.5, 0])).tolist() == [
        3,
        4,
        4,
        16,
        16,
    ]


def test_doubly_robust_intervals_cover_and_beat_importance_sampling():
    from offline_study import finite_trials

    coverage, robust_error, sampling_error = finite_trials(range(200))
    assert coverage >= 0.88 and robust_error < sampling_error


def bandit_log(path, centre, spread, with_propensities=True):
    """Episodes of two steps. The reward rises with the action, so only the data's support holds it back."""
    rng, n = np.random.default_rng(0), 4000
    action, obs = rng.normal(centre, spread, n).clip(-1, 1), rng.random(n + 1)
    table = {
        "obs_0": obs[:-1],
        "action_0": action,
        "reward": action,
        "next_obs_0": obs[1:],
        "terminated": np.arange(n) % 2,
    }
    if with_propensities:
        table["log_prob"] = -0.5 * ((action - centre) / spread) ** 2 - np.log(spread * (2 * np.pi) ** 0.5)
    pl.DataFrame(table).write_csv(path)
    return {"env__path": path, "env__action_low": -1, "env__action_high": 1, "steps": 8000}


@pytest.mark.parametrize("algo", ["cofpac", "td3"])
def test_the_policy_keeps_to_a_narrow_log(train, tmp_path, algo):
    options = bandit_log(tmp_path / "log.csv", -0.5, 0.1)
    assert -0.48 < train(algo, "Log", **options).policy()([0.5])[0] < -0.3
    assert train(algo, "Log", algo__actor__trust=None, **options).policy()([0.5])[0] > -0.2


def test_where_the_rewards_say_nothing_the_policy_copies_the_logger(train, tmp_path):
    options = bandit_log(tmp_path / "log.csv", 0.0, 0.05, with_propensities=False)
    steered = {"action_0": pl.col("action_0") + 1.4 * pl.col("obs_0") - 0.7, "reward": 1.0, "terminated": 0}
    pl.read_csv(tmp_path / "log.csv").with_columns(**steered).write_csv(tmp_path / "log.csv")
    policy = train("cofpac", "Log", **options).policy()
    assert [policy([x])[0] for x in (0.1, 0.5, 0.9)] == pytest.approx([-0.56, 0, 0.56], abs=0.03)


@pytest.mark.parametrize(
    ("with_propensities", "sign", "verdict"), [(True, 1, "better"), (False, -1, "worse")]
)
def test_estimates_and_verdicts(train, tmp_path, with_propensities, sign, verdict):
    fixed = {"algo__actor__lr": 0, "algo__actor__last_scale": 0, "algo__actor__bias": [sign * 0.3]}
    options = bandit_log(tmp_path / "log.csv", 0.0, 0.3, with_propensities) | fixed | {"steps": 100}
    results = train("offpac", "Log", **options)
    assert results["propensities"] == ("logged" if with_propensities else "fitted")
    found = assess(results, tmp_path / "log.csv", discount=0.9)
    truth = sign * np.tanh(0.3) * (1.9 + 1) / 2
    assert (found["verdict"], found["episodes"], MODELLED in found["notes"]) == (
        verdict,
        400,
        not with_propensities,
    )
    for name, tolerance in (("direct", 0.03), ("doubly robust", 0.03), ("emphasis-weighted", 0.15)):
        assert found["estimates"][name]["value"] == pytest.approx(truth, abs=tolerance)


def test_held_out_episodes_are_never_trained_on_and_a_changed_log_is_noticed(train, tmp_path):
    path = tmp_path / "log.csv"
    options = bandit_log(path, 0.0, 0.3) | {"steps": 600}
    before = train("cofpac", "Log", **options)
    held_out = pl.int_range(pl.len()) // 2 % 5 == 4
    pl.read_csv(path).with_columns(reward=pl.when(held_out).then(99.0).otherwise("reward")).write_csv(path)
    assert np.array_equal(weights(train("cofpac", "Log", **options)), weights(before))
    with pytest.raises(deeprl.UserError, match="has changed"):
        deeprl.run(resume=before.directory)


@pytest.fixture
def held_out(monkeypatch):
    """The number of episodes that an assessment uses, which does not depend on how well the networks fit."""
    monkeypatch.setattr("deeprl.evaluation.neural_fit.UPDATES", 1)
    return lambda results, path: assess(results, path)["episodes"]


def test_trained_episodes_are_recognised_in_a_filtered_and_reordered_copy(train, tmp_path, held_out):
    results = train("offpac", "Log", **bandit_log(tmp_path / "log.csv", 0.0, 0.3) | {"steps": 100})
    copy = pl.read_csv(tmp_path / "log.csv").with_columns(episode=pl.int_range(pl.len()) // 2)
    copy.filter(pl.col("episode") >= 500).sort("episode", descending=True, maintain_order=True).write_parquet(
        tmp_path / "copy.parquet"
    )
    assert held_out(results, tmp_path / "copy.parquet") == 1500 // 5


def test_a_warm_start_knows_what_its_source_was_trained_on(train, tmp_path, held_out):
    options = bandit_log(tmp_path / "log.csv", 0.0, 0.3) | {"steps": 100}
    first = train("offpac", "Log", env__holdout=0.1, **options)
    second = train("offpac", "Log", env__holdout=0.5, init=first.directory, **options)
    assert held_out(second, tmp_path / "log.csv") == 200


def test_a_grid_without_a_simulator_is_ranked_by_the_actors_objective(train, tmp_path):
    results = train(
        "offpac",
        "Log",
        algo__actor__lr=[0, 0.007],
        **bandit_log(tmp_path / "log.csv", 0.0, 0.3) | {"steps": 3000},
    )
    assert results.policy().run == 1 and results.policy()([0.5]) > 0.1


def test_the_guide_runs(tmp_path):
    """On a shorter log, and for fewer steps."""
    page, printed = (ROOT / "docs" / "logs.md").read_text(), ""
    guide = re.search(r"## From a CSV.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    for line in guide.replace("50000", "15000").replace("env=Log", "env=Log steps=12000").splitlines():
        _, _, module, *arguments = shlex.split(line)
        printed += output(module.removeprefix("deeprl."), *arguments, cwd=tmp_path)
    assert "Verdict: better" in printed and list(tmp_path.glob("**/policy.onnx"))
