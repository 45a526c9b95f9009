"""Reads format 1 as format 2. Nothing is rewritten until the run is resumed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from deeprl import settings
from deeprl.config.conversion import Plain, convert, leaves, updated
from deeprl.errors import UserError
from deeprl.runs import storage
from deeprl.runs.storage import Arrays

if TYPE_CHECKING:
    from torch import nn

    from deeprl.agents.base import Agent
    from deeprl.nn.actor import Policy
    from deeprl.runs.saved_agent import SavedAgent

RENAMED = {
    f"deeprl.finite.operations:{name}": f"deeprl.finite.{module}:{name}"
    for module, names in (
        ("gosavi", ("gosavi", "gosavi_smdp")),
        ("airline", ("airline", "airline_baselines")),
    )
    for name in names
}
NOT_GRIDS = ("hidden", "columns", "bias", "learns")


def config(data: Plain) -> Plain:
    """Format 1 had no `format` key, no encoders, and 64-bit seeds for environments."""
    if "format" in data:
        if data["format"] != storage.FORMAT:
            raise UserError(f"it has format {data['format']}; this deeprl reads 1 to {storage.FORMAT}")
        return data
    lists = [key for key, value in leaves(data["algo"], "algo.") if isinstance(value, list)]
    changes: Plain = {
        key: RENAMED[value] for key, value in leaves(data) if isinstance(value, str) and value in RENAMED
    }
    changes |= {"env.seed_bits": 64, "format": storage.FORMAT, "unstacked": []}
    changes["grid"] = [key for key in lists if key.rpartition(".")[2] not in NOT_GRIDS]
    if "agent" in data["algo"]:
        changes |= {"algo.family": "neural", "algo.encoder": "flatten"}
        if data["env"]["kind"] == "gym" and data["behavior"]["name"] == "default":
            changes["behavior.name"] = "uniform"
    return updated(data, changes)


def _network(flat: np.ndarray, module: "nn.Module", prefix: str) -> Arrays:
    """One row for each copy of a network: each layer's weights and bias, and then its other parameters."""
    named = sorted(module.named_parameters(), key=lambda item: "mlp" not in item[0])
    ends = np.cumsum([p[0].numel() for _, p in named])
    parts = np.split(flat.reshape(-1, ends[-1]), ends[:-1], 1)
    return {prefix + name: part.reshape(p.shape) for (name, p), part in zip(named, parts)}


def actor(old: Mapping[str, np.ndarray], policy: "nn.Module") -> Arrays:
    """A `Policy`'s state. Its statistics start again from the replay, if the run is resumed."""
    from deeprl.nn import state

    scaler = {"mean": old["mean"], "std": old["std"], "limit": old["limit"][..., :1]}
    new = state.arrays(policy, len(old["mean"])) | storage.prefixed(scaler, "scaler.")
    return new | _network(old["weights"], policy.get_submodule("actor"), "actor.")


def agent(old: Mapping[str, np.ndarray], made: "Agent") -> Arrays:
    """The state of `made`, from the arrays of a checkpoint."""
    from deeprl.nn import state

    modules, new = dict(made.named_modules()), state.arrays(made, made.spec.runs)
    new |= actor(storage.section(old, "policy/"), made.policy())
    new["scaler.reward_scale"] = old["data/reward_scale"]
    trained = {"actor": ("actor", "actor_optimizer")}
    for part, at in (("critic", "critic"), ("emphasis", "emphasis_critic.estimator")):
        if at in modules:
            trained[part] = (f"{at}.network", f"{at}.optimizer")
            new |= _network(old[f"{part}/target"], modules[f"{at}.network"], f"{at}.target.module.")
    for part, (network, optimizer) in trained.items():
        new |= _network(old[f"{part}/weights"], modules[network], f"{network}.")
        new[f"{optimizer}.bias_correction"] = old[f"{part}/mass"]
        for moment in ("mean", "square"):
            parts = _network(old[f"{part}/{moment}"], modules[network], "")
            rows = [parts[name].reshape(len(p), -1) for name, p in modules[network].named_parameters()]
            new[f"{optimizer}.{moment}"] = np.hstack(rows)
    if "target_actor" in modules:
        new |= _network(old["extra/target_actor"], made.actor, "target_actor.module.")
    renamed = {
        "critic/offset": "critic.offset",
        "extra/trace": "weighting.trace",
        "extra/rho": "weighting.rho",
    }
    return new | {now: old[then] for then, now in renamed.items() if then in old}


def checkpoint(old: Mapping[str, np.ndarray], made: "Agent") -> Arrays:
    """A PyTorch learner's state. An online run's `record` holds its actions, which give its replay again."""
    nothing = np.zeros(made.spec.runs, np.int64)
    kept = {
        name: a for name, a in old.items() if name.startswith(("stats/", "data/record", "finite_updates"))
    }
    return (
        kept | storage.prefixed(agent(old, made), "agent/") | {"data/rows": nothing, "data/counted": nothing}
    )


def policy_metadata(directory: Path, metadata: Plain) -> Plain:
    """Format 1 did not mark the best setting's first run, but its summary names the setting."""
    best_run = 0
    if (directory / storage.SUMMARY).is_file():
        summary = json.loads((directory / storage.SUMMARY).read_bytes())
        params = summary["best"] and summary["best"]["params"]
        runs = enumerate(summary["runs"])
        best_run = next((k for k, run in runs if run["params"] == params and run["status"] == "finished"), 0)
    return metadata | {"best_run": best_run}


def policy(saved: "SavedAgent") -> "Policy":
    """The policy file held the actor alone, with any choice of columns already in its features."""
    import torch

    from deeprl.nn import actor as actors
    from deeprl.nn import scaler, spec, state

    codec, stock = saved.codec, {"columns": None, "encoder": "flatten"}
    config = convert(saved.metadata["actor"] | stock, settings.Actor)
    features = torch.from_numpy(saved.arrays["features"]) if "features" in saved.arrays else None
    sizes = spec.Spec(codec.shape, codec.actions, codec.discrete, 0.0, [0], actor_features=features)
    made = actors.Policy(scaler.Scaler(sizes, True), actors.Actor(config, sizes), config.stochastic)
    state.load(made, actor(saved.arrays, made))
    return made


def saved_agent(saved: "SavedAgent") -> "Agent":
    """The critics were in the checkpoint alone, and their settings and the interest in the config."""
    from deeprl.agents import building
    from deeprl.envs.building import task
    from deeprl.nn import state
    from deeprl.runs import directory, grid

    if not (saved.directory / storage.CHECKPOINT).is_file():
        raise UserError(
            f"{saved.directory} has format 1, whose critics are in its missing {storage.CHECKPOINT}"
        )
    job, old = directory.read_job(saved.directory), storage.load(saved.directory / storage.CHECKPOINT)[0]
    run, problem = grid.expand(job)[saved.run], task(job.env).problem if job.env.is_problem else None
    saved.metadata["env"] = {"interest": job.env.interest}
    if problem is not None:
        saved.arrays["interest"] = problem.interest[None]
    algo, features = grid.algo_for(job, [run]), building.features_of(problem, [run.seed])
    made = building.make_agent(
        algo, building.make_spec(algo, saved.codec, job.env.discount or 0, [run.seed], features)
    )
    state.load(made, agent({name: array[run.number : run.number + 1] for name, array in old.items()}, made))
    return made
