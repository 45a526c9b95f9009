"""The parts of the online recipe, against exact answers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, Counter, checkpoint, csv_of, job, last, points, replay_of
from hypothesis import given
from hypothesis import strategies as st

import deeprl
from deeprl.agents.weightings import ratio
from deeprl.envs.simulators import GymSimulators
from deeprl.nn.distributions import Normal, TanhNormal
from deeprl.nn.layout import Layout
from deeprl.nn.norm_relu import NormReLU
from deeprl.nn.optim import _orthogonalize
from deeprl.nn.replay import Replay

seeds = st.integers(0, 1000).map(lambda seed: torch.Generator().manual_seed(seed))


@given(st.floats(-1.5, 1.5), st.floats(0.05, 1.0))
def test_a_squashed_normals_density_and_entropy_match_its_samples(mean, std):
    pi = TanhNormal(points(mean).double(), points(std).double())
    quantiles = (torch.arange(20_000).double().view(1, -1, 1) + 0.5) / 20_000
    actions = pi.sample(quantiles)
    density = pi.log_prob(actions).exp()
    assert torch.trapezoid(density, actions, dim=1).item() == pytest.approx(1, abs=0.01)
    assert pi.entropy().item() == pytest.approx(-density.log().mean().item(), abs=0.01)


@given(seeds, st.integers(1, 5), st.integers(0, 100))
def test_a_multistep_return_stops_at_an_episodes_end_also_round_the_ring(rng, n, start):
    layout = Layout(1, 1)
    rows = torch.rand(2, 24, layout.width, generator=rng)
    fields = layout.fields(rows)
    fields["terminated"].copy_(fields["last"] < 0.1)
    fields["last"].copy_(fields["last"] < 0.3)
    replay = Replay(layout, torch.zeros_like(rows), 2)
    replay.write(start, rows)
    batch = replay.gather(start + torch.arange(14).expand(2, -1)).multistep(n, 0.9)
    for run, first in np.ndindex(2, 14):
        steps = next((k + 1 for k in range(n) if fields["last"][run, first + 2 * k]), n)
        total = sum(0.9**k * fields["reward"][run, first + 2 * k] for k in range(steps))
        assert batch.reward[run, first].item() == pytest.approx(total.item(), abs=1e-5)
        assert (0.9**batch.steps * torch.ones(2, 14, 1))[run, first].item() == pytest.approx(0.9**steps)
        assert batch.obs[run, first] == fields["obs"][run, first]
        for name in ("next_obs", "terminated"):
            assert getattr(batch, name)[run, first] == fields[name][run, first + 2 * (steps - 1)]


@given(seeds, st.integers(1, 40))
def test_the_ratio_is_exact_until_it_is_degenerate_and_then_keeps_its_sample_size(rng, dimensions):
    layout = Layout(1, dimensions)
    batch = Replay(layout, torch.zeros(1, 256, layout.width), 1).gather(torch.arange(256)[None])
    batch.action = torch.randn(1, 256, dimensions, generator=rng)
    batch.log_mu = Normal(torch.zeros(1), torch.ones(1), False).log_prob(batch.action)
    pi = Normal(torch.full((1,), 0.5), torch.ones(1), False)
    exact, safe = ratio(pi, batch), ratio(pi, batch, min_ess=0.2)

    def ess(rho):
        return rho.mean().square() / rho.square().mean()

    assert ess(safe) >= 0.2
    assert torch.equal(safe, exact) if ess(exact) >= 0.2 else ess(safe.square()) < 0.2


@given(seeds, st.integers(2, 70))
def test_the_fused_layer_norm_is_pytorchs(rng, width):
    x = (5 + torch.randn(2, 9, width, generator=rng)).requires_grad_()
    outputs = NormReLU.apply(x), torch.nn.functional.layer_norm(x, (width,)).relu()
    along = torch.randn(x.shape, generator=rng)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, along) for y in outputs), atol=2e-3, rtol=1e-2)


@given(seeds)
def test_muon_evens_out_singular_values_a_hundredfold_apart(rng):
    u, _, v = torch.linalg.svd(torch.randn(1, 12, 5, generator=rng), full_matrices=False)
    found = u.mT @ _orthogonalize(u * torch.logspace(0, -2, 5) @ v) @ v.mT
    torch.testing.assert_close(found[0], torch.eye(5), atol=0.55, rtol=0)


@pytest.mark.parametrize(("ending", "value"), [("truncated", 10), ("both", 1 / 0.28)])
def test_the_categorical_critic_finds_the_value_through_a_time_limit(train, ending, value):
    task = {
        "env__kwargs__ending": ending,
        "env__discount": 0.9,
        "algo__critic__pessimism": 0,
        "algo__critic__lr": 0.01,
    }
    results = train("cofpac", "helpers:OneState-v0", steps=5000, algo__warmup=500, **SMALL | task)
    assert results.agent().value([1.0]) == pytest.approx(value, rel=0.05)


def test_sacs_values_include_the_entropy_to_come(train):
    fixed = {"algo__actor__entropy": 0.5, "algo__actor__entropy_lr": 0, "env__discount": 0.5}
    plain = {"algo__standardize": False, "algo__critic__lr": 0.02, "algo__critic__weight_decay": 0}
    results = train("sac", "helpers:OneState-v0", steps=4000, algo__warmup=200, **SMALL | fixed | plain)
    assert results.agent().q([1.0]) == pytest.approx([2 + 0.5 * np.log(2)] * 2, rel=0.02)


@pytest.mark.parametrize(("algo", "shift"), [("cofpac", 0), ("cofpac", 1000), ("sac", 0)])
def test_the_temperature_meets_its_target_whatever_is_added_to_the_rewards(train, algo, shift):
    def make():
        return gym.wrappers.TransformReward(gym.make("helpers:Dial-v0"), lambda r: r + shift)

    options = {"steps": 8000, "algo__warmup": 500, "algo__actor__target_entropy": -1.0}
    results = train(algo, make, algo__actor__entropy_lr=0.03, **SMALL | options)
    assert last(results, "policy/entropy") == pytest.approx(-1, abs=0.3)
    assert [results.policy()([level, 5000])[0] for level in (3000, 7000)] == pytest.approx([30, 70], abs=5)


class Corridor(gym.Env):
    """Thirty steps in one direction find the only reward; or, if it is `dense`, every step pays its place."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, dense=False):
        self.dense = dense

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(1, np.float32)
        return self.x, {}

    def step(self, action):
        self.x = self.x + action
        found = bool(self.x[0] > 20)
        return self.x, self.dense * self.x[0] + found - action[0] ** 2 / 100, found, False, {}


