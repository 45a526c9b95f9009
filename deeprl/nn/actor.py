"""The actor network, and the observation scaling that travels with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deeprl import settings
from deeprl.nn.distributions import Categorical, Distribution, Normal, epsilon_greedy
from deeprl.nn.layers import MLP

OBSERVATION_LIMIT = 10.0  # standard deviations


@dataclass(frozen=True)
class Spec:
    """What a learner knows of its task. Features, (runs, observations, F), project the observation."""

    observations: int
    actions: int
    discrete: bool
    discount: float
    features: Tensor | None = None
    actor_features: Tensor | None = None

    @property
    def action_columns(self) -> int:
        return 1 if self.discrete else self.actions


class View:
    """The part of the observation that a network sees."""

    def __init__(self, observations: int, features: Tensor | None, device: torch.device | str) -> None:
        whole = features is None or (
            features.shape[-1] == observations and (features == torch.eye(observations)).all()
        )
        self.features = None if features is None or whole else features.to(device, copy=True)
        self.size = observations if features is None else features.shape[-1]

    def __call__(self, obs: Tensor) -> Tensor:
        return obs if self.features is None else torch.bmm(obs, self.features)


class Scaler:
    """Standardises each run's observations. It is fitted once, and is the identity until then."""

    def __init__(self, runs: int, size: int) -> None:
        self.mean, self.std = torch.zeros(runs, 1, size), torch.ones(runs, 1, size)
        self.limit = torch.full((runs, 1, size), torch.inf)

    def fit(self, obs: Tensor) -> None:
        """A column that has not varied keeps its units, unless it is large."""
        std, mean = torch.std_mean(obs.double(), 1, correction=0, keepdim=True)
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-6 * mean.abs() + 1e-10, std, mean.abs().clamp(min=1)))
        self.limit.fill_(OBSERVATION_LIMIT)

    def __call__(self, obs: Tensor) -> Tensor:
        return ((obs - self.mean) / self.std).clamp(-self.limit, self.limit)


class Actor:
    """π(· | s) for a stack of runs. It takes standardised observations; `act_on` takes raw ones."""

    def __init__(
        self, config: settings.Actor, spec: Spec, seeds: Sequence[int], device: torch.device | str = "cpu"
    ) -> None:
        self.config, self.spec = config, spec
        self.scaler = Scaler(len(seeds), spec.observations)
        self.view = View(spec.observations, spec.actor_features, device)
        self.learns_std = config.learn_std and not spec.discrete
        free = spec.actions * self.learns_std
        self.net = MLP(self.view.size, spec.actions, config, seeds, "actor", device, free)
        if config.bias is not None:
            self.net.layers[-1][1].detach().copy_(torch.tensor(config.bias))
        self.std = torch.tensor(config.std, device=device)
        self._std_offset = math.log(math.expm1(config.std))

    def __call__(self, obs: Tensor, net: MLP | None = None) -> Distribution:
        net = net or self.net
        logits = net(self.view(obs))
        if self.spec.discrete:
            return Categorical(logits)
        std = F.softplus(net.parameters[-1] + self._std_offset) if self.learns_std else self.std
        return Normal(logits.tanh(), std, self.config.truncated, logits)

    @torch.no_grad()
    def act_on(self, raw: Tensor) -> Distribution:
        """The policy that is scored. A diverged run's outputs are replaced, so they reach no simulator."""
        pi = self(self.scaler(raw))
        if isinstance(pi, Categorical):
            pi = Categorical(pi.logits.nan_to_num(0, 0, 0))
            return pi if self.config.stochastic else epsilon_greedy(pi.greedy(), self.spec.actions, 0)
        std = pi.std.nan_to_num(1, 1) if self.config.stochastic else torch.tensor(1e-6)
        return Normal(pi.mean.nan_to_num(0), std, pi.truncated)

    @torch.inference_mode()
    def greedy(self, raw: np.ndarray) -> np.ndarray:
        return self.act_on(torch.from_numpy(raw)).greedy().numpy()

    @torch.inference_mode()
    def sample(self, raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self.act_on(torch.from_numpy(raw)).sample(torch.from_numpy(noise)).numpy()

    def tensors(self) -> dict[str, Tensor]:
        """All that a copy of this actor needs, by reference."""
        own = {"weights": self.net.flat, **vars(self.scaler)}
        return own if self.view.features is None else own | {"features": self.view.features}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.tensors().items()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(torch.tensor(arrays[name]))
