"""Any policy can be assessed, and the verdict gives its reasons."""

import json
import sys

import numpy as np
import polars as pl
import pytest

from deeprl import UserError, evaluate
from deeprl.evaluation import estimators
from deeprl.evaluation.assessment import assess
from deeprl.evaluation.estimators import DIRECT, NORMALISED, ROBUST

CANNOT_TELL = "the data cannot tell"
DOSES = ["high", "low", "none"]
WARD = {"env__columns": {"obs": ["fever", "ward"], "action": "dose"}, "env__terminates": "every_row"}


def rule(obs):
    return "high" if obs["Fever"] > 0 and obs[1] == "icu" else "low"


def ward(rows=3000):
    """Choosing as `rule` does pays 1 on average, and anything else 0."""
    rng = np.random.default_rng(0)
    fever, place, prob = rng.normal(size=rows), rng.choice(["icu", "day"], rows), np.array([0.2, 0.3, 0.5])
    action, best = rng.choice(3, rows, p=prob), np.where((fever > 0) & (place == "icu"), 0, 1)
    return pl.DataFrame(
        {"fever": fever, "ward": place, "dose": np.take(DOSES, action), "prob": prob[action]}
        | {
            "reward": rng.normal(action == best, 0.5),
            "advice": np.take(DOSES, best),
            "agrees": 1 * (action == best),
        }
        | {f"p_{k}": 1.0 * (best == k) for k in range(3)}
    )


@pytest.fixture
def file(tmp_path):
    def of(table):
        table.write_csv(tmp_path / "log.csv")
        return tmp_path / "log.csv"

    return of


