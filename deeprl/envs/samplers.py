"""The behaviour policies that draw from one of PyTorch's distributions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from deeprl import settings
from deeprl.envs.behaviors import Behavior
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.errors import UserError
from deeprl.nn.actor import Policy
from deeprl.nn.distributions import Categorical, Distribution, Normal, epsilon_greedy


def sampler(distribution: Callable[[Tensor], Distribution]) -> Behavior:
    @torch.inference_mode()
    def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
        mu = distribution(torch.from_numpy(obs))
        action = mu.sample(torch.from_numpy(u))
        return action.numpy(), mu.log_prob(action).numpy()

    return act


def gaussian(task: Task, mean: float | Sequence[float], std: float) -> Behavior:
    if task.codec.discrete:
        raise UserError("behavior=gaussian needs continuous actions: use uniform, saved or online")
    if np.size(mean) not in (1, task.codec.actions) or not (np.abs(mean) <= 1).all():
        raise UserError(f"behavior.mean needs 1 or {task.codec.actions} values between -1 and 1 (the bounds)")
    mu = Normal(torch.tensor(mean, dtype=torch.float32).expand(task.codec.actions), torch.tensor(std))
    return sampler(lambda obs: mu)


def around(policy: Policy, codec: Codec, config: settings.Behavior) -> Behavior:
    """The policy's greedy action with noise. A policy of one run serves every run."""

    def distribution(obs: Tensor) -> Distribution:
        greedy = policy(obs.view(len(policy.scaler.mean), -1, obs.shape[-1])).greedy()
        greedy = greedy.nan_to_num(0).reshape(*obs.shape[:2], -1)
        if codec.discrete:
            return epsilon_greedy(greedy, codec.actions, config.epsilon)
        return Normal(greedy, torch.tensor(config.std))

    return sampler(distribution)


def of_problem(task: Task) -> Behavior:
    """A finite problem's own."""
    problem = task.problem
    assert problem is not None
    if problem.action_grid is None:
        table = torch.tensor(problem.behavior, dtype=torch.float32)
        return sampler(lambda obs: Categorical((obs @ table).log()))
    grid = task.codec.from_env(problem.action_grid)[:, 0]
    mean = problem.behavior[0] @ grid
    return gaussian(task, mean, float(problem.behavior[0] @ (grid - mean) ** 2) ** 0.5)
