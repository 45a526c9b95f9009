import json
import os
import subprocess
import sys
import zipfile

import pytest
import torch
import yaml
from helpers import ENVIRONMENT, ROOT, command, job, output

import deeprl
from deeprl.config import compose

PAPER_RECIPES = ("cofpac", "ace", "offpac", "td3", "sac", "gem_etd", "bounded_ac", "classic_ac", "q_learning")
BAD = [
    ("stpes=5", "did you mean steps?"),
    ("algo.critic.lrr=1", "did you mean algo.critic.lr?"),
    ("algo.gamma=0.9", "env.discount"),
    ("algo=ppo", "choose from ace, bc, bounded_ac"),
    ("env=reacher", "Reacher"),
    ("steps=-5", "steps=-5 is not valid"),
    ("runs=many", "runs=many is not valid"),
    ("device=tpu", "choose from auto, cpu, cuda"),
    ("algo.actor.optimizer=lion", "adam, muon"),
    ("algo.critic.lr=[0.1,-1]", "algo.critic.lr"),
    ("+colour=red", "colour"),
    ("steps", "cannot read 'steps'"),
    ("algo=gem env=Reacher", "it runs on env=Baird|Collision"),
    ("algo=td3 env=CartPole", "Pendulum"),
    ("algo=bounded_ac env=Reacher", "Gosavi"),
    ("algo=bounded_ac env=File", "env.path must be given"),
    ("algo=gem env=Baird behavior=online", "leave behavior out"),
    ("resume=nowhere", "not a run directory"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, arguments, message):
    done = command("train", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and message in done.stderr
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"algo": "gem", "env": "Baird", "env__features": "two_hot"}, "choose from original"),
        ({"algo": "gem", "env": "Baird", "env__solid": "half"}, "env.solid=half"),
        ({"algo": "gem", "env": "Baird", "env__discount": 1}, "below 1"),
        ({"algo": "gem", "env": "Baird", "algo__lrr": 1}, "did you mean algo.lr"),
        ({"network": "linear", "algo__actor__hidden": [32]}, "no effect with network=linear"),
        (
            {"network": "linear_critics", "algo__emphasis__hidden": [8]},
            "no effect with network=linear_critics",
        ),
        ({"algo__critic__pessimism": 3}, "no effect with algo.critic.twin=false"),
        ({"algo__actor__power": 0.5}, "no effect with algo.actor.schedule=linear"),
        ({"behavior__std": 0.1}, "no effect with behavior=uniform"),
        ({"recipe": "papr"}, "choose from default, paper"),
        ({"steps": 20}, "no time for an update"),
        ({"env": "Gym", "env__id": "Nope-v0"}, "cannot make"),
        ({"env": "Gym", "env__id": "Pendulum-v1", "env__kwargs__gee": 3}, "gee"),
        ({"algo": "q_learning", "env": "Gym", "env__id": "CartPole-v1"}, "needs discrete observations"),
        ({"algo": "td3", "env": "Gym", "env__id": "CartPole-v1"}, "needs continuous actions"),
        ({"env": "Pendulum", "steps": 10**12}, "GB of memory"),
        ({"env": "Pendulum", "algo__critic__hidden": [10**6, 10**6]}, "GB of memory"),
        ({"env": "Pendulum", "algo__envs": 10**9}, "GB of memory"),
        ({"env": "Pendulum", "log__final_episodes": 10**11}, "GB of memory"),
        ({"algo": "gem", "env": "Baird", "runs": 10**10}, "GB of memory"),
        ({"algo": "gem", "env": "Random", "env__states": 200_000, "env__successors": 1}, "GB of memory"),
        ({"algo": "ace", "env": "Random", "env__states": 200_000, "env__successors": 1}, "GB of memory"),
        ({"algo": "q_learning", "env": "Random", "env__states": 10**11}, "GB of memory"),
        ({"env": lambda: 3}, "not a gymnasium.Env"),
        *([] if torch.cuda.is_available() else [({"device": "cuda"}, "needs a GPU")]),
    ],
)
def test_bad_input_from_python(tmp_path, overrides, message):
    with pytest.raises(deeprl.UserError, match=message):
        deeprl.run(directory=tmp_path / "run", **overrides)
    assert not (tmp_path / "run").exists()