def covers(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def failed(found):
    return [check["name"] for check in found["checks"] if check["passed"] is False]


@pytest.mark.parametrize(
    "candidate",
    [
        {"policy": rule},
        {"policy": lambda obs: {rule(obs): 1}},
        {"policy": lambda obs: [rule(obs) == dose for dose in DOSES]},
        {"policy": None, "action": "Advice"},
        {"policy": None, "probabilities": "p"},
        {"policy": None, "propensity": "agrees"},
    ],
)
def test_every_form_of_a_policy_gets_the_textbook_estimates(file, candidate):
    table = ward()
    found = assess(data=file(table), **candidate, **WARD)
    rho, estimates = table["agrees"] / table["prob"], found["estimates"]
    assert estimates["importance sampling"]["value"] == pytest.approx((rho * table["reward"]).mean())
    assert estimates[NORMALISED]["value"] == pytest.approx((rho * table["reward"]).sum() / rho.sum())
    assert covers(estimates[ROBUST], 1) and found["verdict"] == "better"
    assert (DIRECT in estimates) == ("propensity" not in candidate)


def test_importance_sampling_is_exact_in_states_that_one_half_of_the_log_lacks(file):
    table = ward().with_columns(ward=pl.int_range(pl.len()) // 500, fever=0)
    found, rho = assess(None, file(table), action="advice", **WARD), table["agrees"] / table["prob"]
    assert found["estimates"]["importance sampling"]["value"] == pytest.approx((rho * table["reward"]).mean())


def test_self_normalised_importance_sampling_over_two_steps():
    reward, rho = np.array([1.0, 2, 3, 4]), np.array([2.0, 0.5, 1, 3])
    steps = estimators.Steps(np.array([0, 0, 1, 1]), reward, np.array([0.5, 0, 0.5, 0]), np.ones(4), rho)
    first, second = (1 * 2 + 3 * 5) / (1 + 3), (0.5 * 2 + 3 * 4) / (0.5 + 3)
    found = estimators.estimate(steps, estimators.Fit(*np.ones((4, 1, 4))))
    assert found[NORMALISED].value == pytest.approx((first + second) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_intervals_cover_a_click_rate_of_half_a_percent(file, seed):
    """The candidate's item is shown about 250 times, and often never clicked."""
    rng, n = np.random.default_rng(seed), 10_000
    table = pl.DataFrame({"obs": rng.normal(size=n), "action": rng.integers(40, size=n), "prob": 1 / 40})
    table = table.with_columns(reward=rng.random(n) < 0.0046, fixed=seed)
    found = assess(None, file(table), action="fixed", env__terminates="every_row")
    assert all(covers(found["estimates"][name], 0.0046) for name in (DIRECT, NORMALISED, ROBUST))
    assert found["estimates"][DIRECT]["value"] < 0.01 and found["verdict"] == CANNOT_TELL


def test_the_verdict_is_about_the_action_that_is_exported(train, file):
    """The greedy action has a probability of 5%, and is the only bad one."""
    rng, n = np.random.default_rng(0), 6000
    action = rng.choice(25, n, p=[0.28] + [0.03] * 24)
    path = file(
        pl.DataFrame({"obs": 0.5, "action": action, "reward": action > 0, "terminated": np.arange(n) % 2})
    )
    fixed = {"algo__actor__lr": 0, "algo__actor__last_scale": 0, "algo__actor__bias": [0.234] + [0] * 24}
    results = train("offpac", "Log", env__path=path, algo__actor__trust=None, steps=100, **fixed)
    assert results.agent().probabilities([0.5])[0] == pytest.approx(0.05, abs=1e-3)
    deployed, noisy = (assess(results, path, discount=1, stochastic=noise) for noise in (False, True))
    assert (deployed["verdict"], noisy["verdict"]) == ("worse", "better")
    assert [x["estimates"][ROBUST]["value"] for x in (deployed, noisy)] == pytest.approx(
        [0, 0.95 * 1.5], abs=1e-3
    )


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (lambda obs: "double" if obs[0] > 0 else "low", "beyond the actions in the log"),
        (lambda obs: "high", "the logger ever makes only about"),
    ],
)
def test_a_policy_that_leaves_the_log_gets_no_verdict_and_no_interval(file, policy, words):
    table = ward().filter((pl.col("dose") != "high") | (pl.col("ward") == "icu"))
    found = assess(policy, file(table), **WARD)
    assert (found["verdict"], failed(found)) == (CANNOT_TELL, ["coverage"]) and words in found["reason"]
    assert found["estimates"][ROBUST]["low"] is None and "(no interval)" in str(found)


def test_each_failed_check_is_named(file):
    """Without its propensities, the logger is seen to follow the advice, which the observation lacks."""
    table = ward().filter((pl.col("agrees") == 1) | (pl.int_range(pl.len()) % 5 == 0)).drop("prob", "agrees")
    options = WARD | {"env__columns": {"obs": "ward", "action": "dose"}}
    found = assess(lambda place: "half", file(table), **options)
    assert failed(found) == ["coverage", "confounding"]
    assert "The confounding check failed: unused columns" in found["reason"]


def test_probabilities_that_do_not_fit_the_log_are_noticed(file):
    found = assess(rule, file(ward().with_columns(pl.col("prob") / 3)), **WARD)
    assert found["verdict"] == CANNOT_TELL and "probabilities seem wrong" in found["reason"]


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"policy": lambda obs: 1}, "chose 1, but the actions are high, low, none"),
        ({"policy": lambda obs: [0.5, 0.2, 0.1]}, "must sum to 1"),
        ({"policy": lambda obs: [0.5, 0.5]}, "neither an action nor a probability"),
        ({"policy": lambda obs: None}, "neither an action nor a probability"),
        ({"policy": None, "probabilities": ["p_0", "p_1"]}, "2 columns cannot be"),
        ({"policy": None, "action": "absent"}, "has no column absent"),
        ({"policy": rule, "action": "advice"}, "give one policy"),
        ({"policy": "absent"}, "not a run directory"),
        ({"policy": rule, "env__colums": {}}, "env.colums is not a setting"),
    ],
)
def test_bad_candidates_are_refused(file, candidate, message):
    with pytest.raises(UserError, match=message):
        assess(data=file(ward(100)), **candidate, **WARD)


def test_someone_elses_onnx_file_with_continuous_actions(file, tmp_path):
    from onnx import parser, save

    text = "g (float[N, 1] x) => (float[N, 1] y) {y = Neg(x)}"
    save(parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), tmp_path / "rule.onnx")
    obs, action = np.random.default_rng(0).uniform([[-1], [-2]], [[1], [2]], (2, 4000))
    table = pl.DataFrame({"obs": obs, "action": action, "reward": -((obs + action) ** 2), "prob": 0.25})
    path = file(table.with_columns(terminated=1))
    found = assess(tmp_path / "rule.onnx", path)
    assert found["estimates"] == assess(lambda x: -x, path)["estimates"]
    assert found["estimates"][ROBUST]["value"] == pytest.approx(0, abs=0.02) and found["verdict"] == "better"
    assert failed(assess(lambda x: 3 * x, path)) == ["coverage"]


def test_the_command_takes_a_function_and_draws(file, tmp_path, monkeypatch, capsys):
    (tmp_path / "my_rules.py").write_text("def never(obs): return 'none'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    settings = ["env.columns.obs=[fever,ward]", "env.columns.action=dose", "env.terminates=every_row"]
    monkeypatch.setattr(sys, "argv", ["", "my_rules:never", "--data", str(file(ward())), *settings, "--json"])
    evaluate.main()
    assert json.loads(capsys.readouterr().out)["verdict"] == "worse"
    assert (tmp_path / "assessment.png").read_bytes().startswith(b"\x89PNG")
