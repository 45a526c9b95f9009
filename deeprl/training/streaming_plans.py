"""Plans for the streaming learners."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deeprl import settings
from deeprl.envs import building
from deeprl.errors import UserError
from deeprl.finite.listing import describe_run
from deeprl.finite.mdp import MDP
from deeprl.finite.scores import Scores, digests
from deeprl.memory import dense_bytes, require_dense
from deeprl.naming import resolve
from deeprl.runs import grid, storage
from deeprl.settings import Job
from deeprl.training import memory
from deeprl.training.learner import Plan

GYM_DISCOUNT = 0.99


def _policy_metadata(mdp: MDP) -> dict[str, Any]:
    spaces = {
        name: {"type": "Discrete", "n": n, "start": 0}
        for name, n in (("observation", mdp.states), ("action", mdp.actions))
    }
    return {"spaces": spaces, "states": list(mdp.state_names), "actions": list(mdp.action_names)}


def _seeds(runs: Sequence[grid.Run]) -> list[int]:
    return [run.seed for run in runs]


def _linear_plan(job: Job, algo: settings.Linear) -> Plan:
    problem = building.finite(job.env)
    require_dense(problem.mdp.states, problem.mdp.actions)

    from deeprl.training.linear import ScoredLinear

    columns = ["eval/objective", "eval/gradient_norm"] * ("policy" in algo.learns)
    columns += ["error/value_average", "error/value"] * bool({"v", "q"} & {*algo.learns})
    columns += ["error/emphasis"] * bool({"emphasis", "trace"} & {*algo.learns})
    return Plan(
        make=lambda runs, spare: ScoredLinear(grid.algo_for(job, runs), problem, _seeds(runs)),
        controls="policy" in algo.learns,
        curve=columns[0].removesuffix("_average"),
        columns=tuple(columns),
        maximize="policy" in algo.learns,
        policy=_policy_metadata(problem.mdp),
        bytes_per_core=dense_bytes(problem.mdp.states, problem.mdp.actions),
        bytes_per_run=memory.on_problem(problem, job.seed),
    )


def _on_model(job: Job, mdp: MDP, restart: int | None, metadata: dict[str, Any]) -> Plan:
    from deeprl.streaming.world import episodic, world_of
    from deeprl.training.tabular import OnModel

    scores, from_file, (digest, checksum) = Scores(mdp, job.env), "path" in job.env.options, digests(mdp)
    world = world_of(episodic(mdp, anywhere=from_file and restart is not None))
    return Plan(
        make=lambda runs, spare: OnModel(grid.algo_for(job, runs), scores, world, restart, _seeds(runs)),
        curve="eval/objective",
        columns=("eval/objective", "eval/regret", "error/value"),
        maximize=mdp.sign > 0,
        policy=metadata,
        bytes_per_run=memory.tables(mdp.states, mdp.actions),
        bytes_per_core=60 * len(mdp.reward),
        inputs={"env.path": digest} if from_file else {},
        metadata={"inputs": checksum} if from_file else {},
        notes=list(mdp.notes),
        describe=lambda _, run, directory: describe_run(mdp, scores.best, run, directory),
    )


def _tabular_plan(job: Job, algo: settings.Tabular) -> Plan:
    if job.env.kind != "gym":
        made = building.finite(job.env)
        mdp = made if isinstance(made, MDP) else made.mdp
        return _on_model(job, mdp, job.env.restart, _policy_metadata(mdp))

    from deeprl.finite.envs import toy_text_model

    if job.env.discount is None:
        job.env.discount = GYM_DISCOUNT
    task = building.task(job.env)
    codec, scored = task.codec, building.evaluation_task(job.env, task)
    if task.envs or scored.envs:
        task.close()
        raise UserError(f"algo={algo.name} needs a function that makes a new, plain environment each time")
    if codec.sizes is None or not codec.discrete or codec.compound:
        raise UserError(
            f"algo={algo.name} needs discrete observations and actions, not {codec.observation_space} and "
            f"{codec.action_space}: use cofpac, or deep_bounded_ac for discrete actions"
        )
    metadata = {"spaces": codec.to_json()}
    if job.env.fast and scored is task and (model := toy_text_model(task.example, task.discount)) is not None:
        return _on_model(job, model, task.time_limit or 1000, metadata)

    from deeprl.evaluation.episodes import episode_limit, limit_notes
    from deeprl.training.tabular_gym import OnSimulator

    limit, (per_run, per_core) = episode_limit(task), memory.simulators(task, job.log, 1)
    return Plan(
        make=lambda runs, spare: OnSimulator(
            grid.algo_for(job, runs), task, scored, limit, job.log, _seeds(runs)
        ),
        curve="eval/return",
        columns=("final/return",),
        maximize=True,
        policy=metadata,
        bytes_per_run=per_run + memory.tables(math.prod(codec.sizes), codec.actions) + 30 * limit,
        bytes_per_core=per_core,
        notes=limit_notes(task, limit) + task.notes(),
        tasks=(task, scored),
    )


def _initial(directory: Path) -> storage.Arrays:
    """The best setting's first run, from its checkpoint."""
    from deeprl.runs import saved

    run = saved.read(directory, best=False)[1]["best_run"]
    state = storage.load(directory / storage.CHECKPOINT)[0]
    return {name: array[run : run + 1] for name, array in state.items()}


def streaming_plan(job: Job, init: str | None) -> Plan:
    """`init` is the run to start from, if any."""
    resolve(job.algo.rule, "algo.rule")
    plan = (
        _linear_plan(job, job.algo) if isinstance(job.algo, settings.Linear) else _tabular_plan(job, job.algo)
    )
    memory.require(job, plan)
    plan.initial = _initial(Path(init)) if init else None
    return plan