def test_help_lists_every_choice_and_loads_nothing_heavy():
    call = [sys.executable, "-X", "importtime", "-m", "deeprl.train", "--help"]
    done = subprocess.run(call, capture_output=True, text=True, env=ENVIRONMENT)
    assert all(choice in done.stdout for group in compose.GROUPS for choice in compose.choices(group))
    assert not {"torch", "numba", "numpy"} & {
        line.split("|")[-1].strip() for line in done.stderr.splitlines()
    }


def test_the_resolved_config_is_printed():
    assert "- 32" in output("train", "env=Fork", "--cfg", "job", "--resolve")


def test_every_shipped_config_is_valid():
    for env in set(compose.choices("env")) - {"Gym", "File", "Log", "Airline", "GosaviSMDP"}:
        assert job(f"env={env}").env.name == env
    for algo in compose.choices("algo"):
        chosen = (
            f"algo={algo}",
            *{"td3": ["env=Reacher"], "bc": ["env=Log", "env.path=a"]}.get(algo, ["env=Fork"]),
        )
        assert job(*chosen).algo.name == algo
        if algo in PAPER_RECIPES:
            assert job(*chosen, "recipe=paper").algo != job(*chosen).algo
        else:
            with pytest.raises(deeprl.UserError, match="recipe=paper changes nothing"):
                job(*chosen, "recipe=paper")
    assert all(job(f"experiment={name}").steps for name in compose.choices("experiment"))
    assert job("recipe=paper").env.id == "Reacher-v4"
    assert job("algo=gem", "env=Baird", "env.features=one_hot", "env.solid=0.3").algo.lr == 0.05


def test_the_main_command_with_no_display(tmp_path):
    printed = output(
        "train", "steps=1200", "runs=2", "log.final_episodes=3", "log.points=2", cwd=tmp_path, fresh=True
    )
    (directory,) = (tmp_path / "runs").iterdir()
    assert "behaviour policy" in printed and directory.name in printed
    assert {"config.yaml", "system.json", "curve.png", "tensorboard"} <= set(os.listdir(directory))
    assert (directory / "metrics.csv").read_text().startswith("run,seed,step,metric,value\n")
    assert yaml.safe_load((directory / "config.yaml").read_text())["env"]["discount"] == pytest.approx(0.94)
    summary = json.loads((directory / "summary.json").read_text())
    assert summary["format"] == 2 and [run["seed"] for run in summary["runs"]] == [0, 1]
    assert {"eval/return", "eval/objective", "rho/ess", "emphasis/ess", "lr/actor"} <= set(
        summary["runs"][0]["metrics"]
    )
    scores = json.loads(output("evaluate", directory, "--episodes", 3, "--json"))
    assert scores["run 1 (seed 1)"]["return"]["value"] == pytest.approx(
        summary["runs"][1]["metrics"]["final/return"], rel=1e-4
    )


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_sweeps(tmp_path, launcher):
    sweep = [
        "-m",
        f"hydra/launcher={launcher}",
        "algo=gem,followon",
        "env=Baird",
        "steps=2000",
        "hydra.sweep.dir=s",
    ]
    output("train", *sweep, cwd=tmp_path, fresh=True)
    before = [(tmp_path / "s" / job / "metrics.csv").read_text() for job in "01"]
    del sweep[1]  # the default launcher starts sooner
    (tmp_path / "s" / "1" / "summary.json").unlink()  # as after a pre-emption
    output("train", *sweep, cwd=tmp_path)
    assert [(tmp_path / "s" / job / "metrics.csv").read_text() for job in "01"] == before
    assert (tmp_path / "s" / "1" / "summary.json").exists()


def test_the_slurm_config_requeues_at_the_time_limit():
    launcher = compose.compose("train", ["hydra/launcher=slurm"]).hydra.launcher
    assert launcher.max_num_timeout > 0 and "Slurm" in launcher._target_


def test_the_wheel_runs_from_another_directory(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import deeprl.config.compose as c, runpy; print(c.CONF)\n"
    script += "runpy.run_module('deeprl.train', run_name='__main__')"
    call = [sys.executable, "-c", script, "env=Pendulum", "steps=200", "log.final_episodes=1", "log.points=1"]
    done = subprocess.run(
        call, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True
    )
    assert done.returncode == 0 and "site/deeprl/conf" in done.stdout
