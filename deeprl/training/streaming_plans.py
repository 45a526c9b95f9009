"""Plans for the streaming learners."""

import math
import zlib
from functools import partial
from typing import Any

from deeprl import settings
from deeprl.envs import building
from deeprl.errors import UserError
from deeprl.finite import optimal
from deeprl.finite.listing import describe_run
from deeprl.finite.mdp import MDP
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


def linear_plan(job: Job, algo: settings.Linear) -> Plan:
    problem = building.finite(job.env)
    building.resolve(algo.rule, "algo.rule")

    from deeprl.training.linear import ScoredLinear

    columns = ["eval/objective", "eval/gradient_norm"] * ("policy" in algo.learns)
    columns += ["error/value_average", "error/value"] * bool({"v", "q"} & {*algo.learns})
    columns += ["error/emphasis"] * bool({"emphasis", "trace"} & {*algo.learns})
    return Plan(
        make=lambda algo, seeds, spare: ScoredLinear(algo, problem, seeds),
        score=columns[0],
        curve=columns[0].removesuffix("_average"),
        columns=tuple(columns),
        maximize="policy" in algo.learns,
        policy=_policy_metadata(problem.mdp),
        bytes_per_core=memory.dense(problem.mdp),
        bytes_per_run=memory.on_problem(problem, job.seed),
    )


def _on_model(job: Job, mdp: MDP, restart: int | None, metadata: dict[str, Any]) -> Plan:
    from deeprl.training.tabular import OnModel

    best, env = optimal.policy_iteration(mdp), job.env
    baselines = (
        building.call_with_options(building.resolve(env.baselines, "env.baselines"), env)
        if env.baselines
        else {}
    )
    fingerprint = zlib.crc32(
        b"".join(x.tobytes() for x in (mdp.offsets, mdp.next_state, mdp.probability, mdp.reward))
    )
    return Plan(
        make=lambda algo, seeds, spare: OnModel(algo, mdp, best, baselines, restart, seeds),
        score="eval/objective",
        curve="eval/objective",
        columns=("eval/objective", "eval/regret", "error/value"),
        maximize=mdp.sign > 0,
        policy=metadata,
        bytes_per_run=memory.tables(mdp.states, mdp.actions),
        bytes_per_core=60 * len(mdp.reward),
        metadata={"inputs": fingerprint} if "path" in env.options else {},
        describe=partial(describe_run, mdp, best),
    )


def tabular_plan(job: Job, algo: settings.Tabular, functions: building.Functions) -> Plan:
    building.resolve(algo.rule, "algo.rule")
    if job.env.kind != "gym":
        made = building.finite(job.env)
        mdp = made if isinstance(made, MDP) else made.mdp
        return _on_model(job, mdp, job.env.restart, _policy_metadata(mdp))

    from deeprl.finite.envs import toy_text_model

    if job.env.discount is None:
        job.env.discount = GYM_DISCOUNT
    task = building.task(job.env, functions)
    codec = task.codec
    if codec.sizes is None or not codec.discrete:
        raise UserError(
            f"algo={algo.name} needs discrete observations and actions, not {codec.observation_space} and "
            f"{codec.action_space}: use cofpac, or deep_bounded_ac for discrete actions"
        )
    metadata = {"spaces": codec.to_json()}
    if job.env.fast and (model := toy_text_model(task.example, task.discount)) is not None:
        return _on_model(job, model, task.time_limit or 1000, metadata)

    from deeprl.evaluation.episodes import episode_limit, limit_notes
    from deeprl.training.tabular_gym import OnSimulator

    limit, (per_run, per_core) = episode_limit(task), memory.simulators(task, job.log, 1)
    return Plan(
        make=lambda algo, seeds, spare: OnSimulator(algo, task, limit, job.log, seeds),
        score="final/return",
        curve="eval/return",
        columns=("final/return",),
        maximize=True,
        policy=metadata,
        bytes_per_run=per_run + memory.tables(math.prod(codec.sizes), codec.actions) + 30 * limit,
        bytes_per_core=per_core,
        notes=limit_notes(task, limit),
    )
