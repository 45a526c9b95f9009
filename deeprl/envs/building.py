"""From an environment's settings to its task."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec

from deeprl import settings
from deeprl.config.conversion import convert
from deeprl.errors import UserError
from deeprl.memory import require_dense
from deeprl.naming import is_placeholder, resolve

if TYPE_CHECKING:
    from deeprl.envs.task import Factory, Task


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
    made = call_with_options(resolve(env.target, "env.target"), env)
    if env.kind != "mdp" and (made.mdp.discount == 1).all():
        raise UserError(f"env={env.name} never ends, so it needs env.discount below 1")
    return made


def default_discount(time_limit: int | None, longest: int = 100) -> float:
    """A horizon of a third of an episode, between 10 steps and the `longest`; with no time limit, 100."""
    return 0.99 if time_limit is None else min(1 - 1 / longest, max(0.9, 1 - 3 / time_limit))


def interest(env: settings.Env) -> Callable[[Any], Any] | None:
    return resolve(env.interest, "env.interest") if env.interest and not env.from_start else None


def gym_factory(env: settings.Env, **extra: Any) -> "Factory":
    """Makes `env.id`, which is a Gymnasium id or the user's own factory."""
    import gymnasium as gym

    from deeprl.envs.adapter import SHIMMY

    if is_placeholder(env.id):
        resolve(env.id, "the environment")

    def make() -> Any:
        if callable(env.id):
            made = env.id(**env.kwargs)
            if isinstance(made, gym.vector.VectorEnv):
                if env.max_episode_steps:
                    raise UserError(
                        "env.max_episode_steps cannot limit a vector environment: give it a limit"
                    )
                return made
            if not isinstance(made, gym.Env):
                raise UserError(f"the environment factory returned {made!r}, not a gymnasium.Env; {SHIMMY}")
            return gym.wrappers.TimeLimit(made, env.max_episode_steps) if env.max_episode_steps else made
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                options = {"disable_env_checker": True} | env.kwargs | extra
                return gym.make(str(env.id), env.max_episode_steps, **options)
        except (gym.error.Error, ImportError, TypeError) as error:
            old = f"; {SHIMMY}" * ("gymnasium.Env" in str(error))
            raise UserError(f"cannot make env.id={env.id}: {error}{old}") from None

    return make


def task(env: settings.Env) -> "Task":
    import numpy as np

    from deeprl.envs.simulators import FAST
    from deeprl.envs.task import Task

    if env.kind in ("gym", "log"):
        stock = isinstance(env.id, str) and not env.kwargs
        fast = env.id if stock and env.fast and env.id in FAST else None
        facts = (env.seed_bits, stock, env.action_mask, env.single)
        built = Task(gym_factory(env), 0.0, interest(env), None, None if env.single else fast, *facts)
        built.discount = default_discount(built.time_limit) if env.discount is None else env.discount
        built.from_start = env.from_start
        return built

    if env.kind == "mdp":
        from deeprl.envs.model import ModelTask

        return ModelTask(finite(env), env.restart is not None, interest(env), env.from_start)

    from deeprl.finite.envs import FiniteEnv

    problem = finite(env)
    require_dense(problem.mdp.states, problem.mdp.actions)
    make, discount = partial(FiniteEnv, problem), float(env.discount or 0)
    built = Task(make, discount, interest(env), problem, None, env.seed_bits, is_stock=True)
    if built.interest is not None:
        built.problem = replace(problem, interest=built.interest_in(np.eye(problem.mdp.states)))
    if env.from_start:  # the objective is then the value at the start
        built.problem = replace(problem, interest=problem.mdp.start / np.maximum(problem.d, 1e-300))
    return built


def for_evaluation(env: settings.Env) -> settings.Env:
    """The settings of the environment that scores the policy: `env` itself, unless another is named."""
    if env.eval_id is None and not env.eval_kwargs:
        return env
    kwargs = env.eval_kwargs if env.eval_id else env.kwargs | env.eval_kwargs
    return msgspec.structs.replace(
        env, id=env.eval_id or env.id, kwargs=kwargs, eval_id=None, eval_kwargs={}, single=False
    )


def evaluation_task(env: settings.Env, training: "Task") -> "Task":
    if (other := for_evaluation(env)) is env:
        return training
    built = task(other)
    built.codec.check_same(training.codec, "the evaluation environment")
    return built
