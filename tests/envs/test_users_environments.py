"""Environments as people write them: each trains, or is refused in one line before any work."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from helpers import Echo, csv_of, last, replay_of

import deeprl

SHORT = {"steps": 300, "env__max_episode_steps": 10, "algo__critic__hidden": [8], "algo__actor__hidden": [8]}
ZEROS = np.zeros(2, np.float32)


def fixed(reset=(ZEROS, {}), step=(ZEROS, 0.0, False, False, {}), space=spaces.Box(-1, 1, (2,))):  # noqa: B008
    class Fixed(gym.Env):
        observation_space, action_space = space, spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return reset

        def step(self, action):
            return step

    return Fixed


def showing(space, good, bad):
    return fixed((good, {}), (bad, 0.0, False, False, {}), space)


class NoSeed(fixed()):
    def reset(self):
        return ZEROS


BROKEN = {
    "a bare observation": (fixed(reset=ZEROS), r"must return \(observation, info\)"),
    "a bare tuple": (fixed((0, 1), space=spaces.Tuple([spaces.Discrete(2)] * 2)), r"\(observation, info\)"),
    "four values": (fixed(step=(ZEROS, 0.0, False, {})), "4 values.*Shimmy"),
    "no seed": (NoSeed, "Shimmy"),
    "a scalar": (fixed(reset=(0.5, {})), "does not fit its space"),
    "a column": (showing(spaces.Box(-1, 1, (2,)), ZEROS, ZEROS[:, None]), r"shape \(2, 1\)"),
    "out of bounds": (showing(spaces.Box(-1, 1, (2,)), ZEROS, ZEROS + 5), "5 is outside its space"),
    "text": (showing(spaces.Box(-1, 1, (2,)), ZEROS, ["a", "b"]), "does not fit"),
    "a negative state": (showing(spaces.Discrete(3), 0, -1), "-1 does not fit"),
    "a fractional state": (showing(spaces.Discrete(3), 0, 0.5), "0.5 does not fit"),
    "a missing key": (showing(spaces.Dict(a=spaces.Discrete(2)), {"a": 0}, {"b": 0}), "does not fit"),
    "two rewards": (fixed(step=(ZEROS, ZEROS, False, False, {})), "the reward: it must be one number"),
    "no reward": (fixed(step=(ZEROS, None, False, False, {})), "None as the reward"),
    "info for a flag": (fixed(step=(ZEROS, 0.0, False, {}, False)), "as truncated"),
    "scaled observations": (
        lambda: wrappers.NormalizeObservation(gym.make("Pendulum-v1")),
        "NormalizeObservation",
    ),
    "scaled rewards": (
        lambda: wrappers.ClipAction(wrappers.NormalizeReward(gym.make("Pendulum-v1"))),
        "NormalizeReward",
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_environment_is_refused_before_any_work(tmp_path, name):
    make, message = BROKEN[name]
    with pytest.raises(deeprl.UserError, match=message):
        deeprl.run("offpac", make, directory=tmp_path / "run", **SHORT)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["a bare tuple", "a negative state", "a fractional state"])
def test_tabular_learners_check_too(train, name):
    with pytest.raises(deeprl.UserError, match=BROKEN[name][1]):
        train("q_learning", BROKEN[name][0], steps=100)


def test_an_observation_that_goes_wrong_late_is_never_broadcast(train):
    class Late(Echo):
        count = 0

        def step(self, action):
            obs, *rest = super().step(action)
            self.count += 1
            return obs | {"noise": 0.5} if self.count > 20 else obs, *rest

    with pytest.raises(deeprl.UserError, match="0.5 does not fit"):
        train("offpac", lambda: Late("dict"), **SHORT)


class Legacy(Echo):
    def reset(self, *, seed=None, options=None):
        self.stream = np.random.RandomState(seed)
        np.int32(seed or 0)
        return super().reset(seed=seed)


@pytest.mark.parametrize("algo", ["offpac", "q_learning"])
def test_seeds_fit_old_generators(train, algo):
    assert train(algo, Legacy, steps=300, runs=2, env__max_episode_steps=5)["runs"][1]["status"] == "finished"


def drawing(draw):
    class Global(gym.Env):
        observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Discrete(2)

        def __init__(self):
            self.level = draw()

        def reset(self, *, seed=None, options=None):
            return np.float32([self.level + draw()]), {}

        def step(self, action):
            return np.float32([self.level + draw()]), draw(), False, False, {}

    return Global


@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: torch.rand(()).item()])
def test_global_generators_repeat_and_differ_between_runs(train, draw):
    def states():
        return repr([np.random.get_state(), random.getstate(), torch.get_rng_state().tolist()])

    before = states()
    first, second = (train("offpac", drawing(draw), runs=2, workers=2, **SHORT) for _ in range(2))
    assert csv_of(first.directory) == csv_of(second.directory) and states() == before
    assert len(set(last(first, "eval/return"))) == 2
    alone = train("offpac", drawing(draw), seed=1, **SHORT)
    assert last(alone, "eval/return") == last(first, "eval/return")[1]


def test_clip_action_trains_within_the_inner_bounds(train):
    results = train("td3", lambda: wrappers.ClipAction(gym.make("Pendulum-v1")), **SHORT)
    assert results.policy().codec.action_space == spaces.Box(-2, 2, (1,))


def unseeded(honest_steps):
    """An environment that ignores its seed after some steps. It counts all steps, and shows that count."""

    class Unseeded(gym.Env):
        observation_space, action_space, total = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 0

        def __init__(self):
            self.count, self.stream = 0, np.random.default_rng()

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            Unseeded.total, self.count = Unseeded.total + 1, self.count + 1
            return self.stream.random(1, np.float32) * (self.count > honest_steps), 0.0, False, False, {}

    return Unseeded


@pytest.mark.parametrize(("behavior", "honest_steps"), [("uniform", 0), ("online", 0), ("online", 15)])
def test_a_resumed_run_keeps_what_really_happened(train, behavior, honest_steps):
    make, short = unseeded(honest_steps), SHORT | {"steps": 3000, "log__points": 1, "algo__envs": 10}
    results = train("offpac", make, behavior=behavior, **short)
    make.total = 0
    deeprl.run(resume=results.directory, env=make, steps=3100)
    assert make.total < 1000
    before = replay_of(results)
    assert any("does not repeat" in note for note in results["notes"]) == (not honest_steps)
    deeprl.run(resume=results.directory, env=make, steps=3300)
    rows = replay_of(results)
    assert all(np.array_equal(rows[name][:3080], before[name][:3080]) for name in rows)
    assert np.array_equal(rows["obs"][10:], rows["next_obs"][:-10] * (1 - rows["last"][:-10]))
    assert np.array_equal(rows["first"][10:], rows["last"][:-10])


def test_a_tabular_learner_resumes_on_an_environment_that_ignores_its_seed(train):
    class Unseeded(Echo):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    results = train("q_learning", Unseeded, steps=1500, env__max_episode_steps=7)
    policy = deeprl.run(resume=results.directory, env=Unseeded, steps=2000).policy()
    assert [policy(number) for number in (-1, 0, 1)] == [-1, 0, 1]
