"""The plan of a job whose learner is a PyTorch agent."""

from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from deeprl.agents import building as agents
from deeprl.agents.base import Agent
from deeprl.config.conversion import to_plain, value_at
from deeprl.envs import building as envs
from deeprl.envs.encoding import Encoding
from deeprl.envs.spaces import Codec
from deeprl.errors import UserError
from deeprl.evaluation.episodes import episode_limit, limit_notes
from deeprl.nn import state
from deeprl.report import rule
from deeprl.runs import grid, rebuilding, saved, storage
from deeprl.runs.behavior import fixed_behavior, saved_behavior
from deeprl.runs.grid import Run
from deeprl.runs.saved_agent import SavedAgent
from deeprl.settings import Job
from deeprl.training import memory
from deeprl.training.learner import Plan
from deeprl.training.neural_parts import Parts
from deeprl.training.task_settings import follow_task

if TYPE_CHECKING:
    from deeprl.envs.model import ModelTask


def choose_device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda needs a GPU, and PyTorch finds none: use device=cpu")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def _trial_agent(parts: Parts) -> Agent:
    """One run's agent, built here so that its faults are refused before any work."""
    job = parts.job
    first = Run(0, job.seed, {key: value_at(job, key)[0] for key in job.grid})
    agents.check_agent(agent := parts.agent([first]))
    if not agents.is_built_in(agent) and (job.runs > 1 or job.grid):
        for values in product(*(value_at(job, key) for key in job.unstacked)):
            run = first._replace(params=first.params | dict(zip(job.unstacked, values)))
            agents.check_stack(agent, parts.agent([run, run._replace(seed=job.seed + 1)]))
    return agent


def _initial(init: str, agent: Agent, codec: Codec, notes: list[str]) -> storage.Arrays:
    """The networks of the best setting's first run in `init`."""
    earlier = saved.load(init)
    if not isinstance(earlier, SavedAgent):
        raise UserError(f"init={init} holds a table; it must be a PyTorch learner's run")
    earlier.codec.check_same(codec, f"the policy in {init}")
    arrays = rebuilding.networks(earlier)
    if {"actor", "scaler"} & {*(new := agents.warm_start(agent, arrays))}:
        raise UserError(
            f"the actor in {init} has other layers than this job's: leave algo.actor's form "
            f"as it is, and give the encoder that {Path(init, 'config.yaml')} names"
        )
    if new := [part.replace("_", " ") for part in new if part != "weighting"]:
        notes.append(f"The {' and the '.join(new)} began anew, since {init} has none of the same shape.")
    return arrays


def _records_of(earlier: Path) -> dict[str, bytes]:
    """What the networks of a warm start were trained on is no held-out data for the new run."""
    from deeprl.datasets.provenance import FILES

    return {
        FILES.replace("*", f"_{k}"): path.read_bytes() for k, path in enumerate(sorted(earlier.glob(FILES)))
    }


def _score_on_model(parts: Parts, plan: Plan, task: "ModelTask") -> None:
    from deeprl.evaluation.on_model import ModelEvaluator
    from deeprl.finite.scores import Scores, digests

    job, mdp, mu = parts.job, task.mdp, None
    if job.behavior.name in ("default", "uniform", "weighted"):
        mu = mdp.available * np.array(job.behavior.weights or 1.0)
        mu /= np.maximum(mu.sum(1, keepdims=True), 1e-300)
    parts.exact = partial(ModelEvaluator, task, Scores(mdp, job.env), mu=mu)
    plan.columns, plan.maximize = ("eval/objective", "eval/regret"), mdp.sign > 0
    plan.policy |= {"encoding": asdict(task.encoding), "sign": mdp.sign}
    plan.notes += mdp.notes
    if "path" in job.env.options:
        plan.inputs["env.path"] = digests(mdp, task.rows)[0]


def _choices(parts: Parts) -> np.ndarray | None:
    """Observations at which there is a choice of action, where some are known before training."""
    if parts.log is not None:
        replay = parts.log.data.replay
        return replay.layout.fields(replay.rows)["obs"][0].numpy()
    if parts.job.env.kind == "mdp":
        task = cast("ModelTask", parts.task)
        return task.rows[task.mdp.available.sum(1) > 1]
    return None


def _backward_pass() -> None:
    torch.ones(1, requires_grad=True).sum().backward()


def neural_plan(job: Job, directory: Path, init: str | None, cleanup: ExitStack) -> Plan:
    """`init` is the run to start from, if any."""
    device, log = choose_device(job.device), None
    if job.env.kind == "log":
        from deeprl.datasets.loading import prepared_log

        scoring = envs.for_evaluation(job.env)
        task = scored = envs.task(scoring) if scoring.id else None
        codec = (log := prepared_log(job, task)).codec
    else:
        task = envs.task(job.env)
        if job.env.kind == "gym" and job.env.discount is None:
            task.discount = envs.default_discount(task.time_limit, job.algo.longest_horizon)
        codec, scored = task.codec, envs.evaluation_task(job.env, task)
        job.env.discount = job.env.discount if job.env.kind == "mdp" else task.discount
    discount = task.discount if task is not None and log is None else float(job.env.discount or 0)
    encoding = Encoding.of(log.metadata) if log is not None else task.encoding if task else None
    tasks = [t for t in (task, scored) if t is not None]
    for each in tasks:
        cleanup.callback(each.close)
    follow_task(job, codec, task, discount, log)
    parts = Parts(job, directory, device, codec, task, scored, log, discount, encoding)
    on_device, per_run, per_core = memory.neural(job, codec, task)
    plan = Plan(
        make=parts.learner,
        columns=("loss/actor", "loss/critic"),
        curve="loss/critic" if job.algo.name != "bc" else "loss/actor",
        maximize=task is not None,
        policy={"spaces": codec.to_json(), "discount": discount},
        bytes_per_run=per_run,
        bytes_per_core=per_core,
        device_bytes_per_run=on_device,
        device=device,
        cores_per_run=3,
        controls=task is not None,
        tasks=tasks,
        learner_trials=[_backward_pass] * (device == "cpu"),
    )
    memory.require(job, plan)
    agent, config = _trial_agent(parts), to_plain(job)
    plan.users_code = not agents.is_built_in(agent) or job.env.interest is not None
    plan.policy |= {"algo": config["algo"], "env": {"interest": config["env"]["interest"]}}
    plan.policy["runs"] = [(run.seed, run.params) for run in grid.expand(job)]
    if log is not None:
        plan.notes, plan.metadata, plan.files = log.notes, log.metadata, log.files
        plan.policy |= log.metadata
        plan.inputs["env.path"] = log.digest
    if task is not None and scored is not None:
        parts.behavior = fixed_behavior(task, job.behavior)
        plan.columns, plan.curve = ("eval/objective", "eval/return", "error/value"), "eval/objective"
        if job.env.kind == "mdp":
            _score_on_model(parts, plan, cast("ModelTask", task))
        elif task.problem is None:
            plan.columns, plan.curve = ("final/return", "final/objective"), "eval/return"
            if task.single and scored is task and log is None:
                plan.curve = "train/return"
            parts.limit = episode_limit(scored)
            plan.notes += limit_notes(scored, parts.limit) + task.notes()
    if not job.algo.actor.hidden or encoding is not None:
        plan.describe = partial(rule.describe, _choices(parts))
    if job.behavior.name == "saved":
        plan.inputs["behavior.path"] = storage.digest(
            *state.arrays(saved_behavior(job.behavior).policy, 1).values()
        )
    if init is not None:
        plan.initial = _initial(init, agent, codec, plan.notes)
        plan.files |= _records_of(Path(init))
    return plan
