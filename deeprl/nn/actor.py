"""The built-in actor, and the policy that any actor makes together with its scaler."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deeprl import settings
from deeprl.envs.terms import terms_of
from deeprl.errors import UserError
from deeprl.nn.distributions import Categorical, Distribution, Normal, TanhNormal
from deeprl.nn.layers import Network
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec
from deeprl.nn.terms import Terms, names_of

LOG_STD_RANGE = (-6.0, 1.0)  # of a squashed normal


class Actor(nn.Module):
    """π(· | s) from scaled observations: a softmax, or a normal around the tanh of the network's outputs.

    A `squashed` actor takes the tanh of a normal instead, and learns its deviation: for each state, unless
    `learn_std` asks for one that serves all states, or the network is not the default.

    Args:
        network: maps (runs, batch, observations) to `spec.actions` logits. The default follows `config`.
    """

    std: Tensor

    def __init__(self, config: settings.Actor, spec: Spec, network: nn.Module | None = None) -> None:
        super().__init__()
        self.discrete, self.truncated = spec.discrete, config.truncated
        self.squashed = config.squashed and not spec.discrete
        self.register_buffer("std", torch.tensor(config.std), persistent=False)
        self.std_offset = math.log(math.expm1(config.std))
        if self.squashed:
            low, high = LOG_STD_RANGE
            share = np.clip((math.log(config.std) - low) / (high - low), 0.01, 0.99)
            self.std_offset = math.log(share / (1 - share))
        by_state = self.squashed and network is None and not config.learn_std
        learns_std = (config.learn_std or self.squashed) and not (spec.discrete or by_state)
        self.raw_std = nn.Parameter(torch.zeros(spec.runs, 1, spec.actions)) if learns_std else None
        self.terms = None
        if network is None:
            if config.columns is not None:
                self.terms = Terms(terms := terms_of(config.columns, names_of(spec)), spec)
                spec = replace(spec, shape=(len(terms),), features=None, actor_features=None, masked=False)
            outputs = spec.actions * (1 + by_state)
            network = Network(config, spec, outputs, "actor", features=spec.actor_features)
            if config.bias is not None:
                if len(config.bias) != spec.actions:
                    raise UserError(f"algo.actor.bias needs {spec.actions} values")
                network.mlp.output.bias.detach()[..., : spec.actions] = torch.tensor(config.bias)
        self.network = network

    def forward(self, obs: Tensor) -> Distribution:
        logits, raw_std = self.network(obs if self.terms is None else self.terms(obs)), self.raw_std
        if self.discrete:
            return Categorical(logits)
        if self.squashed:
            logits, spread = logits.chunk(2, -1) if raw_std is None else (logits, raw_std)
            low, high = LOG_STD_RANGE
            return TanhNormal(logits, (low + (high - low) * (spread + self.std_offset).sigmoid()).exp())
        std = self.std if raw_std is None else F.softplus(raw_std + self.std_offset)
        return Normal(logits.tanh(), std, self.truncated, logits)


def obey_mask(actor: nn.Module, inputs: tuple[Tensor, ...], pi: Categorical) -> Categorical:
    """A forward hook for any actor on a task whose observations end with an action mask."""
    return Categorical(pi.logits, inputs[0][..., -pi.logits.shape[-1] :])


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
