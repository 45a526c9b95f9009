"""Whole jobs on the emulated GPU. `tests/nn/test_second_device.py` runs this file."""

import gc
import json
import traceback

import numpy as np
import second_device
import torch
from helpers import ROOT, Pixels, weights

import deeprl
from deeprl.agents.actor_critic import ActorCritic
from deeprl.report import figures

LOG = ROOT / "tests" / "fixtures" / "format1" / "log.csv"
QUICK = {"steps": 200, "runs": 2, "workers": 1, "log__progress": False, "log__points": 1}
QUICK |= {"log__episodes": 1, "log__final_episodes": 1, "algo__batch_size": 16}
QUICK |= {"algo__critic__hidden": [16, 16]}
BRIEF = {"env__max_episode_steps": 5}
JOBS = {
    "cofpac": ("cofpac", "Reacher", {"workers": 2, **BRIEF}),
    "cofpac, paper": ("cofpac", "Pendulum", {"recipe": "paper", **BRIEF}),
    "cofpac, finite": ("cofpac", "Fork", {"algo__actor__delay": 0}),
    "cofpac, images": ("cofpac", Pixels, BRIEF),
    "ace": ("ace", "CartPole", {"behavior": "online", "algo__actor__columns": [2, 3], **BRIEF}),
    "ace, paper": ("ace", "Pendulum", {"recipe": "paper", **BRIEF}),
    "offpac, log": ("offpac", "Log", {"env__path": LOG}),
    "td3": ("td3", "Pendulum", {"algo__critic__lr": [0.001, 0.003], **BRIEF}),
    "td3, paper": ("td3", "Pendulum", {"recipe": "paper", "algo__warmup": 180, **BRIEF}),
    "sac": ("sac", "Pendulum", BRIEF),
    "cofpac, rule": ("cofpac", None, {"experiment": "airline_rule", "env__seats": 3, "env__periods": 6}),
    "deep_bounded_ac": ("deep_bounded_ac", "CartPole", BRIEF),
}
FAULTS = {
    "a stray CPU tensor": lambda batch: batch.reward + torch.ones(1, 1, 1),
    "a copy from the host": lambda batch: torch.ones(1).to(batch.reward.device),
    "a sync": lambda batch: batch.reward.sum().item(),
}


def matches_the_cpu(name):
    """The job runs on the device, resumes on the CPU and then on the device; and all on the CPU."""
    algo, env, options = JOBS[name]
    again, replays = {"env": env} if callable(env) else {}, second_device.counts["replays"]
    found = []
    for device in ("auto", "cpu"):
        results = deeprl.run(algo, env, device=device, **QUICK | options)
        for then, steps in (("cpu", 240), (device, 280)) if name in ("cofpac", "ace") else ():
            results = deeprl.run(resume=results.directory, device=then, steps=steps, **again)
        found.append(np.hstack([weights(results), weights(results, "critic")]))
    assert second_device.counts["replays"] > replays, "nothing was captured"
    assert not second_device.Graph.alive, "a graph has outlived its job"
    np.testing.assert_allclose(*found, atol=2e-3)


def is_caught(name):
    class Faulty(ActorCritic):
        def update(self, batches):
            FAULTS[name](batches[0])
            return super().update(batches)

    try:
        deeprl.run(Faulty, "Pendulum", algo__capture=True, **QUICK | BRIEF)
    except RuntimeError as error:
        assert "same device" in str(error) or "capturing" in str(error), error
    else:
        raise AssertionError("the emulator let it pass")


def outcome(check, name):
    try:
        check(name)
    except Exception:
        return traceback.format_exc()
    return "passed"


if __name__ == "__main__":
    figures.draw_run = lambda *_: None
    gc.disable()  # so that only an explicit release frees a graph
    outcomes = {name: outcome(matches_the_cpu, name) for name in JOBS}
    print(json.dumps(outcomes | {name: outcome(is_caught, name) for name in FAULTS}))
