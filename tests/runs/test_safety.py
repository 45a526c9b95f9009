"""Nothing is overwritten, learned from changed inputs, or run without the user's say."""

import ntpath
import os
import shutil
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
import yaml
from helpers import ENVIRONMENT, ROOT, Echo, command, csv_of, job, output, script

import deeprl
from deeprl import launch, memory
from deeprl.runs import storage
from deeprl.training import memory as estimates
from deeprl.training import neural_plan

SHORT = {"steps": 200, "env__max_episode_steps": 10}


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("lost", [("*point.safetensors", "previous.*"), ("replay/*/*",), ("metrics.csv",)])
def test_resuming_without_a_runs_files_is_refused(train, lost):
    directory = train("offpac", "CartPole-v1", **SHORT).directory
    for path in (path for pattern in lost for path in directory.glob(pattern)):
        path.unlink()
    before = contents(directory)
    with pytest.raises(deeprl.UserError, match="restore"):
        deeprl.run(resume=directory, steps=400)
    assert contents(directory) == before


def assert_checked_by_contents(results, key, path, change):
    moved = shutil.move(path, path.with_name(f"moved_{path.name}"))
    (shutil.copytree if moved.is_dir() else shutil.copy)(moved, path)
    change(path)
    with pytest.raises(deeprl.UserError, match=f"{key} holds has changed"):
        deeprl.run(resume=results.directory, steps=400)
    assert deeprl.run(resume=results.directory, steps=400, **{key: moved})["steps"] == 400


def test_a_changed_action_in_a_log_is_noticed(train, tmp_path):
    path = shutil.copy(ROOT / "tests" / "fixtures" / "format1" / "log.csv", tmp_path / "log.csv")

    def change(path):
        header, first, *rest = path.read_text().splitlines()
        cells = first.split(",")
        cells[header.split(",").index("action_0")] = "0.125"
        path.write_text("\n".join([header, ",".join(cells), *rest]))

    assert_checked_by_contents(train("offpac", "Log", env__path=path, steps=200), "env.path", path, change)


def test_a_changed_time_in_an_mdp_is_noticed(train, tmp_path):
    text, path = (
        "state,action,next_state,probability,reward,time\na,x,a,1,10,5\na,y,a,1,3,1\n",
        tmp_path / "m.csv",
    )
    path.write_text(text)
    results = train("bounded_ac", "File", env__path=path, env__discount=0.9, steps=200)
    assert_checked_by_contents(
        results, "env.path", path, lambda path: path.write_text(text.replace("5", "2"))
    )


def test_a_changed_behaviour_policy_is_noticed(train):
    first = train("offpac", "Pendulum", **SHORT).directory
    results = train("offpac", "Pendulum", behavior="saved", behavior__path=first, **SHORT)
    assert_checked_by_contents(
        results, "behavior.path", first, lambda path: deeprl.run(resume=path, steps=400)
    )


def test_resuming_on_another_environment_is_refused(train):
    results = train("offpac", Echo, **SHORT)
    with pytest.raises(deeprl.UserError, match="other spaces"):
        deeprl.run(resume=results.directory, env=lambda: Echo("tuple"))


MARKER = "open('imported', 'w').close()\nfrom helpers import *\nones = lambda x: np.ones(len(x))\n"


