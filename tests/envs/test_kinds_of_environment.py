"""Compound actions, action masks, vector environments, and simulators of which only one can exist."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import SMALL, Counter, replay_of
from hypothesis import given
from hypothesis import strategies as st

import deeprl
from deeprl.envs.behaviors import uniform
from deeprl.envs.collector import collector
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.runs.exporting import Exported

ACTION_SPACES = {
    "listed": spaces.MultiDiscrete([3, 3], start=[-1, 5]),
    "bits": spaces.MultiBinary((2, 4)),
    "choices": spaces.MultiDiscrete([5, 5, 5]),
    "integers": spaces.Box(-20, 40, (2,), np.int32),
    "mixed": spaces.Dict(gear=spaces.Discrete(3, start=1), speed=spaces.Box(0, 10, (1,))),
    "nested": spaces.Tuple([spaces.Discrete(2), spaces.Dict(lights=spaces.MultiBinary(2))]),
}
ANYTHING = spaces.Box(0, 1, (1,))


@given(st.sampled_from(list(ACTION_SPACES.values())), st.integers(0, 1000))
def test_every_compound_action_can_be_reached_and_no_other(space, seed):
    codec, noise = Codec(ANYTHING, space), np.random.default_rng(seed).random((20, 15))
    assert Codec.from_json(codec.to_json()).action_space == space
    chosen = codec.uniform(noise[:, : codec.action_columns], noise)
    assert all(map(space.contains, codec.for_steps(chosen if codec.discrete else 3 * chosen)))
    space.seed(seed)
    again = codec.for_steps(codec.compound.from_env(action := space.sample(), 1))[0]
    assert spaces.flatten(space, again) == pytest.approx(spaces.flatten(space, action))


@given(st.integers(0, 1000))
def test_observations_are_flattened_as_gymnasium_does(seed):
    parts = {"a": spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [2, 7]]), "b": spaces.MultiBinary(3)}
    space = spaces.Dict(parts, seed=seed)
    codec, obs = Codec.from_json(Codec(space, spaces.Discrete(2)).to_json()), space.sample()
    assert codec.flatten(obs).tolist() == spaces.flatten(space, obs).tolist()
    with pytest.raises(deeprl.UserError, match="does not fit"):
        codec.flatten(obs | {"a": obs["a"] + 4})


class Orders(gym.Env):
    """Shows one of three orders, each an action, and pays for coming close to it."""

    observation_space = spaces.MultiDiscrete([3, 1])

    def __init__(self, name):
        self.action_space = space = ACTION_SPACES[name]
        space.seed(0)
        self.orders = [space.sample() for _ in range(3)]

    def miss(self, order, action):
        gap = 1.0 * spaces.flatten(self.action_space, action) - spaces.flatten(self.action_space, order)
        box = spaces.flatten_space(self.action_space)
        return abs(gap / (box.high - box.low)).max(), abs(gap / (box.high - box.low)).sum()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(3)
        return np.array([self.shown, 0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        worst, total = self.miss(self.orders[self.shown], action)
        return np.array([self.shown, 0]), -total, True, False, {"is_success": worst < 0.15}


@pytest.mark.parametrize("name", ["listed", "choices", "integers", "mixed"])
def test_compound_actions_are_learned_loaded_and_exported(train, name):
    options = {"steps": 6000, "algo__warmup": 1000, "algo__actor__lr": 0.01, "log__final_episodes": 20}
    results = train("cofpac", lambda: Orders(name), env__max_episode_steps=1, **SMALL | options)
    assert results["runs"][0]["metrics"]["final/success"] == 1
    assert results["references"]["random policy"]["final/success"] < 0.5
    env, agent = Orders(name), results.agent()
    actions = [agent([k, 0]) for k in range(3)]
    assert all(env.miss(*pair)[0] < 0.15 for pair in zip(env.orders, actions))
    assert agent.q([0, 0], actions[0]) > agent.q([0, 0], actions[1])
    module = Exported(agent)
    program = torch.export.export(module, (batch := torch.eye(3, 4) + torch.eye(4)[3],), strict=False)
    numbers = [np.hstack(list(a.values())) if name == "mixed" else a for a in actions]
    assert program.module()(batch).numpy() == pytest.approx(np.array(numbers), abs=1e-4)


class Auction(gym.Env):
    """Action k pays k, and the observation does not show which are allowed. The last never is."""

    observation_space, action_space = ANYTHING, spaces.Discrete(4)

    def _info(self):
        self.mask = np.int8([1, *self.np_random.integers(2, size=2), 0])
        return {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), self._info()

    def step(self, action):
        assert self.mask[action]
        return np.zeros(1, np.float32), float(action), False, False, self._info()


@pytest.mark.parametrize(
    ("algo", "options"),
    [("cofpac", {}), ("offpac", {"behavior": "uniform"}), ("ace", {"behavior__epsilon": 0.3})],
)
def test_masks_hold_in_acting_in_targets_and_in_the_loaded_policy(train, algo, options):
    task = {"env__max_episode_steps": 10, "env__discount": 0.5, "algo__critic__n_step": 1}
    results = train(algo, Auction, steps=6000, algo__warmup=500, **SMALL | task | options)
    agent, masks = results.agent(), [[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 1, 0]]
    assert [agent([0], mask) for mask in masks] == [0, 1, 2, 2]
    assert agent.act([[0]] * 4, action_mask=masks).tolist() == [0, 1, 2, 2]
    assert Exported(agent)(torch.zeros(4, 1), torch.tensor(masks).float()).tolist() == [0, 1, 2, 2]
    assert agent.probabilities([0], action_mask=masks[1])[2:].tolist() == [0, 0]
    assert agent([0]) == 2  # with no mask, it still avoids what was never allowed
    # The policy earns at most 1.25 a step; targets that ignored masks would give 2 here.
    earned = (agent.probabilities([[0]] * 4, action_mask=masks) @ np.arange(4)).mean()
    assert agent.q([0], 0) == pytest.approx(0.5 * earned / (1 - 0.5), abs=0.25)


def test_uniform_behaviour_under_a_mask_records_its_true_probability():
    task = Task(Auction, 0.9, obeys_masks=True)
    made = collector(task, [0], 4)
    rows = made.layout.fields(made.collect(300, uniform(task))[0, :-4])
    assert np.exp(-rows["log_mu"][:, 0]) == pytest.approx(rows["obs"][:, 1:].sum(1))
    assert np.bincount(rows["action"][:, 0].astype(int)) / 1200 == pytest.approx(
        [7 / 12, 5 / 24, 5 / 24], abs=0.05
    )


@pytest.mark.parametrize(
    ("mask", "cause"), [([0, 0, 0, 0], "allows no action"), ([1, 1], "an entry for each")]
)
def test_a_mask_that_makes_no_sense_is_refused(train, mask, cause):
    class Faulty(Auction):
        def _info(self):
            return super()._info() | {"action_mask": mask}

    with pytest.raises(deeprl.UserError, match=cause):
        train("cofpac", Faulty, steps=200)


def test_a_mask_for_each_part_allows_their_combinations():
    codec = Codec(ANYTHING, space := spaces.MultiDiscrete([2, 3], start=[1, 0]), masked=True)
    for mask in (([0, 1], [1, 0, 1]), np.array([0, 1, 1, 0, 1])):
        assert codec.to_env(codec.allowed(mask).nonzero()[0][:, None]).tolist() == [[2, 0], [2, 2]]
    with pytest.raises(deeprl.UserError, match="combinations"):
        Codec(ANYTHING, spaces.Tuple([space] * 3), masked=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_resets_are_no_transitions(mode):
    def copying():  # or Gymnasium itself would lose the last observation
        return gym.wrappers.TransformObservation(Counter(), np.copy, None)

    task = Task(lambda: SyncVectorEnv([copying] * 3, autoreset_mode=mode), 0.9)
    made = collector(task, [0], 3)
    blocks = [made.collect(steps, uniform(task))[0, :-3] for steps in (7, 1, 40)]
    rows = made.layout.fields(np.concatenate(blocks).reshape(48, 3, -1))
    assert (rows["reward"] == 1).all() and (rows["next_obs"] - rows["obs"] == [1, 0]).all()
    assert np.array_equal(rows["first"][..., 0], rows["obs"][..., 0] == 0)
    assert np.array_equal(rows["terminated"][..., 0], rows["next_obs"][..., 0] == rows["next_obs"][..., 1])
    assert np.array_equal(rows["last"][:-1], rows["first"][1:]) and rows["last"].sum() > 20


def masked_vector():
    return SyncVectorEnv([lambda: gym.wrappers.TimeLimit(Auction(), 10)] * 5, autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("make", "runs", "discount", "floor"),
    [(lambda: gym.make_vec("CartPole-v1", 8), 1, 0.994, 80), (masked_vector, 2, 0.9, 10.5)],
)
def test_vector_environments_train_score_and_resume(train, make, runs, discount, floor):
    options = {
        "steps": 5000,
        "algo__warmup": 500,
        "algo__actor__lr": 0.005,
        "log__final_episodes": 20,
        "log__points": 1,
    }
    results = train("cofpac", make, runs=runs, **SMALL | options)
    assert results["best"]["value"] > floor and results.agent().metadata["discount"] == discount
    assert deeprl.run(resume=results.directory, env=make, steps=5200)["steps"] == 5200


class Licensed(Counter):
    """It cannot be made while another is open."""

    alive = made = 0

    def __init__(self):
        if Licensed.alive:
            raise RuntimeError("the licence is in use")
        Licensed.alive, Licensed.made = 1, Licensed.made + 1
        super().__init__()

    def close(self):
        Licensed.alive = 0


@pytest.mark.parametrize("form", ["factory", "declared", "instance"])
def test_one_instance_serves_the_whole_job(train, form):
    Licensed.alive = Licensed.made = 0
    env = Licensed() if form == "instance" else Licensed
    results = train("cofpac", env, steps=300, workers=2, env__single=form == "declared", **SMALL)
    assert (Licensed.made, Licensed.alive) == (1, form == "instance")
    rows = replay_of(results)
    assert np.array_equal(rows["obs"][1:, 0], (rows["next_obs"] * (1 - rows["last"]))[:-1, 0])  # none is cut
    assert 1 <= results["runs"][0]["metrics"]["train/return"] <= 7 and 1 <= results["best"]["value"] <= 7
    with pytest.raises(deeprl.UserError, match="only one instance"):
        train("cofpac", env, steps=300, runs=2)
    assert Licensed.alive == (form == "instance")
