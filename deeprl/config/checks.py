"""Completes a new job's settings, and refuses what makes no sense before any work starts."""

from collections.abc import Collection, Iterator
from importlib.metadata import version
from typing import Any

import yaml

from deeprl import settings
from deeprl.config.compose import CONF, choices
from deeprl.config.conversion import value_at
from deeprl.errors import UserError
from deeprl.settings import Job

LINEAR_PARTS = {"linear": ("actor", "critic", "emphasis"), "linear_critics": ("critic", "emphasis")}
MOST_UPDATES = 5000  # by default, since more would fit a fixed behaviour's data no better


def _suits(algo: Any, kind: str, action_type: str | None) -> bool:
    """`action_type` is what a named Gymnasium task declares; any other is checked once it is made."""
    if isinstance(algo, settings.Neural):
        return kind in algo.agent.env_kinds and action_type in (None, *algo.agent.action_types)
    kinds = ("problem",) if isinstance(algo, settings.Linear) else ("mdp", "problem", "gym")
    return kind in kinds and action_type is None


def _check_pair(job: Job) -> None:
    if _suits(job.algo, job.env.kind, job.env.action_type):
        return
    envs = {name: yaml.safe_load((CONF / "env" / f"{name}.yaml").read_text()) for name in choices("env")}
    fitting = [name for name, e in envs.items() if _suits(job.algo, e["kind"], e.get("action_type"))]
    raise UserError(
        f"algo={job.algo.name} cannot run on env={job.env.name}; it runs on env={'|'.join(fitting)}"
    )


