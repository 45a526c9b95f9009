"""Users' own agents and encoders: trained, scored and saved as written, or refused."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import SMALL, Pixels, last, output, script, weights
from torch import nn

import deeprl
from deeprl.agents.actor_critic import ActorCritic
from deeprl.agents.base import Agent
from deeprl.nn.actor import Actor
from deeprl.nn.distributions import Categorical
from deeprl.nn.encoders import ConvEncoder
from deeprl.runs.exporting import export

SHORT = {"steps": 400, "env__max_episode_steps": 10, "log__points": 2, **SMALL, "algo__batch_size": 32}


class Mixer(nn.Module):
    """It has tied, frozen, lazy and unused parameters, and a random tensor that is a plain attribute."""

    def __init__(self, shape):
        super().__init__()
        self.projection = torch.tensor(np.random.randn(shape[0], 6), dtype=torch.float32)
        self.first, self.second, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.second.weight, self.last = self.first.weight, nn.LazyLinear(5)
        self.first.bias.requires_grad_(False)

    def forward(self, x):
        return self.last(self.second(self.first(x @ self.projection).tanh()))


class Recurrent(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.cell = nn.GRU(1, 4, batch_first=True)

    def forward(self, x):
        return self.cell(x[..., None])[0]


class Branching(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, x):
        return super().forward(x) * (2 if self.weight.sum() > 0 else 1)


@pytest.mark.parametrize(
    ("env", "encoder"),
    [("Pendulum", Mixer), ("CartPole", Recurrent), ("Pendulum", Branching), (Pixels, "auto")],
)
def test_a_run_with_an_encoder_matches_the_run_alone_and_resumes(train, env, encoder):
    given = SHORT | {"algo__encoder": encoder, "algo__warmup": 200, "log__every": 100, "behavior": "uniform"}
    given |= {f"algo__{part}__schedule": "constant" for part in ("actor", "critic", "emphasis")}
    stack, alone = (
        train("cofpac", env, runs=2, **given),
        train("cofpac", env, seed=1, **given | {"steps": 300}),
    )
    alone = deeprl.run(resume=alone.directory, steps=400, **{"env": env} if callable(env) else {})
    for part in ("actor", "critic"):
        assert weights(stack, part)[1] == pytest.approx(weights(alone, part)[0], abs=2e-3)
    assert not np.allclose(*weights(stack))
    obs = [stack.agent().codec.observation_space.sample() for _ in range(3)]
    assert stack.agent(1).value(obs) == pytest.approx(alone.agent().value(obs), abs=0.05, rel=0.01)


def test_encoders_learn_and_each_network_can_have_its_own(train):
    given = {"algo__encoder": Mixer, "algo__critic__encoder": Recurrent, "algo__emphasis__encoder": "flatten"}
    results = train("cofpac", "Pendulum", algo__actor__lr=[0.0, 0.01], **given, **SHORT)
    still, moved = (results.agent(k).module for k in (0, 1))
    assert isinstance(moved.critic.network.encoder.module, Recurrent)
    assert moved.emphasis_critic.estimator.network.encoder is None
    before, after = (agent.actor.network.encoder.unstacked() for agent in (still, moved))
    assert (
        not torch.equal(before.first.weight, after.first.weight) and after.second.weight is after.first.weight
    )
    assert torch.equal(before.first.bias, after.first.bias) and torch.equal(
        before.projection, after.projection
    )


class Counting(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) + self.calls


class Listing(Branching):
    def forward(self, x):
        return x * self.weight.flatten().tolist()[0]


@pytest.mark.parametrize(
    ("encoder", "capture", "message"),
    [
        (lambda shape: nn.BatchNorm1d(shape[0]), None, "batch norm"),
        (lambda shape: nn.BatchNorm1d(shape[0], track_running_stats=False), None, "other rows"),
        (lambda shape: nn.Dropout(0.1), None, "dropout"),
        (Counting, None, "earlier calls"),
        (lambda shape: nn.GRU(shape[0], 2), None, "one float32 tensor"),
        (Branching, True, "algo.capture=false"),
        (Listing, True, "algo.capture=false"),
    ],
)
def test_what_would_be_frozen_or_mixed_is_refused(train, encoder, capture, message):
    with pytest.raises(deeprl.UserError, match=message):
        train("cofpac", "Pendulum", algo__encoder=encoder, algo__capture=capture, **SHORT)


def test_a_captured_encoder_equals_the_eager_one(train):
    runs = [
        train("td3", "Pendulum", algo__encoder=Mixer, algo__capture=c, runs=2, **SHORT) for c in (True, False)
    ]
    assert weights(runs[0]) == pytest.approx(weights(runs[1]), abs=1e-5)


@pytest.mark.parametrize("shape", [(210, 160, 3), (4, 84, 84), (5, 70), (17, 5, 1)])
def test_the_convolutional_encoder_takes_any_image(shape):
    assert ConvEncoder(shape)(torch.zeros(2, *shape)).shape[1] <= 16 * 14 * 14


@pytest.mark.parametrize("shape", [(6, 6, 2), (3, 20, 18), (6, 6)])
def test_images_get_a_convolutional_encoder_that_learns_and_exports(train, tmp_path, shape):
    make, given = (
        lambda: Pixels(shape),
        SHORT | {"steps": 1500, "algo__steps_per_update": 5, "env__discount": 0.0},
    )
    results = train("offpac", make, algo__critic__twin=False, **given)
    agent, env = results.agent(), make()
    pictures, upright = zip(*((env.reset(seed=k)[0], env.upright) for k in range(30)))
    assert isinstance(agent.module.actor.network.encoder.module, ConvEncoder)
    assert np.mean(agent.act(np.array(pictures)) == upright) > 0.9
    if len(shape) == 3 and shape[0] > shape[2]:
        export(agent, tmp_path / "p.onnx")
        found = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(
            None, {"observation": np.float32(pictures)}
        )
        assert np.array_equal(found[0], agent.act(list(pictures)))


class Annealed(nn.Module):
    """A policy whose only state is a Python number."""

    def __init__(self, runs):
        super().__init__()
        self.lean, self.weight = -1.0, nn.Parameter(torch.zeros(runs, 1, 1))

    def forward(self, obs):
        return Categorical(self.weight + torch.tensor([0, 0, self.lean]).expand(*obs.shape[:2], 3))


class Scripted(Agent):
    class Settings(Agent.Settings):
        kappa: float = 0.1
        label: str = "x"
        sizes: tuple[int, ...] = (1, 2)

    def make_actor(self):
        return Annealed(self.spec.runs)

    def update(self, batches):
        self.actor.lean += self.config.kappa
        return {"lean": torch.full((self.spec.runs,), self.actor.lean)}


def test_own_settings_grid_and_numbers_are_scored_saved_and_resumed(train):
    results = train(
        Scripted, "helpers:Echo-v0", algo__kappa=[0, 0.5], algo__sizes=[3, 4], runs=2, workers=2, **SHORT
    )
    assert last(results, "lean/mean").tolist() == [-1, -1, 5, 5]
    assert [results.policy(k)(0) for k in range(4)] == [-1, -1, 1, 1]
    assert last(results, "final/return")[0] != last(results, "final/return")[2]
    assert results.agent(2).module.config.sizes == (3, 4)
    assert last(deeprl.run(resume=results.directory, steps=432), "lean/mean").tolist() == [-1, -1, 6, 6]
    for bad, message in (
        ({"algo__kappa": "hot"}, "algo.kappa=hot"),
        ({"algo__kapa": 1}, "did you mean algo.kappa"),
    ):
        with pytest.raises(deeprl.UserError, match=message):
            train(Scripted, "CartPole", **bad)


class Borrowing(ActorCritic):
    """It acts on its critic's target network, which its actor reaches through a closure."""

    def make_actor(self):
        actor = Annealed(self.spec.runs)
        actor.forward = lambda obs: Categorical(self.critic.target(obs) + 0 * actor.weight)
        return actor