@pytest.mark.parametrize("dense", [False, True])
def test_actions_are_held_until_the_state_has_mattered(train, dense):
    options = {"env__max_episode_steps": 60, "steps": 6400, "algo__warmup": 6300, "behavior__hold": 4}
    rows = replay_of(train("cofpac", lambda: Corridor(dense), **SMALL | options))
    action, ends = (rows[name][:6400].reshape(400, 16) for name in ("action", "terminated"))
    held = (action[1:] == action[:-1]).any(1).nonzero()[0].max()
    if dense:
        assert held < 5
    else:
        assert ends[: held + 2].sum() >= 4 > ends[: held - 4].sum() and held > 25


def test_training_returns_are_those_of_each_environments_last_episode(train):
    results = train("offpac", Counter, steps=800, algo__warmup=400, algo__envs=4, **SMALL)
    rows = {name: x[:800].reshape(200, 4, -1) for name, x in replay_of(results).items() if x.size}
    lengths = [rows["obs"][rows["last"][:, k, 0] > 0, k, 1][-1] for k in range(4)]
    assert last(results, "train/return") == last(results, "train/length") == np.mean(lengths)
    assert "success" not in csv_of(results.directory)


def test_a_bounded_replay_keeps_little_and_resumes_exactly_from_the_present_episodes(train, monkeypatch):
    options = SMALL | {"steps": 4000, "algo__warmup": 200, "algo__replay_size": 300, "algo__envs": 2}
    options |= {"algo__steps_per_update": 100, "log__every": 500}
    whole = train("cofpac", "CartPole", **options)
    part = train("cofpac", "CartPole", callback=lambda point: point["step"] == 2000, **options)
    for _ in range(2):
        deeprl.run(resume=part.directory, callback=lambda _: True)
    on_disk = sum(path.stat().st_size for path in part.directory.glob("replay/*/*"))
    assert on_disk < 2000 * 4 * Layout(4, 1).width
    with monkeypatch.context() as patch:
        patch.setattr("deeprl.training.sources.Simulated._cut", None)
        deeprl.run(resume=part.directory)
    np.testing.assert_equal(checkpoint(part), checkpoint(whole))


def test_resuming_repeats_only_the_episodes_under_way(train, monkeypatch):
    results, steps, step = (
        train("cofpac", "CartPole", steps=4000, algo__warmup=3900, **SMALL),
        [],
        GymSimulators.step,
    )

    def counted(self, actions, active):
        steps.append(active.sum() * (len(active) == 16))
        return step(self, actions, active)

    monkeypatch.setattr(GymSimulators, "step", counted)
    deeprl.run(resume=results.directory)
    assert sum(steps) == checkpoint(results)["data/records/age"].sum() < 1000


def test_every_gymnasium_task_but_reacher_learns_online_from_the_one_config():
    assert job("env=Reacher").behavior.name == "uniform"
    first, *others = (
        job(*given.split()) for given in ("env=Reacher behavior=online", "env=Hopper", "env=Gym env.id=X")
    )
    assert all((other.algo, other.behavior) == (first.algo, first.behavior) for other in others)
    assert job("env=Hopper", "behavior=uniform").algo == job("env=CartPole", "behavior=gaussian").algo


def test_the_length_and_the_lookahead_follow_from_the_task(train):
    for env, steps, lookahead in (("CartPole", 100_000, 3), ("Reacher", 200_000, 1)):
        results = train("offpac", env, behavior="online", log__every=16, callback=lambda _: True)
        config = deeprl.runs.directory.read_job(results.directory)
        assert (config.steps, config.algo.critic.n_step) == (steps, lookahead)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("env=Reacher algo.critic.n_step=3", "behavior=online"),
        ("env=Hopper algo.critic.bins=51 algo.critic.rule=gradient_td", "semi-gradient"),
        ("env=Hopper algo.critic.bins=3", "at least 11"),
        ("env=Log env.path=x algo.replay_size=10", "no effect"),
    ],
)
def test_settings_that_rule_each_other_out_are_refused(given, cause):
    with pytest.raises(deeprl.UserError, match=cause):
        job(*given.split())
