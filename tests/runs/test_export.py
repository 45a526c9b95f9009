import json
import subprocess
import sys

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ENVIRONMENT, Counter, Echo, checkpoint, output

from deeprl.runs import storage
from deeprl.runs.exporting import export


@pytest.mark.parametrize(
    ("algo", "make"),
    [
        ("cofpac", Counter),
        ("offpac", lambda: Echo("dict")),
        ("cofpac", Echo),
        ("q_learning", lambda: Echo("tuple")),
    ],
)
def test_exports_match_load_policy(train, tmp_path, algo, make):
    policy, space = train(algo, make, steps=600, env__max_episode_steps=10).policy(), make().observation_space
    env = make()
    observations = [
        gym.spaces.unflatten(space, gym.spaces.flatten(space, env.reset(seed=k)[0])) for k in range(9)
    ]
    batch = np.array([x if space.shape is not None else gym.spaces.flatten(space, x) for x in observations])
    batch = batch.astype(np.int64 if isinstance(space, gym.spaces.Discrete) else np.float32)
    expected = np.array([policy(x) for x in observations])
    assert len(np.unique(expected)) > 1
    for suffix in (".pt2", ".onnx"):
        export(policy, tmp_path / f"p{suffix}")
    assert torch.export.load(tmp_path / "p.pt2").module()(torch.tensor(batch)).numpy() == pytest.approx(
        expected, abs=1e-5
    )
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    assert session.run(None, {"observation": batch})[0] == pytest.approx(expected, abs=1e-5)


def test_a_new_process_gets_the_same_actions(train):
    results = train("cofpac", "Pendulum", steps=1000)
    script = f"import deeprl; print(deeprl.load_policy({str(results.directory)!r})([0.6, 0.8, 3.0]).tolist())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, env=ENVIRONMENT).stdout
    saved = storage.section(checkpoint(results), "agent/")
    x = (np.array([0.6, 0.8, 3.0]) - saved["scaler.mean"][0]) / saved["scaler.std"][0]
    assert saved["scaler.std"].max() > 1
    with torch.no_grad():
        action = results.agent().module.actor(torch.tensor(x[None], dtype=torch.float32)).greedy()
    assert json.loads(printed) == pytest.approx([2 * float(action)], abs=1e-6)


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_video(train, tmp_path, name):
    results = train("offpac", "Pendulum", steps=100, env__max_episode_steps=12)
    output("evaluate", results.directory, "--video", tmp_path / name, "--episodes", 1)
    frames = imageio.mimread(tmp_path / name)
    assert len(frames) == 12 and (frames[0][..., :3] != frames[-1][..., :3]).any()
