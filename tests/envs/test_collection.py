from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import Counter, job

from deeprl import UserError
from deeprl.agents.weightings import ratio
from deeprl.envs import behaviors, building, samplers
from deeprl.envs.collector import Collector
from deeprl.envs.simulators import simulators
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.evaluation.episodes import Episodes
from deeprl.nn.distributions import Normal
from deeprl.nn.replay import Replay

COUNTER = Task(Counter, 0.9)


def collected(task, behavior, seeds=(0,), steps=60, envs=3):
    collector = Collector(task, seeds, envs)
    replay = Replay(collector.layout, torch.from_numpy(collector.collect(steps, behavior)), envs)
    return replay.gather(torch.arange(steps * envs).expand(len(seeds), -1))


def test_resets_are_never_transitions_and_reused_arrays_are_copied():
    batch = collected(COUNTER, behaviors.uniform(COUNTER))
    assert (batch.next_obs[..., 0] == batch.obs[..., 0] + 1).all() and (batch.reward == 1).all()
    assert torch.equal(batch.last[..., 0] > 0, batch.next_obs[..., 0] == batch.next_obs[..., 1])
    assert torch.equal(batch.following.obs[..., :1], batch.next_obs[..., :1] * (1 - batch.last))
    assert torch.equal(batch.following.first, batch.last)


def test_rho_is_one_when_pi_is_mu():
    batch = collected(COUNTER, samplers.gaussian(COUNTER, [0.5, -0.9], 0.3))
    assert ratio(Normal(torch.tensor([0.5, -0.9]), torch.tensor(0.3)), batch).numpy() == pytest.approx(
        1, abs=1e-5
    )


def test_one_mapping_serves_actions_and_densities():
    codec = COUNTER.codec
    assert codec.to_env(np.array([[-1, 1], [0, 0], [7, -7]])).tolist() == [[0, 1], [50, -1], [100, -3]]
    assert codec.from_env(np.array([[75, 0]])).tolist() == [[0.5, 0.5]]
    log_mu = collected(COUNTER, behaviors.uniform(COUNTER)).log_mu
    assert (log_mu - codec.log_volume).exp().numpy() == pytest.approx(1 / 400)


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,)), "give it finite bounds"),
        (spaces.Discrete(2), spaces.Text(5), "not supported"),
        (spaces.Dict(a=spaces.Text(5)), spaces.Discrete(2), "not supported"),
    ],
)
def test_other_spaces_are_refused(observation, action, message):
    with pytest.raises(UserError, match=message):
        Codec(observation, action)


def test_seeds_share_no_stream():
    task = Task(lambda: gym.make("Pendulum-v1"), 0.9)
    batch = collected(task, behaviors.uniform(task), seeds=(0, 1), steps=1, envs=10)
    assert len(batch.obs[..., 2].unique()) == len(batch.action.unique()) == 20
    resets = Episodes.own(task, behaviors.uniform(task), 200, (0, 1), 10).resets
    training = {task.seed(seed, "train", k) for seed in (0, 1) for k in range(10)}
    assert len({*resets[0], *resets[1], *training}) == 40


def test_every_episode_counts_once_whatever_its_length():
    episodes = Episodes.benchmark(COUNTER, behaviors.uniform(COUNTER), 1000, runs=7, count=30)
    lengths = [Counter().reset(seed=1_000_000 + k)[0][1] for k in range(30)]
    assert episodes.play(None).returns.tolist() == [lengths] * 7
    left = lengths - episodes.switch[:1]
    assert episodes.behavior_scores()["objective"] == pytest.approx((1 - 0.99**left) / 0.01)


@pytest.mark.parametrize("name", ["Reacher-v4", "Reacher-v5"])
def test_the_compiled_reacher_matches_gymnasiums(name):
    task = building.task(job(f"env.id={name}").env)
    fast, real = simulators(task, 8), simulators(replace(task, fast=None), 8)
    assert type(fast) is not type(real)
    rng, active, at_limit = np.random.default_rng(0), np.ones(8, bool), 0
    for episode in range(6):
        for sims in (fast, real):
            sims.reset(range(8), None if episode else range(8))
        for _ in range(50):
            assert fast.obs == pytest.approx(real.obs, rel=1e-6, abs=1e-6)
            actions = rng.uniform(-1.2, 1.2, (8, 2)) + np.linspace(-0.5, 0.5, 8)[:, None]
            assert np.array(fast.step(actions, active)) == pytest.approx(
                np.array(real.step(actions, active)), abs=1e-6
            )
            at_limit += (abs(fast.states[:, 1]) > 3).sum()
    assert at_limit > 100


@pytest.mark.parametrize("name", ["HalfCheetah", "Hopper", "Walker2d", "Swimmer", "Ant", "Humanoid"])
def test_the_batched_locomotion_tasks_match_gymnasiums(name):
    task = building.task(job("env=Gym", f"env.id={name}-v5", "env.max_episode_steps=25").env)
    fast, real = simulators(task, 4), simulators(replace(task, fast=None), 4)
    assert type(fast) is not type(real)
    rng, ends = np.random.default_rng(0), np.zeros(2)
    for sims in (fast, real):
        sims.reset(range(4), range(4))
    for _ in range(150):
        actions, active = rng.uniform(-1.2, 1.2, (4, task.codec.actions)), rng.random(4) < 0.9
        ours, theirs = np.array(fast.step(actions, active)), np.array(real.step(actions, active))
        assert np.allclose(ours, theirs, rtol=0, atol=1e-12) and np.array_equal(fast.obs, real.obs)
        ends += theirs[1:].sum(1)
        for sims in (fast, real):
            sims.reset(theirs[1:].any(0).nonzero()[0].tolist())
    assert ends[1] > 0 and (ends[0] > 0) == (name not in ("HalfCheetah", "Swimmer"))


def test_zero_torque_scores_as_published():
    task = building.task(job().env)
    episodes = Episodes.benchmark(task, behaviors.uniform(task), 50, 1, 100)
    assert episodes.play(lambda obs, u: 0 * u).returns.mean() == pytest.approx(-11.8, abs=0.1)
    assert episodes.play(lambda obs, u: 0 * u, episodes.switch).discounted.mean() == pytest.approx(
        -3.95, abs=0.35
    )