def test_a_policy_that_calls_on_other_parts_is_scored_and_saved_with_them(train):
    results = train(
        Borrowing,
        "helpers:Echo-v0",
        algo__critic__twin=False,
        algo__critic__bins=0,
        workers=2,
        **SHORT | {"steps": 2500},
    )
    assert last(results, "final/return") == 10 and results.agent().act([-1, 0, 1]).tolist() == [-1, 0, 1]


class Replaced(ActorCritic):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.actor = Actor(config.actor, spec)


class Unstacked(ActorCritic):
    def make_actor(self):
        return Actor(self.config.actor, self.spec, nn.Linear(self.spec.observations, self.spec.actions))


class WithAdam(ActorCritic):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.adam = torch.optim.Adam(self.critic.parameters())


class Forgetful(ActorCritic):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.average = torch.zeros(spec.runs)

    def update(self, batches):
        self.average += 1
        return super().update(batches)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Replaced, "return your actor from make_actor"),
        (Unstacked, "must lead with the run axis"),
        (WithAdam, "neither saved nor scheduled"),
        (Forgetful, "make it a buffer"),
        (dict, "must be a subclass"),
    ],
)
def test_training_that_would_be_lost_is_refused(train, agent, message):
    with pytest.raises(deeprl.UserError, match=message):
        train(agent, "CartPole", runs=2, **SHORT)


