import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from deeprl.finite import airline, exact, gosavi, optimal, problems
from deeprl.finite.envs import FiniteEnv

random_problems = st.builds(
    problems.random_problem,
    discount=st.sampled_from([0.5, 0.9]),
    states=st.integers(2, 7),
    actions=st.integers(2, 3),
    termination=st.sampled_from([0.0, 0.2]),
    seed=st.integers(0, 10_000),
)


@pytest.mark.parametrize("p", [0.1, 0.3])
def test_baird(p):
    baird = problems.baird(solid=p)
    assert baird.emphasis(baird.target) == pytest.approx([1 + 115.5 * (1 - p)] * 6 + [1 + 693 * p])
    assert baird.values(baird.target) == pytest.approx(np.full(7, 100 * (1 - p)))


@pytest.mark.parametrize(("ridge", "expected"), [(0, 104.95), (1e-6, 97.99), (1e-4, 12.95), (1e-2, 0.147)])
def test_the_ridge_biases_gem(ridge, expected):
    b = problems.baird()
    w = exact.gem_fixed_point(b.mdp, b.target, b.d, b.interest, np.eye(7), ridge)
    assert w[0] == pytest.approx(expected, rel=3e-3)


def test_redundant_features_still_give_the_emphasis():
    b = problems.baird()
    X = b.features(0)
    assert X @ exact.gem_fixed_point(b.mdp, b.target, b.d, b.interest, X) == pytest.approx(
        b.emphasis(b.target)
    )


def test_forks():
    fork, continuous = problems.fork(), problems.continuous_fork()
    assert fork.d == pytest.approx([0.5, 0.125, 0.375])
    assert [fork.objective(np.tile(pi, (3, 1))) for pi in np.eye(2)] == pytest.approx([1.25, 0.875])
    ends = [continuous.objective(np.tile(np.arange(2000) == k, (3, 1))) for k in (0, 1999)]
    assert ends == pytest.approx([1.303, 0.848], abs=0.02)


def test_collision():
    c = problems.collision()
    assert c.d * 35 == pytest.approx([2, 4, 6, 8, 8, 4, 2, 1])
    assert c.values(c.target) == pytest.approx(0.9 ** np.arange(7, -1, -1))
    errors = []
    for X in map(c.features, range(50)):
        assert (X.sum(1) == 3).all()
        td = exact.td_fixed_point(c.mdp, c.target, c.d, X)
        etd = exact.etd_fixed_point(c.mdp, c.target, c.d, c.interest, X)
        errors.append([c.value_error(X @ w, c.target) for w in (td, etd)])
    assert np.mean(errors, 0) == pytest.approx(
        [0.306, 0.111], abs=0.06
    )  # other feature sets than the authors'


@given(random_problems)
def test_the_emphasis_operator_converges_to_m(p):
    y = np.zeros(p.mdp.states)
    for _ in range(400):
        y = exact.emphasis_operator(p.mdp, p.target, p.d, p.interest, y)
    assert y == pytest.approx(p.emphasis(p.target))
    assert (y >= p.interest).all()


@given(random_problems)
def test_the_emphasis_gives_the_objective(p):
    through_m = (p.d * p.emphasis(p.target)) @ (p.target * p.mdp.mean_reward).sum(1)
    assert through_m == pytest.approx(p.objective(p.target))


@given(random_problems)
def test_tabular_fixed_points_are_the_true_values(p):
    X = np.eye(p.mdp.states)
    assert exact.td_fixed_point(p.mdp, p.target, p.d, X) == pytest.approx(p.values(p.target))
    q = exact.gq2_fixed_point(p.mdp, p.target, p.behavior, X).T
    assert q == pytest.approx(exact.action_values(p.mdp, p.target))


@given(random_problems)
def test_the_gradient_matches_finite_differences(p):
    rng = np.random.default_rng(0)
    X, theta = rng.normal(size=(p.mdp.states, 2)), rng.normal(size=(p.mdp.actions, 2))
    nudges = 1e-6 * np.eye(theta.size).reshape(-1, *theta.shape)
    up, down = (p.objective(exact.softmax_policy(X, theta + sign * nudges)) for sign in (1, -1))
    gradient = exact.policy_gradient(p.mdp, X, theta, p.d, p.interest)
    assert gradient.ravel() == pytest.approx((up - down) / 2e-6, abs=1e-6)


@given(random_problems)
def test_both_iterations_beat_every_policy(p):
    by_policy, by_value = optimal.policy_iteration(p.mdp), optimal.value_iteration(p.mdp)
    assert by_value.values == pytest.approx(by_policy.values)
    assert by_policy.residual < 1e-9
    others = np.eye(p.mdp.actions)[np.random.default_rng(0).integers(p.mdp.actions, size=(200, p.mdp.states))]
    assert (p.values(others) <= by_policy.values + 1e-9).all()


def test_gosavi():
    best = optimal.policy_iteration(gosavi.gosavi().mdp)
    assert best.policy.tolist() == [1, 0]
    assert best.values == pytest.approx([384.3333, 432.6667], abs=1e-4)
    smdp = gosavi.gosavi_smdp()
    gains = [optimal.evaluate(smdp, np.array(policy))[1] for policy in ([0, 0], [0, 1], [1, 0], [1, 1])]
    assert gains == pytest.approx([0.1564, 2.1045, 0.1796, 0.2685], abs=1e-4)
    assert optimal.policy_iteration(smdp).policy.tolist() == [0, 1]


def test_airline():
    means, deviations = [31.2, 10.9, 14.8, 19.9, 26.9, 36.3], np.array([11.2, 6.6, 7.7, 8.9, 10.4, 12])
    assert airline.emsr_b([1200, 1000, 800, 600, 400, 200], means, deviations**2).tolist() == [
        20,
        35,
        54,
        80,
        117,
    ]
    mdp = airline.airline()
    policies = [*airline.airline_baselines().values(), optimal.policy_iteration(mdp).policy]
    revenues = [optimal.score(mdp, *optimal.evaluate(mdp, policy)) for policy in policies]
    assert revenues == pytest.approx([14_612, 25_136, 28_313, 28_608], abs=1)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    "make",
    [problems.baird, problems.fork, problems.continuous_fork, problems.collision, problems.random_problem]
    + [gosavi.gosavi, gosavi.gosavi_smdp, airline.airline],
)
def test_problems_are_gymnasium_environments(make):
    check_env(FiniteEnv(make()), skip_render_check=True)


def test_the_environment_visits_states_as_the_model_says():
    p = problems.collision()
    env, rng, visits = FiniteEnv(p), np.random.default_rng(0), np.zeros(8)
    state, _ = env.reset(seed=0)
    for u in rng.random(30_000):
        visits[state] += 1
        state, _, over, _, _ = env.step(int(u > p.behavior[state, 0]))
        state = env.reset()[0] if over else state
    assert visits / visits.sum() == pytest.approx(p.d, abs=0.01)
