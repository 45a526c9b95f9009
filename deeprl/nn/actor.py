"""The built-in actor, and the policy that any actor makes together with its scaler."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deeprl import settings
from deeprl.errors import UserError
from deeprl.nn.distributions import Categorical, Distribution, Normal
from deeprl.nn.layers import Network
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec


def _features(config: settings.Actor, spec: Spec) -> Tensor | None:
    if config.columns is None:
        return spec.actor_features
    whole = spec.actor_features
    if whole is None:
        whole = torch.eye(spec.observations, device="cpu").expand(spec.runs, -1, -1)
    if not config.columns or max(config.columns) >= whole.shape[-1]:
        raise UserError(f"algo.actor.columns must be among 0 to {whole.shape[-1] - 1}")
    return torch.stack([whole[..., column] for column in config.columns], -1)


class Actor(nn.Module):
    """π(· | s) from scaled observations: a softmax, or a normal around the tanh of the network's outputs.

    Args:
        network: maps (runs, batch, observations) to `spec.actions` logits. The default follows `config`.
    """

    std: Tensor

    def __init__(self, config: settings.Actor, spec: Spec, network: nn.Module | None = None) -> None:
        super().__init__()
        self.discrete, self.truncated = spec.discrete, config.truncated
        self.register_buffer("std", torch.tensor(config.std), persistent=False)
        learns_std, self.std_offset = config.learn_std and not spec.discrete, math.log(math.expm1(config.std))
        self.raw_std = nn.Parameter(torch.zeros(spec.runs, 1, spec.actions)) if learns_std else None
        if network is None:
            network = Network(config, spec, spec.actions, "actor", features=_features(config, spec))
            if config.bias is not None:
                if len(config.bias) != spec.actions:
                    raise UserError(f"algo.actor.bias needs {spec.actions} values")
                network.mlp.output.bias.detach().copy_(torch.tensor(config.bias))
        self.network = network

    def forward(self, obs: Tensor) -> Distribution:
        logits = self.network(obs)
        if self.discrete:
            return Categorical(logits)
        std = self.std if self.raw_std is None else F.softplus(self.raw_std + self.std_offset)
        return Normal(logits.tanh(), std, self.truncated, logits)


class Policy(nn.Module):
    """What is scored, saved and exported: an actor behind its scaler, which takes raw observations.

    A policy that is not `stochastic` samples its greedy action. A diverged run's actions are replaced,
    so that they reach no simulator.
    """

    def __init__(self, scaler: Scaler, actor: nn.Module, stochastic: bool) -> None:
        super().__init__()
        self.scaler, self.actor, self.stochastic = scaler, actor, stochastic

    def forward(self, raw: Tensor) -> Distribution:
        return self.actor(self.scaler(raw))

    @torch.inference_mode()
    def greedy(self, raw: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(raw)).greedy().nan_to_num(0).numpy()

    @torch.inference_mode()
    def sample(self, raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
        if not self.stochastic:
            return self.greedy(raw)
        return self(torch.from_numpy(raw)).sample(torch.from_numpy(noise)).nan_to_num(0).numpy()