def test_an_ordinary_module_serves_one_run(train):
    results = train(Unstacked, "helpers:Echo-v0", **SHORT | {"steps": 3000, "algo__actor__lr": 0.03})
    assert [results.policy()(number) for number in (-1, 0, 1)] == [-1, 0, 1]


OWN = """
import deeprl
from torch import nn
from deeprl.agents.actor_critic import ActorCritic

class Encoder(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 5)

class Mine(ActorCritic):
    class Settings(ActorCritic.Settings):
        kappa: float = 2.0

    def update(self, batches):
        return super().update(batches) | {"kappa": 0 * batches[0].reward + self.config.kappa}

if __name__ == "__main__":
    quick = dict(steps=200, env__max_episode_steps=5, log__points=1, log__final_episodes=2)
    quick |= dict(log__progress=False, directory="run")
    results = deeprl.run(Mine, "Pendulum", algo__encoder=Encoder, algo__kappa=[3, 4], **quick)
    print(results.policy()([1, 0, 0]).tolist())
"""


def test_a_scripts_own_classes_load_in_another_process(tmp_path, monkeypatch):
    action = json.loads(script(tmp_path, OWN).stdout)
    (tmp_path / "script.py").unlink()
    assert deeprl.load_policy(tmp_path / "run")([1, 0, 0]).tolist() == action
    assert last(deeprl.run(resume=tmp_path / "run", steps=300), "kappa/mean").tolist() == [3, 4]
    (tmp_path / "run" / "objects.pickle").write_bytes(b"cos\nabort\n(tR.")
    with pytest.raises(deeprl.UserError, match="deeprl.trust"):
        deeprl.load(tmp_path / "run")


def test_own_settings_sweep(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    quick = [
        "steps=100",
        "env.max_episode_steps=5",
        "log.points=1",
        "log.final_episodes=1",
        "hydra.sweep.dir=s",
    ]
    output("train", "-m", "algo=own:Mine", "algo.kappa=1,4", "env=Acrobot-v1,CartPole", *quick, cwd=tmp_path)
    found = [deeprl.read_metrics(tmp_path / "s" / str(k))["kappa/mean"][0] for k in range(4)]
    assert sorted(found) == [1, 1, 4, 4]
