"""Settings to objects: problems, tasks and behaviour policies."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_type_hints

from deeprl import settings
from deeprl.config.checks import convert
from deeprl.errors import UserError

if TYPE_CHECKING:
    from deeprl.envs.behaviors import Behavior
    from deeprl.envs.task import Task

FROM_PYTHON = "<function>"  # stands in the saved config for what only Python can pass


@dataclass
class Functions:
    """What `deeprl.run` was given as functions."""

    factory: Callable[[], Any] | None = None
    interest: Callable[[Any], Any] | None = None


def resolve(name: str, key: str) -> Any:
    if name == FROM_PYTHON:
        raise UserError(f"{key} was a Python function: pass it to deeprl.run again")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import {key}={name}: {error}") from None


def call_with_options(function: Callable[..., Any], env: settings.Env, **given: Any) -> Any:
    """Call `function` with the environment's options, checked against its annotations."""
    parameters, hints = inspect.signature(function).parameters, get_type_hints(function, include_extras=True)
    for name in env.options.keys() - parameters.keys():
        raise UserError(f"env.{name} is not a setting of env={env.name}")
    options = {
        name: convert(value, hints.get(name, Any), f"env.{name}") for name, value in env.options.items()
    }
    if env.discount is not None:
        if "discount" not in parameters:
            raise UserError(f"env={env.name} takes no env.discount")
        options["discount"] = env.discount
    return function(**options, **given)


def finite(env: settings.Env) -> Any:
    """The `Problem` or `MDP` that `env.target` builds."""
    made = call_with_options(resolve(str(env.target), "env.target"), env)
    if env.kind != "mdp" and (made.mdp.discount == 1).all():
        raise UserError(f"env={env.name} never ends, so it needs env.discount below 1")
    return made


def default_discount(time_limit: int | None) -> float:
    """A horizon of a third of an episode, between 10 and 100 steps."""
    return 0.99 if time_limit is None else min(0.99, max(0.9, 1 - 3 / time_limit))


def interest(env: settings.Env, functions: Functions) -> Callable[[Any], Any] | None:
    return functions.interest or (resolve(env.interest, "env.interest") if env.interest else None)


def task(env: settings.Env, functions: Functions) -> "Task":
    from deeprl.envs.simulators import FAST
    from deeprl.envs.task import Task, gym_factory

    weights = interest(env, functions)
    if env.kind not in ("gym", "log"):
        from dataclasses import replace

        import numpy as np

        from deeprl.finite.envs import FiniteEnv
        from deeprl.training import memory

        made = finite(env)
        problem = None if env.kind == "mdp" else made
        if problem is not None:
            memory.dense(problem.mdp)
        built = Task(partial(FiniteEnv, made), float(env.discount or 0), weights, problem)
        if problem is not None and weights is not None:
            built.problem = replace(problem, interest=built.interest_in(np.eye(problem.mdp.states)))
        return built
    if functions.factory is None and env.id == FROM_PYTHON:
        resolve(env.id, "env")
    fast = env.id if env.fast and env.id in FAST and not env.kwargs else None
    built = Task(gym_factory(env, functions.factory), 0.0, weights, fast=fast)
    built.discount = default_discount(built.time_limit) if env.discount is None else env.discount
    return built


def behavior(task: "Task", config: settings.Behavior) -> "Behavior":
    """The fixed behaviour policy. An online one starts as the uniform one."""
    if config.name not in ("gaussian", "saved") and task.problem is None:
        from deeprl.envs.behaviors import uniform

        return uniform(task)

    from deeprl.envs import samplers
    from deeprl.runs.policy import SavedPolicy

    if task.problem is not None:
        return samplers.of_problem(task)
    if config.name == "gaussian":
        return samplers.gaussian(task, config.mean, config.std)
    saved = SavedPolicy(str(config.path), config.run)
    if saved.actor is None:
        raise UserError(f"behavior.path={config.path} holds a table; it must be a PyTorch learner's run")
    saved.codec.check_same(task.codec, f"the policy in {config.path}")
    return samplers.around(saved.actor, config)
