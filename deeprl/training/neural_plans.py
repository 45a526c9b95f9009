"""Plans for the PyTorch learners."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np
import torch

from deeprl import settings
from deeprl.envs import building
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.evaluation import evaluators
from deeprl.evaluation.episodes import episode_limit, limit_notes
from deeprl.nn.actor import Actor, Spec
from deeprl.parallel import workers
from deeprl.settings import Job
from deeprl.training import memory, sources
from deeprl.training.learner import Plan
from deeprl.training.neural import NeuralLearner, one_thread


def choose_device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda needs a GPU, and PyTorch finds none: use device=cpu")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def _spec(
    algo: settings.Neural, codec: Codec, discount: float, task: Task | None, seeds: Sequence[int]
) -> Spec:
    features = actor_features = None
    if task is not None and task.problem is not None:
        features, actor_features = (
            torch.tensor(np.array([of(seed) for seed in seeds]), dtype=torch.float32)
            for of in (task.problem.features, task.problem.actor_features)
        )
    if (columns := algo.actor.columns) is not None:
        whole = (
            torch.eye(codec.observations).repeat(len(seeds), 1, 1)
            if actor_features is None
            else actor_features
        )
        if not columns or max(columns) >= whole.shape[-1]:
            raise UserError(f"algo.actor.columns must be among 0 to {whole.shape[-1] - 1}")
        actor_features = whole[..., list(columns)]
    return Spec(codec.observations, codec.actions, codec.discrete, discount, features, actor_features)


def _check_actions(algo: settings.Neural, codec: Codec) -> None:
    if isinstance(algo, settings.TD3) and codec.discrete:
        raise UserError(
            "algo=td3 needs continuous actions; cofpac, ace, offpac and deep_bounded_ac take discrete ones"
        )
    if isinstance(algo, settings.DeepBounded) and not codec.discrete:
        raise UserError(
            "algo=deep_bounded_ac needs discrete actions; cofpac, ace, offpac and td3 take continuous ones"
        )
    if algo.actor.bias is not None and len(algo.actor.bias) != codec.actions:
        raise UserError(f"algo.actor.bias needs {codec.actions} values")


def neural_plan(job: Job, algo: settings.Neural, functions: building.Functions) -> Plan:
    device, agent_class = choose_device(job.device), building.resolve(algo.agent, "algo.agent")
    if isinstance(algo, settings.ActorCritic):
        building.resolve(algo.weighting.target, "algo.weighting.target")
    task = building.task(job.env, functions) if job.env.kind != "log" or job.env.id else None
    notes, metadata, log = list[str](), dict[str, Any](), None
    if job.env.kind == "log":
        from deeprl.datasets.loading import prepared_log

        log = prepared_log(job, algo, task, functions)
        codec, notes, metadata = log.codec, log.notes, log.metadata
    else:
        assert task is not None
        codec, job.env.discount = task.codec, task.discount
    _check_actions(algo, codec)
    discount = float(job.env.discount or 0)
    per_run, per_core = memory.neural(job, algo, codec, task)
    _spec(algo, codec, discount, task, [job.seed])
    behavior = None if task is None else building.behavior(task, job.behavior)
    simulated = task is not None and task.problem is None
    limit = episode_limit(task) if task is not None and simulated else 0
    label = "behaviour policy" if log is None and job.behavior.name != "online" else "random policy"

    def make(algo: settings.Neural, seeds: list[int], spare: int) -> NeuralLearner:
        cleanup = ExitStack()
        cleanup.enter_context(one_thread())
        agent = agent_class(algo, _spec(algo, codec, discount, task, seeds), seeds, device)

        def copy_actor(part: slice) -> Actor:
            return Actor(algo.actor, _spec(algo, codec, discount, task, seeds[part]), seeds[part])

        source: sources.Source
        if log is not None:
            source = sources.Logged(log.data, agent.actor)
        else:
            assert task is not None and behavior is not None
            source = sources.Simulated(job, task, behavior, agent.actor, copy_actor, seeds, spare, cleanup)
        scorer = evaluators.Scorer()
        if task is not None and behavior is not None and simulated:

            def judge(part: slice) -> evaluators.Judge:
                return evaluators.Judge(task, behavior, limit, job.log, seeds[part], copy_actor(part))

            pool = workers.WorkerPool(cleanup, judge, len(seeds), spare, in_subprocess=spare > 0)
            scorer = evaluators.InSimulator(agent.actor, pool, label if seeds[0] == job.seed else None)
        elif task is not None:
            scorer = evaluators.Exactly(task, agent, source.reward_scale)
        return NeuralLearner(algo, job.steps, seeds, agent, source, scorer, cleanup, spare)

    if task is not None and simulated:
        notes += limit_notes(task, limit)
    columns: tuple[str, ...] = (
        ("final/return", "final/objective") if simulated else ("eval/objective", "eval/return", "error/value")
    )
    if task is None:
        columns = ("loss/critic",)
    return Plan(
        make=make,
        score=columns[0],
        curve="eval/return" if simulated else columns[0],
        columns=columns,
        maximize=task is not None,
        policy={"spaces": codec.to_json(), "actor": msgspec.to_builtins(algo.actor), **metadata},
        bytes_per_run=per_run,
        bytes_per_core=per_core,
        device=device,
        cores_per_run=3,
        notes=notes,
        metadata=metadata,
        files=log.files if log else {},
    )
