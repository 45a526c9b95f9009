"""The behaviour policy that a job names, which may be an earlier run's."""

from typing import TYPE_CHECKING

from deeprl import settings
from deeprl.envs.behaviors import Behavior, uniform
from deeprl.envs.task import Task
from deeprl.errors import UserError

if TYPE_CHECKING:
    from deeprl.runs.saved_agent import SavedAgent


def saved_behavior(config: settings.Behavior) -> "SavedAgent":
    from deeprl.runs.saved import load
    from deeprl.runs.saved_agent import SavedAgent

    saved = load(str(config.path), config.run)
    if not isinstance(saved, SavedAgent):
        raise UserError(f"behavior.path={config.path} holds a table; it must be a PyTorch learner's run")
    return saved


def fixed_behavior(task: Task, config: settings.Behavior) -> Behavior:
    """An online one starts as the uniform one."""
    if config.name not in ("weighted", "gaussian", "saved") and task.problem is None:
        return uniform(task)

    from deeprl.envs import samplers

    if task.problem is not None:
        return samplers.of_problem(task)
    if config.name == "weighted":
        return samplers.weighted(task, config.weights)
    if config.name == "gaussian":
        return samplers.gaussian(task, config.mean, config.std)
    saved = saved_behavior(config)
    saved.codec.check_same(task.codec, f"the policy in {config.path}")
    return samplers.around(saved.policy, task.codec, config)
