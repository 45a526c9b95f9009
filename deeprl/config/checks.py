"""Turns plain values into settings, refusing what makes no sense before anything heavy is imported."""

import re
from functools import reduce
from importlib.metadata import version
from typing import Any

import msgspec
import yaml

from deeprl import settings
from deeprl.config.compose import CONF, choices
from deeprl.errors import UserError
from deeprl.settings import Job

KINDS: dict[type, tuple[str, ...]] = {
    settings.ActorCritic: ("gym", "problem", "continuous_problem", "log"),
    settings.TD3: ("gym", "continuous_problem", "log"),
    settings.DeepBounded: ("gym", "problem"),
    settings.Linear: ("problem",),
    settings.Tabular: ("mdp", "problem", "gym"),
}


def convert(data: Any, kind: Any, prefix: str = "") -> Any:
    """`msgspec.convert`, with the offending key and value in the message."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        keys = re.findall(r"\.(\w+)", path)
        name = ".".join(filter(None, [prefix, *keys]))
        value = reduce(lambda node, key: node[key], keys, data)
        if "enum value" in problem:
            inner = reduce(lambda t, key: _field_type(t, key, data), keys, msgspec.inspect.type_info(kind))
            problem = f"choose from {', '.join(getattr(inner, 'values', ()))}"
        subject = name if isinstance(value, dict) else f"{name}={value}"
        raise UserError(
            f"{subject or 'the config'} is not valid: {problem[0].lower()}{problem[1:]}"
        ) from None


def _field_type(info: Any, key: str, data: Any) -> Any:
    options = [t for t in getattr(info, "types", [info]) if hasattr(t, "fields")]
    options = [t for t in options if t.tag is None or t.tag == data["algo"]["family"]]
    return next(field.type for t in options for field in t.fields if field.name == key)


def with_options(env: dict[str, Any]) -> dict[str, Any]:
    """Keys that are particular to one environment become its `options`."""
    own = {name: value for name, value in env.items() if name in settings.Env.__struct_fields__}
    return {"options": {name: value for name, value in env.items() if name not in own}} | own


def _suits(algo: Any, kind: str, spaces: str | None) -> bool:
    """`spaces` is what a named Gymnasium task declares of its actions; any other is checked once made."""
    if kind not in KINDS[type(algo)]:
        return False
    if spaces is None or isinstance(algo, settings.ActorCritic):
        return True
    return not isinstance(algo, settings.Tabular) and (spaces == "box") == isinstance(algo, settings.TD3)


def _check_pair(job: Job) -> None:
    if _suits(job.algo, job.env.kind, job.env.action_type):
        return
    envs = {name: yaml.safe_load((CONF / "env" / f"{name}.yaml").read_text()) for name in choices("env")}
    fitting = [name for name, e in envs.items() if _suits(job.algo, e["kind"], e.get("action_type"))]
    raise UserError(
        f"algo={job.algo.name} cannot run on env={job.env.name}; it runs on env={'|'.join(fitting)}"
    )


def _check_neural(job: Job, algo: settings.Neural) -> None:
    if job.device == "cuda" and version("torch").endswith("+cpu"):
        raise UserError("device=cuda needs a GPU and a CUDA build of PyTorch; this is the CPU build")
    if algo.warmup >= job.steps:
        algo.warmup = max(job.steps // 2 // algo.envs, 1) * algo.envs
    linear = {"linear": ("actor", "critic", "emphasis"), "linear_critics": ("critic", "emphasis")}
    for name in linear.get(job.network, ()):
        if (network := getattr(algo, name, None)) is not None:
            network.hidden = ()
    if algo.fresh_batch and (algo.steps_per_update != algo.envs or algo.warmup % algo.envs):
        raise UserError(
            "algo.fresh_batch needs algo.steps_per_update = algo.envs, and algo.warmup a multiple of it"
        )
    if algo.fresh_batch and job.env.kind == "log":
        raise UserError("recipe=paper learns from fresh transitions, which a log has not: use recipe=default")
    critic = algo.critic
    if critic.kind == "state" and (critic.twin or critic.centering or critic.rule != "semi_gradient"):
        raise UserError("algo.critic.kind=state needs twin=false, centering=0 and rule=semi_gradient")
    if not isinstance(algo, settings.ActorCritic) and (critic.kind == "action") != isinstance(
        algo, settings.TD3
    ):
        raise UserError(f"algo={algo.name} cannot use algo.critic.kind={critic.kind}")


def check_behavior(behavior: settings.Behavior, env: settings.Env) -> None:
    if behavior.name == "saved" and behavior.path is None:
        raise UserError("behavior=saved needs behavior.path=DIR, an earlier run's directory")
    if env.kind == "log" and behavior.name != "default":
        raise UserError("a log has its own behaviour policy: leave behavior out")
    if env.kind.endswith("problem") and behavior.name != "default":
        raise UserError(f"env={env.name} is scored under its own behaviour policy: leave behavior out")


def to_job(data: dict[str, Any]) -> Job:
    job = convert(data | {"env": with_options(data["env"])}, Job)
    _check_pair(job)
    job.log.every = job.log.every or max(1, job.steps // job.log.points)
    if isinstance(job.algo, settings.Neural):
        _check_neural(job, job.algo)
    elif job.behavior.name != "default":
        raise UserError(f"algo={job.algo.name} chooses its own actions: leave behavior out")
    elif job.network not in ("default", "linear"):
        raise UserError(f"algo={job.algo.name} has no network: leave network out")
    elif job.device == "cuda":
        raise UserError(f"algo={job.algo.name} runs on the CPU only: leave device out")
    elif job.env.interest is not None:
        raise UserError(f"algo={job.algo.name} takes no env.interest")
    check_behavior(job.behavior, job.env)
    return job
