import numpy as np
import pytest
from helpers import SMALL, script

SHORT = {"steps": 1400, "algo__warmup": 1000, **SMALL}
BOLD = {"algo__actor__last_scale": 1.0, "algo__actor__lr": 0.03}  # so that actions vary


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        ("cofpac", "Hopper", {}),
        ("td3", "Pendulum", {"behavior": "uniform", "algo__actor__columns": ["obs_0*obs_2", 1]}),
        ("sac", "Pendulum", {"algo__actor__activation": "tanh", "algo__standardize": False}),
        ("offpac", "Taxi-v4", {"log__episodes": 1}),
        ("ace", "Random", {}),
    ],
)
def test_numpy_acts_as_pytorch_does(train, algo, env, options):
    agent, rng = train(algo, env, **SHORT | BOLD | options).agent(), np.random.default_rng(0)
    space, codec = agent.codec.observation_space, agent.codec
    space.seed(0)
    observations = [space.sample() for _ in range(50)]
    masks = [
        np.append(rng.random(codec.actions - 1) < 0.5, 1) if codec.masked else None for _ in observations
    ]
    ours = [agent(*both) for both in zip(observations, masks)]
    theirs = agent.act(observations, action_mask=masks if codec.masked else None)
    assert np.allclose(ours, theirs, atol=1e-5) and len(np.unique(theirs)) > 1


def test_a_policy_loads_and_acts_without_pytorch(train, tmp_path):
    program = """
        import sys, deeprl
        print(deeprl.load_policy(sys.argv[1])([0.0, 1.0, 0.0]).shape, "torch" in sys.modules)
    """
    assert (
        script(tmp_path, program, train("cofpac", "Pendulum", **SHORT).directory, fresh=True).stdout
        == "(1,) False\n"
    )
