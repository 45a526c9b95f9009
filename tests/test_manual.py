"""The manual's examples, run from their pages."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
from helpers import ROOT, output, script

import deeprl

BLOCK = r"(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```"
SMALL = ("log.points=1", "algo.critic.hidden=[32,32]", "algo.batch_size=128")


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"#+ {heading}\n(.*?)(?=\n##|\Z)", text, re.DOTALL)[1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Save a section's files and run its commands, with little scoring. Returns what they print."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(heading, *more):
        printed = ""
        for name, language, code in re.findall(BLOCK, section("extending.md", heading), re.DOTALL):
            if name:
                assert code.count("\n") < 80
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(code)
            for _, _, module, *arguments in map(shlex.split, code.splitlines() if language == "sh" else ()):
                if module == "deeprl.train":
                    at = next(k for k, argument in enumerate(arguments) if "=" in argument)
                    arguments[at:at] = ["log.episodes=3", "log.final_episodes=3", *more]
                printed += output(module.removeprefix("deeprl."), *arguments, cwd=tmp_path)
        return printed

    return run


def summary(name):
    with open(f"runs/{name}/summary.json") as file:
        return json.load(file)


def test_an_agent(follow):
    assert "kappa: 0.1" in follow("An agent", *SMALL)
    sharp, flat = (run["metrics"] for run in summary("awac")["runs"])
    assert flat["weight/max"] < 1.1 < sharp["weight/max"] and sharp["final/return"] > 100
    assert deeprl.load("runs/awac").q(np.zeros((3, 4))).shape == (3, 2)


def test_a_policy_of_your_own_is_what_is_scored_and_saved(follow):
    """A part of its training. An untrained policy scores 9."""
    follow("A policy of your own", *SMALL, "steps=8000", "algo.warmup=1000")
    scores = json.loads(output("evaluate", "runs/residual_policy", "--episodes", 3, "--json"))
    assert scores["run 0 (seed 0)"]["return"]["value"] == summary("residual_policy")["best"]["value"] > 100


def test_an_encoder(follow):
    follow("An encoder", "log.points=1")
    assert summary("fourier")["best"]["value"] > -11.8  # which is zero torque's
    agent, obs = deeprl.load("runs/fourier"), torch.randn(4, 10, generator=torch.Generator().manual_seed(0))
    exported = torch.export.load("runs/fourier/policy.pt2").module()
    assert exported(obs).numpy() == pytest.approx(agent.act(obs.numpy()), abs=1e-5)
    assert agent.module.actor.network.encoder.unstacked()(obs).shape == (4, 26)


def test_a_linear_rule(follow):
    follow("A linear rule")
    assert all(run["metrics"]["error/value"] < 2 for run in summary("residual")["runs"])  # from 5.3


def test_the_python_page(tmp_path):
    blocks = re.findall(BLOCK, (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    done = script(tmp_path, "\n".join(code for _, language, code in blocks if language == "python"))
    assert done.returncode == 0 and len(list(tmp_path.glob("runs/*/summary.json"))) == 3, done.stderr
