"""Action distributions. Tensors are (runs, batch, ·), and continuous actions lie in [−1, 1].

Sampling takes uniform noise from the caller, which keeps each run's random stream its own.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass
class Categorical:
    """A softmax over `logits`, (runs, batch, actions). An action is a (runs, batch, 1) index, as a float."""

    logits: Tensor

    @property
    def log_probs(self) -> Tensor:
        return self.logits.log_softmax(-1)

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long())

    def entropy(self) -> Tensor:
        return -(self.probs * self.log_probs).sum(-1, keepdim=True)

    def greedy(self) -> Tensor:
        return self.logits.argmax(-1, keepdim=True).float()

    def sample(self, noise: Tensor) -> Tensor:
        return (self.probs.cumsum(-1)[..., :-1] <= noise).sum(-1, keepdim=True).float()

    def widened(self, width: float | None) -> "Categorical":
        return self


@dataclass
class Normal:
    """Independent normals, truncated to [−1, 1] unless `truncated` is off, as in the released code."""

    mean: Tensor
    std: Tensor
    truncated: bool = True
    logits: Tensor | None = None  # the mean before its tanh

    def _mass(self) -> tuple[Tensor, Tensor]:
        """The untruncated probabilities below the box and inside it."""
        below = ndtr((-1 - self.mean) / self.std)
        return below, ndtr((1 - self.mean) / self.std) - below

    def log_prob(self, action: Tensor) -> Tensor:
        scale = self.std * self._mass()[1] if self.truncated else self.std
        z = (action - self.mean) / self.std
        return -torch.addcmul(scale.log() + _LOG_ROOT_2PI, z, z, value=0.5).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        """Of the untruncated distribution."""
        return (self.std.log() + _LOG_ROOT_2PI + 0.5).sum(-1, keepdim=True)

    def greedy(self) -> Tensor:
        return self.mean

    def sample(self, noise: Tensor) -> Tensor:
        """The quantile at `noise`, differentiable in the mean and the deviation."""
        if self.truncated:
            below, inside = self._mass()
            noise = torch.addcmul(below, inside, noise)
        return torch.addcmul(self.mean, self.std, ndtri(noise.clamp(1e-7, 1 - 1e-7)))

    def widened(self, width: float | None) -> "Normal":
        return self if width is None else Normal(self.mean, self.std.clamp(min=width), self.truncated)


Distribution = Categorical | Normal


def epsilon_greedy(greedy: Tensor, actions: int, epsilon: float) -> Categorical:
    chosen = greedy == torch.arange(actions, device=greedy.device)
    return Categorical((chosen * (1 - epsilon) + epsilon / actions).log())
