"""The fixtures are run directories that the first release wrote, with what it then computed from them."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, checkpoint, csv_of, replay_of

import deeprl
from deeprl.evaluation import scoring
from deeprl.report import curves, groups
from deeprl.runs import storage
from deeprl.runs.directory import holds, read_job
from deeprl.runs.exporting import Exported

FIXTURES = ROOT / "tests" / "fixtures" / "format1"
AGENTS = ["cofpac", "cofpac_paper", "ace", "ace_paper", "offpac", "td3", "td3_paper", "deep_bounded_ac"]


@pytest.fixture
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "old"))
    return lambda name: tmp_path / "old" / name


def assert_continues(directory):
    curve = [line for line in csv_of(directory).splitlines() if ",final/" not in line]
    assert deeprl.run(resume=directory, steps=400)["runs"][0]["status"] == "finished"
    assert csv_of(directory).splitlines()[: len(curve)] == curve and ",400," in csv_of(directory)


@pytest.mark.parametrize(
    ("name", "observation"), [("neural", [0.6, 0.8, 1.0]), ("linear", 1), ("tabular", 0)]
)
def test_format_1_keeps_opening(copied, name, observation):
    directory = copied(name)
    assert np.ravel(deeprl.load_policy(directory)(observation)) == pytest.approx(
        np.loadtxt(directory / "action.txt", ndmin=1), abs=1e-5
    )
    assert_continues(directory)


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_loads_evaluates_plots_exports_and_resumes(copied, name):
    directory = copied(name)
    expected, summary = (json.loads((directory / f"{x}.json").read_text()) for x in ("expected", "summary"))
    observations, actions = expected["observations"], np.array(expected["actions"])

    def assert_unchanged():
        agent = deeprl.load(directory, 0)
        assert np.reshape([agent(x) for x in observations], actions.shape) == pytest.approx(actions, abs=1e-5)
        assert agent.value(observations) == pytest.approx(expected["values"], rel=1e-4, abs=1e-6)
        exported = Exported(agent)(torch.tensor(observations))
        assert exported.numpy().reshape(actions.shape) == pytest.approx(actions, abs=1e-5)

    assert_unchanged()
    assert curves.pooled(*groups.grouped([directory]).values(), summary["curve"])
    if "final/return" in (metrics := summary["runs"][0]["metrics"]):
        (scores,) = scoring.scores(read_job(directory), directory, 0, False, 1).values()
        assert scores["return"]["value"] == pytest.approx(metrics["final/return"], rel=1e-3)
    old = storage.load(directory / storage.CHECKPOINT)[0]
    new = checkpoint(deeprl.run(resume=directory))  # with no more steps, this only rewrites it
    assert_unchanged()
    for then, now in (("actor/square", "actor_optimizer.square"), ("critic/mean", "critic.optimizer.mean")):
        assert np.array_equal(np.sort(old[then].ravel()), np.sort(new[f"agent/{now}"].ravel()))
    assert_continues(directory)


def test_the_optimisers_state_stays_with_its_weights(copied):
    """The actor's learned deviation was last in its row, and is now first."""
    old = storage.load(copied("cofpac_paper") / storage.CHECKPOINT)[0]
    new = checkpoint(deeprl.run(resume=copied("cofpac_paper")))
    assert np.array_equal(new["agent/actor.raw_std"].ravel(), old["actor/weights"][0, -2:])
    assert np.array_equal(new["agent/actor_optimizer.square"].ravel(), np.roll(old["actor/square"][0], 2))


def test_an_online_run_gets_its_own_data_back(copied):
    directory = copied("ace")
    old = storage.load(directory / storage.CHECKPOINT)[0]
    deeprl.run(resume=directory)
    rows = replay_of(directory)
    assert np.array_equal(rows["action"][:200, 0], old["data/record"][0, :200, 0])
    assert rows["obs"][:100].mean(0) == pytest.approx(old["policy/mean"][0, 0], abs=1e-6)  # of its warm-up


def test_a_grids_best_setting_is_the_default_run(copied):
    summary = json.loads((copied("cofpac") / "summary.json").read_text())
    assert summary["runs"][deeprl.load(copied("cofpac")).run]["params"] == summary["best"]["params"]
    assert deeprl.load(copied("cofpac")).emphasis(np.zeros((2, 10))).min() >= 1


def test_a_repeated_sweep_finds_its_job_of_format_1():
    job = read_job(directory := FIXTURES / "linear")
    assert holds(directory, job)
    job.steps += 1
    assert not holds(directory, job)
