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
from deeprl.nn.capture import captured
from deeprl.nn.distributions import Categorical, Distribution, Normal, epsilon_greedy


def sampler(distribution: Callable[[Tensor], Distribution], capture: bool = False) -> Behavior:
    """With `capture`, the first call is recorded, so every call must have the same shapes."""

    def draw(obs: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        mu = distribution(obs)
        action = mu.sample(u)
        return action, mu.log_prob(action)

    function: Callable[..., tuple[Tensor, Tensor]] = draw

    @torch.no_grad()
    def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
        nonlocal function
        inputs = torch.from_numpy(obs), torch.from_numpy(u)
        if capture and function is draw:
            function = captured(draw, inputs, [])
        action, log_mu = function(*inputs)
        return action.numpy().copy(), log_mu.numpy().copy()

    return act


def gaussian(task: Task, mean: float | Sequence[float], std: float | None) -> Behavior:
    if std is None:
        raise UserError("behavior=gaussian needs a behavior.std")
    if task.codec.discrete:
        raise UserError("behavior=gaussian needs continuous actions: use uniform, saved or online")
    if np.size(mean) not in (1, task.codec.actions) or not (np.abs(mean) <= 1).all():
        raise UserError(f"behavior.mean needs 1 or {task.codec.actions} values between -1 and 1 (the bounds)")
    mu = Normal(torch.tensor(mean, dtype=torch.float32).expand(task.codec.actions), torch.tensor(std))
    return sampler(lambda obs: mu)


def weighted(task: Task, weights: Sequence[float]) -> Behavior:
    codec = task.codec
    if not codec.discrete:
        raise UserError("behavior=weighted needs discrete actions: use uniform, gaussian, saved or online")
    if len(weights) != codec.actions or min(weights) <= 0:
        raise UserError(f"behavior.weights needs a number above 0 for each of the {codec.actions} actions")
    logits = torch.tensor(weights).log()

    def distribution(obs: Tensor) -> Distribution:
        return Categorical(
            logits.expand(*obs.shape[:-1], -1), obs[..., codec.size :] if codec.masked else None
        )

    return sampler(distribution)


def around(policy: Policy, codec: Codec, config: settings.Behavior, capture: bool = False) -> Behavior:
    """The policy's greedy action with noise; or, if no noise is set, its own distribution.

    A policy of one run serves every run. A diverged one's actions are replaced.
    """
    noise = config.epsilon if codec.discrete else config.std

    def distribution(obs: Tensor) -> Distribution:
        pi = policy(obs)
        if isinstance(pi, Categorical):
            pi = Categorical(pi.logits.nan_to_num(0, 0, 0), pi.mask)
            return pi if noise is None else epsilon_greedy(pi.greedy(), codec.actions, noise, pi.mask)
        return pi if noise is None else Normal(pi.greedy(), torch.tensor(noise))

    draw, runs = sampler(distribution, capture), len(policy.scaler.mean)

    def act(obs: ndarray, u: ndarray) -> tuple[ndarray, ndarray]:
        action, log_mu = draw(obs.reshape(runs, -1, obs.shape[-1]), u.reshape(runs, -1, u.shape[-1]))
        return np.where(action == action, action, 0).reshape(u.shape), log_mu.reshape(*u.shape[:-1], 1)

    return act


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