def fit_length(job: Job, keep_warmup: bool = True) -> None:
    """Fill in what follows from the number of steps.

    The warm-up is at most half of them, unless it is to be kept and leaves time for an update.
    """
    job.log.every = job.log.every or max(1, job.steps // job.log.points)
    if not isinstance(algo := job.algo, settings.Neural):
        return
    algo.steps_per_update = algo.steps_per_update or max(16, job.steps // MOST_UPDATES)
    if not keep_warmup or algo.warmup + algo.steps_per_update > job.steps:
        algo.warmup = min(algo.warmup, max(job.steps // 2 // algo.envs, 1) * algo.envs)
    if algo.warmup + algo.steps_per_update > job.steps:
        raise UserError(
            f"steps={job.steps} leaves no time for an update, after a warm-up of {algo.warmup} and "
            f"algo.steps_per_update={algo.steps_per_update:g}: raise steps"
        )


def _values(grid: float | list[float]) -> list[float]:
    return grid if isinstance(grid, list) else [grid]


def _in_conflict(job: Job, algo: settings.Neural) -> Iterator[tuple[str, Any, str]]:
    """Keys that other settings rule out, each with the value that switches it off, and what it needs."""
    critic = algo.critic
    if job.env.kind == "log" or not algo.standardize:
        yield "algo.scale_by_return", False, "a simulator and algo.standardize=true"
    plain = critic.kind == "action" and critic.rule == "semi_gradient" and not critic.quadratic
    if not (plain and critic.hidden and algo.scale_by_return) or any(_values(critic.centering)):
        yield "algo.critic.bins", 0, (
            "algo.scale_by_return=true, and a semi-gradient critic of actions that has hidden layers, and "
            "neither a quadratic term nor centering"
        )  # fmt: skip
    if job.behavior.name != "online" or critic.kind == "state" or algo.fresh_batch:
        yield "algo.critic.n_step", 1, "behavior=online, a critic of actions, and no fresh batch"
    if not algo.actor.truncated:
        yield "algo.actor.squashed", False, "algo.actor.truncated=true"
    if not all(_values(algo.actor.entropy)):
        yield "algo.actor.entropy_lr", 0.0, "an algo.actor.entropy above 0 to start from"


def _without_effect(job: Job, algo: settings.Neural) -> Iterator[tuple[str, str]]:
    """Keys that another setting switches off, each with that setting."""
    for name, network in algo.networks().items():
        if name in LINEAR_PARTS.get(job.network, ()):
            for key in ("hidden", "encoder"):
                if getattr(network, key):
                    yield f"algo.{name}.{key}", f"network={job.network}"
        for key, schedule in (("hold", "linear"), ("scale", "polynomial"), ("power", "polynomial")):
            if network.schedule != schedule:
                yield f"algo.{name}.{key}", f"algo.{name}.schedule={network.schedule}"
        if isinstance(network, settings.Estimator):
            for key in ("h_penalty",) if network.rule == "semi_gradient" else ("target_rate", "target_every"):
                yield f"algo.{name}.{key}", f"algo.{name}.rule={network.rule}"
    if job.network == "linear":
        yield "algo.encoder", "network=linear"
    if not algo.critic.twin:
        yield "algo.critic.pessimism", "algo.critic.twin=false"
    if not any(_values(algo.actor.entropy_lr)):
        for key in ("target_entropy", "target_share"):
            yield f"algo.actor.{key}", "algo.actor.entropy_lr=0"
    if job.behavior.name != "online":
        yield "behavior.hold", f"behavior={job.behavior.name}"
    if job.env.kind == "log":
        yield "algo.replay_size", "env=Log, all of whose rows are used"
    else:
        for key in ("algo.actor.trust", "algo.focus"):
            yield key, f"env={job.env.name}, which is not a log"
    if job.behavior.name in ("default", "uniform", "weighted"):
        yield from ((f"behavior.{key}", f"behavior={job.behavior.name}") for key in ("std", "epsilon"))


def _check_neural(job: Job, algo: settings.Neural, given: Collection[str]) -> None:
    if job.device == "cuda" and version("torch").endswith("+cpu"):
        raise UserError("device=cuda needs a GPU and a CUDA build of PyTorch; this is the CPU build")
    for key, cause in _without_effect(job, algo):
        if key in given:
            raise UserError(f"{key} has no effect with {cause}: leave one of them out")
    for name, network in algo.networks().items():
        if name in LINEAR_PARTS.get(job.network, ()):
            network.hidden, network.encoder = (), "flatten"
    for key, off, needs in _in_conflict(job, algo):
        if key in given and value_at(job, key) != off:
            raise UserError(f"{key} needs {needs}")
        owner, _, name = key.rpartition(".")
        setattr(value_at(job, owner), name, off)
    if job.env.from_start and hasattr(algo, "weighting") and "algo.weighting.discount" not in given:
        algo.weighting.discount = None  # or the actor would heed only the first few steps
    emphasis = getattr(algo, "emphasis", None)
    if job.env.from_start and not job.env.is_problem:
        if emphasis and emphasis.link == "floor" and "algo.emphasis.link" not in given:
            emphasis.link = "start"
    elif emphasis and emphasis.link == "start":
        raise UserError("algo.emphasis.link=start needs env.interest=start, on a task, an MDP file or a log")
    job.grid = tuple(key for key in job.grid if isinstance(value_at(job, key), list))
    if 0 < algo.critic.bins < 11:
        raise UserError("algo.critic.bins must be at least 11, or 0 for a squared loss")
    if algo.fresh_batch and (algo.steps_per_update != algo.envs or algo.warmup % algo.envs):
        raise UserError(
            "algo.fresh_batch needs algo.steps_per_update = algo.envs, and algo.warmup a multiple of it"
        )
    if algo.fresh_batch and job.env.kind == "log":
        raise UserError("recipe=paper learns from fresh transitions, which a log has not: use recipe=default")
    critic = algo.critic
    if critic.kind == "state" and (critic.twin or critic.centering or critic.rule != "semi_gradient"):
        raise UserError("algo.critic.kind=state needs twin=false, centering=0 and rule=semi_gradient")


def check_behavior(behavior: settings.Behavior, env: settings.Env) -> None:
    if behavior.name == "saved" and behavior.path is None:
        raise UserError("behavior=saved needs behavior.path=DIR, an earlier run's directory")
    if env.kind == "log" and behavior.name != "default":
        raise UserError("a log has its own behaviour policy: leave behavior out")
    if env.is_problem and behavior.name != "default":
        raise UserError(f"env={env.name} is scored under its own behaviour policy: leave behavior out")


def complete(job: Job, given: Collection[str], recipe: str) -> Job:
    """`given` are the keys that the user set, and `recipe` is the one that the user chose."""
    _check_pair(job)
    if recipe not in choices("recipe") and recipe != job.recipe:
        raise UserError(f"recipe={recipe} is unknown; choose from {', '.join(choices('recipe'))}")
    if recipe != job.recipe:
        raise UserError(f"recipe={recipe} changes nothing in algo={job.algo.name}: leave recipe out")
    if not isinstance(job.algo, settings.Neural):
        job.env.action_mask, job.behavior.name = (
            False,
            job.behavior.name if "behavior" in given else "default",
        )
    elif job.behavior.name == "default" and job.env.kind == "gym":
        job.behavior.name = "online"
    if job.steps:
        fit_length(job, "algo.warmup" in given)
    elif not isinstance(job.algo, settings.Neural):
        raise UserError(f"algo={job.algo.name} needs a number of steps")
    if isinstance(job.algo, settings.Neural):
        _check_neural(job, job.algo, given)
    elif job.behavior.name != "default" or any(key.startswith("behavior.") for key in given):
        raise UserError(f"algo={job.algo.name} chooses its own actions: leave behavior out")
    elif job.network not in ("default", "linear"):
        raise UserError(f"algo={job.algo.name} has no network: leave network out")
    elif job.device == "cuda":
        raise UserError(f"algo={job.algo.name} runs on the CPU only: leave device out")
    elif job.precision == "bfloat16":
        raise UserError(f"algo={job.algo.name} has no network, and computes in float64: leave precision out")
    elif job.env.interest is not None:
        raise UserError(f"algo={job.algo.name} takes no env.interest")
    check_behavior(job.behavior, job.env)
    return job