@pytest.mark.parametrize(
    ("algo", "env", "section", "changes"),
    [
        ("gem", "Fork", "env", {"target": "stranger:Echo", "options": {"form": "dict"}}),
        ("gem", "Fork", "env", {"target": "deeprl.finite.files:Path"}),
        ("gem", "Fork", "algo", {"rule": "stranger:ones"}),
        ("offpac", "Pendulum", "env", {"id": "stranger:Dial-v0"}),
        ("offpac", "Pendulum", "env", {"interest": "stranger:ones"}),
        ("offpac", "Pendulum", "algo", {"agent": "stranger:Echo"}),
    ],
)
def test_a_strangers_config_runs_nothing(train, tmp_path, monkeypatch, algo, env, section, changes):
    directory = train(algo, env, steps=100).directory
    config = yaml.safe_load((directory / "config.yaml").read_text())
    config[section] |= changes
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "stranger.py").write_text(MARKER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(deeprl.UserError, match="python -m deeprl.trust"):
        deeprl.run(resume=directory)
    assert "stranger" not in sys.modules and not (tmp_path / "imported").exists()


def test_ones_own_runs_are_trusted_and_others_once_the_user_says_so(train, tmp_path, monkeypatch):
    directory = train("q_learning", "helpers:Echo-v0", steps=100).directory
    output("evaluate", directory, "--episodes", 1)
    monkeypatch.setitem(ENVIRONMENT, "XDG_DATA_HOME", str(tmp_path / "another user"))
    refused = command("evaluate", directory, "--episodes", 1)
    assert refused.returncode == 2 and "env.id=helpers:Echo-v0" in refused.stderr
    assert "helpers:Echo-v0" in output("trust", directory)
    output("evaluate", directory, "--episodes", 1)


def test_the_host_and_the_gpu_have_a_budget_each(tmp_path, monkeypatch):
    thirty = job("env=Reacher", "runs=30", "workers=32")
    plan = neural_plan.neural_plan(job("env=Reacher", "device=cpu"), tmp_path, None, ExitStack())
    plan.device = "cuda"
    monkeypatch.setattr(estimates, "free_memory", lambda processes: 100e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (7.5e9, 8e9))
    estimates.require(thirty, plan)
    assert plan.needed_bytes > 7.5e9
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1e8, 8e9))
    with pytest.raises(deeprl.UserError, match="GB of GPU memory, and 0.1 GB is free"):
        estimates.require(thirty, plan)


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_cgroups_limit_is_heeded(tmp_path, monkeypatch, line, folder, files):
    (group := tmp_path / folder).mkdir(parents=True)
    for name, text in (
        (files[0], "300000000"),
        (files[1], "250000000"),
        ("memory.stat", f"{files[2]} 50000000"),
    ):
        (group / name).write_text(text + "\n")
    (tmp_path / "own").write_text(f"2:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(deeprl.UserError, match="and 0.1 GB is free"):
        deeprl.run("gem", "Baird", directory=tmp_path / "run")


def test_a_limit_on_the_address_space_is_heeded(tmp_path):
    text = """
        import resource, psutil, torch, deeprl
        resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 2 * 10**9] * 2)
        deeprl.run("offpac", "CartPole", steps=50_000_000)
    """
    assert "UserError: runs=1 with steps=50,000,000 would need" in script(tmp_path, text, fresh=True).stderr


def test_the_callers_pytorch_settings_neither_matter_nor_change(tmp_path):
    text = """
        import torch, deeprl
        def train(name):
            large = dict(algo__critic__hidden=[256, 256], steps=200, workers=2, log__final_episodes=1)
            return deeprl.run("offpac", "Pendulum", directory=name, env__max_episode_steps=5, **large)

        torch.set_default_dtype(torch.float64)
        with torch.no_grad(), torch.autocast("cpu"):
            action = train("odd").policy()([1, 0, 0])
            assert not torch.is_grad_enabled() and torch.get_default_dtype() == torch.float64
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(2)
        assert (torch.full((1 << 20,), 1e-39) * 1).all()
        with torch.inference_mode():
            assert abs(train("plain").policy()([1, 0, 0]) - action) < 1e-3
    """
    done = script(tmp_path, text)
    assert done.returncode == 0, done.stderr
    assert csv_of(tmp_path / "odd") == csv_of(tmp_path / "plain")


def test_an_export_that_cannot_be_written_leaves_no_file(train, tmp_path):
    directory = train("offpac", "Pendulum", **SHORT).directory
    (out := tmp_path / "out").mkdir()
    text = f"""
        import resource, runpy, sys
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))  # as a disk that fills up
        sys.dont_write_bytecode, sys.argv[1:] = True, [{str(directory)!r}, "--out", {str(out / "p.pt2")!r}]
        runpy.run_module("deeprl.export", run_name="__main__")
    """
    done = script(tmp_path, text)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "could not write" in done.stderr
    assert not list(out.iterdir())


def test_a_run_directory_on_another_drive(tmp_path, monkeypatch):
    """There, `relpath` raises."""
    config = launch.compose.compose("train", ["algo=gem", "env=Baird", "steps=100", "log.progress=false"])
    run = SimpleNamespace(runtime=SimpleNamespace(output_dir=str(tmp_path)), mode=None)
    monkeypatch.setattr(launch.HydraConfig, "get", lambda: run)
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:/runs", "C:/work"))
    launch.from_hydra(config)
    assert (tmp_path / storage.SUMMARY).exists()
