import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, job, last
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from deeprl.finite import exact, problems
from deeprl.streaming.linear import LinearLearner

small_problems = st.builds(
    problems.random_problem,
    discount=st.just(0.7),
    states=st.integers(3, 6),
    actions=st.just(2),
    termination=st.sampled_from([0.0, 0.2]),
    seed=st.integers(0, 10_000),
    features=st.just(2),
)
BASE = {
    name: job(f"algo={name}", "env=Fork").algo
    for name in ("gem", "gq2", "gtd2", "linear_cofpac", "linear_offpac")
}


def learner(algo, problem, runs=8, **changes):
    return LinearLearner(replace(BASE[algo], **changes), problem, range(runs))


@given(small_problems, st.sampled_from([0.01, 0.1]))
def test_gem_and_gq2_approach_their_ridge_fixed_points(p, ridge):
    X, pace = p.features(0), {"lr": 0.05, "scale": 3000, "power": 0.8, "ridge": ridge}
    gem, gq2 = learner("gem", p, **pace), learner("gq2", p, **pace)
    gem.advance(200_000)
    gq2.advance(200_000)
    assert gem.weights.m.mean(0) == pytest.approx(
        exact.gem_fixed_point(p.mdp, p.target, p.d, p.interest, X, ridge), abs=0.05
    )
    assert gq2.weights.q.mean(0) == pytest.approx(
        exact.gq2_fixed_point(p.mdp, p.target, p.behavior, X, ridge), abs=0.05
    )


def sampled_gradient(algo, p, theta):
    """The actor's mean step with exact, frozen critics, and its standard error."""
    pi = exact.softmax_policy(p.aliased, theta)
    engine = learner(algo, p, 20, lr=0.0, emphasis_lr=0.0, actor_lr=1e-9, actor_power=0.0)
    w = engine.weights
    w.m[:], w.q[:], w.theta[:] = p.emphasis(pi), exact.action_values(p.mdp, pi).T, theta
    engine.advance(30_000)
    steps = (w.theta - theta) / (1e-9 * 30_000)
    return steps.mean(0), steps.std(0, ddof=1) / 20**0.5


@given(small_problems)
def test_the_sampled_cofpac_gradient_is_the_exact_one(p):
    p = problems.Problem(
        p.mdp, p.behavior, p.target, p.interest, lambda _: np.eye(p.mdp.states), p.features(0)
    )
    theta = np.array([[0.8, -0.5], [0.0, 0.3]])
    truth = exact.policy_gradient(p.mdp, p.aliased, theta, p.d, p.interest)
    mean, error = sampled_gradient("linear_cofpac", p, theta)
    assert (abs(mean - truth) < 5 * error + 1e-4).all()
    mean, error = sampled_gradient("linear_offpac", p, theta)
    assert (abs(mean - truth) > 5 * error).any()


def test_offpac_points_the_wrong_way_on_the_fork():
    fork, theta = problems.fork(), np.zeros((2, 2))
    truth = exact.policy_gradient(fork.mdp, fork.aliased, theta, fork.d, fork.interest)
    assert truth[0, 1] > 0 > sampled_gradient("linear_offpac", fork, theta)[0][0, 1]


def test_regularised_critics_track_a_moving_policy():
    p = problems.random_problem(0.8, states=5, actions=2, seed=3, features=3)
    X, ridge = p.features(0), 0.01
    gem, gtd2 = (learner(name, p, 16, lr=0.01, ridge=ridge) for name in ("gem", "gtd2"))
    points, errors = [], []
    for k, share in enumerate([0.05] * 20 + list(np.linspace(0.05, 0.95, 200)), 1):
        pi = np.tile([share, 1 - share], (5, 1))
        for engine in (gem, gtd2):
            engine.setting.target[:] = pi
            engine.advance(3000 * k)
        m, v = (
            exact.gem_fixed_point(p.mdp, pi, p.d, p.interest, X, ridge),
            exact.td_fixed_point(p.mdp, pi, p.d, X, ridge),
        )
        points.append([m, v])
        errors.append(np.linalg.norm([gem.weights.m.mean(0) - m, gtd2.weights.v.mean(0) - v], axis=1))
    travelled = np.linalg.norm(np.subtract(points[-1], points[0]), axis=1)
    assert (np.max(errors[20:], 0) < 0.15 * travelled).all()


def test_td_diverges_on_classic_baird_and_gradient_methods_do_not(train):
    td, gtd2, tdrc = (train(algo, "Baird", env__classic=True, runs=3) for algo in ("td", "gtd2", "tdrc"))
    assert {run["status"] for run in td["runs"]} == {"diverged"} and td["best"] is None
    # They minimise the Bellman error, which starts at 8.9. A shared level fades far more slowly.
    values = np.array([run["values"] for run in gtd2["runs"] + tdrc["runs"]])
    assert abs(0.99 * values[:, -1:] - values).max() < 0.1


@pytest.mark.parametrize(
    ("features", "error"), [("original", 5.8), ("one_hot", 6.9), ("zero_hot", 4.4), ("aliased", 9.9)]
)
def test_gem_on_baird(train, features, error):
    errors = last(train("gem", "Baird", env__features=features, runs=30, log__points=200), "error/emphasis")
    assert errors.mean() == pytest.approx(error, abs=4 * errors.std() / 30**0.5)


def test_the_follow_on_trace_is_far_worse(train):
    assert last(train("followon", "Baird", runs=30, steps=100_000), "error/emphasis").mean() > 50


@pytest.mark.parametrize(
    ("algo", "fixed_point"), [("td", exact.td_fixed_point), ("tdrc", exact.td_fixed_point), ("etd", None)]
)
def test_prediction_on_collision(train, algo, fixed_point):
    c = problems.collision()
    X = c.features(0)
    d = c.d if fixed_point else c.d * c.emphasis(c.target)
    run = train(algo, "Collision", steps=3_000_000, algo__lr=0.004, algo__power=1.0)["runs"][0]
    assert run["values"] == pytest.approx(X @ exact.td_fixed_point(c.mdp, c.target, d, X), abs=0.05)


def test_emphasis_decides_the_fork(train):
    cofpac, ace, offpac = (
        last(train(f"linear_{a}", "Fork", runs=6), "eval/objective") for a in ("cofpac", "ace", "offpac")
    )
    assert cofpac.min() > 1.2 and ace.min() > 1.2
    assert offpac.min() > 0.85 and offpac.max() < 0.9


def test_a_grid_names_its_best_setting_and_records_divergence(train):
    results = train("semi_gradient_emphasis", "Fork", algo__lr=[1e-6, 0.01, 50.0], runs=2, steps=20_000)
    assert results["best"]["params"] == {"algo.lr": 0.01}
    assert [(run["seed"], run["status"]) for run in results["runs"][3:5]] == [
        (1, "finished"),
        (0, "diverged"),
    ]
    alone = train("semi_gradient_emphasis", "Fork", algo__lr=0.01, seed=1, steps=20_000)
    assert alone["runs"][0]["metrics"] == results["runs"][3]["metrics"]


def test_an_edited_rule_is_never_run_stale(tmp_path):
    for folder in ("deeprl", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    script = (
        "import deeprl; print(deeprl.run('td', 'Fork', steps=500, log__progress=False)['runs'][0]['values'])"
    )

    def values():
        return subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
        ).stdout

    before, rules = values(), tmp_path / "deeprl" / "rules.py"
    rules.write_text(rules.read_text().replace("return reward + discount", "return 2 * reward + discount"))
    assert values() != before
