import numpy as np
import pytest
import torch
from helpers import SMALL, checkpoint, job, weights

import deeprl
from deeprl.agents.building import make_agent
from deeprl.nn import precision
from deeprl.nn.spec import Spec

SHORT = {"steps": 1200, "algo__warmup": 1000, "behavior": "uniform", "env__max_episode_steps": 10, **SMALL}


@pytest.mark.parametrize("has_instructions", [False, True])
def test_auto_takes_only_wide_layers_on_hardware_that_is_faster_for_it(monkeypatch, has_instructions):
    monkeypatch.setattr(precision, "get_host_cpu_features", lambda: {"avx512bf16": has_instructions})
    agent = make_agent(job("algo=td3", "algo.critic.hidden=[256,256]").algo, Spec((3,), 1, False, 0.9, [0]))
    shapes = [layer.weight.shape[1:] for layer in precision.coarse_layers(agent, "auto")]
    assert shapes == [torch.Size([256, 256])] * 2 * has_instructions  # the critic's, and its target's
    assert not precision.coarse_layers(agent, "float32")


@pytest.mark.parametrize("algo", ["cofpac", "td3", "sac"])
def test_published_recipes_keep_full_precision(algo):
    assert job(f"algo={algo}", "recipe=paper").precision == "float32"


def test_bfloat16_follows_float32_and_resumes_exactly(train):
    full, coarse = (train("cofpac", "Pendulum", precision=p, **SHORT) for p in ("float32", "bfloat16"))
    start = weights(train("cofpac", "Pendulum", **SHORT | {"steps": 1000}), "critic")
    moves = [weights(results, "critic") - start for results in (full, coarse)]
    assert 0 < np.linalg.norm(moves[0] - moves[1]) < 0.2 * np.linalg.norm(moves[0])
    stopped = train(
        "cofpac",
        "Pendulum",
        precision="bfloat16",
        callback=lambda p: p.step > 1000,
        **SHORT | {"log__points": 12},
    )
    assert stopped["steps"] == 1100
    resumed = deeprl.run(resume=stopped.directory)
    assert np.array_equal(weights(resumed), weights(coarse))
    assert checkpoint(resumed)["agent/actor.network.mlp.output.weight"].dtype == np.float32
