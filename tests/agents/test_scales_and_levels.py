"""Learning must not depend on the level of the values, nor on what the warm-up happened to see."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import OneState, checkpoint, job, last, output, weights

import deeprl

SMALL = {"algo__critic__hidden": [32, 32], "algo__actor__hidden": [32, 32], "log__points": 1}


class Lottery(OneState):
    """It terminates every `period` steps, which its observation does not show."""

    def __init__(self, period):
        super().__init__()
        self.period = period

    def step(self, action):
        return super().step(action)[0], 1.0, self.t == self.period, False, {}


@pytest.mark.parametrize("period", [200, 1000])
def test_values_are_right_where_episodes_rarely_terminate(train, period):
    results = train(
        "offpac",
        lambda: Lottery(period),
        steps=20_000,
        env__discount=0.99,
        algo__envs=1,
        behavior="uniform",
        **SMALL,
    )
    assert results.agent().value([1.0]) == pytest.approx(1 / (1 - 0.99 * (1 - 1 / period)), rel=0.05)


class Shift(gym.Env):
    """The observation is the time, and the action that pays flips at three fifths of the episode."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward, self.t = float(action == (self.t >= 600)), self.t + 1
        return np.float32([self.t / 1000]), reward, False, self.t == 1000, {}


def test_a_clock_that_the_warm_up_saw_only_the_start_of(train):
    given = SMALL | {"algo__envs": 10, "algo__warmup": 1000, "env__max_episode_steps": 1000}
    results = train("cofpac", Shift, steps=20_000, **given)
    assert last(results, "final/return") > 950


class Gauge(gym.Env):
    """Pays for saying whether a reading is above half of its range, which is `early` for 60 steps of 200."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Discrete(2)

    def __init__(self, early):
        self.early = early

    def _show(self):
        self.level = self.np_random.random() * (self.early if self.t < 60 else 100)
        return np.float32([self.level])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show(), {}

    def step(self, action):
        reward, self.t = float(action == (self.level > 50)), self.t + 1
        return self._show(), reward, False, self.t == 200, {}


@pytest.mark.parametrize("early", [1, 0])
def test_a_column_that_grows_or_wakes_after_the_warm_up(train, early):
    results = train("offpac", lambda: Gauge(early), steps=6000, algo__warmup=500, env__discount=0.5, **SMALL)
    assert [results.policy()([level]) for level in (5, 40, 60, 95)] == [0, 0, 1, 1]


def test_a_grids_best_setting_is_what_is_loaded_and_exported(train):
    results = train("offpac", "helpers:Echo-v0", steps=1500, runs=2, algo__actor__lr=[0.0, 0.003], **SMALL)
    for policy in (results.policy(), deeprl.load_policy(results.directory)):
        assert policy.run == 2 and [policy(number) for number in (-1, 0, 1)] == [-1, 0, 1]
    output("export", results.directory, "--out", results.directory / "best.pt2")
    exported = torch.export.load(results.directory / "best.pt2").module()
    assert exported(torch.tensor([-1, 0, 1])).tolist() == [-1, 0, 1]


class TwoFaced(gym.Env):
    """Action 1 pays, except in the reported episodes, where action 0 does."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.paying = int(seed not in (1_000_000, 1_000_001)) if seed is not None else self.paying
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action == self.paying), True, False, {}


def test_the_reported_episodes_do_not_choose_the_best_setting(train):
    results = train(
        "offpac", TwoFaced, steps=600, algo__actor__lr=[0.0, 0.01], algo__actor__last_scale=0, **SMALL
    )
    assert last(results, "final/return").tolist() == [1, 0]
    assert (results["best"]["params"], results["best"]["value"]) == ({"algo.actor.lr": 0.01}, 0)


def test_td3s_published_settings_hold_on_every_task(train):
    published = [
        job("algo=td3", "recipe=paper", f"env={env}") for env in ("Reacher", "InvertedPendulum", "Hopper")
    ]
    assert published[0].algo == published[1].algo == published[2].algo
    assert {x.env.discount for x in published} == {0.99}
    first, second = (train("td3", "Pendulum", recipe="paper", steps=n, algo__warmup=100) for n in (200, 202))
    before, after = checkpoint(first), checkpoint(second)
    name = "network.mlp.output.weight"
    gap = after[f"agent/actor.{name}"] - before[f"agent/target_actor.module.{name}"]
    moved = after[f"agent/target_actor.module.{name}"] - before[f"agent/target_actor.module.{name}"]
    assert np.median(moved[gap != 0] / gap[gap != 0]) == pytest.approx(0.005, rel=0.01)


@pytest.mark.parametrize("steps", [1999, 2010, 2020])
def test_a_run_barely_longer_than_the_warm_up_learns(train, steps):
    results = train("offpac", "helpers:Echo-v0", steps=steps, algo__actor__last_scale=0, **SMALL)
    assert weights(results).any() and last(results, "final/return") == 10
