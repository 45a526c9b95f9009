"""Action distributions. Tensors are (runs, batch, ·), and continuous actions lie in [−1, 1].

Sampling takes uniform noise from the caller, which keeps each run's random stream its own.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.special import ndtr, ndtri

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_RULED_OUT = -1e4  # below any logit that matters, yet finite, so that 0 · log 0 is 0


@dataclass
class Categorical:
    """A softmax over `logits`, (runs, batch, actions). An action is a (runs, batch, 1) index, as a float.

    `mask`, if there is one, is 1 for the actions that are allowed and 0 for the others.
    """

    logits: Tensor
    mask: Tensor | None = None

    @property
    def masked_logits(self) -> Tensor:
        if self.mask is None:
            return self.logits
        return torch.where(self.mask > 0, self.logits, self.logits.detach().amin(-1, True) + _RULED_OUT)

    @property
    def log_probs(self) -> Tensor:
        return self.masked_logits.log_softmax(-1)

    @property
    def probs(self) -> Tensor:
        return self.masked_logits.softmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long())

    def entropy(self) -> Tensor:
        return -(self.probs * self.log_probs).sum(-1, keepdim=True)

    def greedy(self) -> Tensor:
        return self.masked_logits.argmax(-1, keepdim=True).float()

    def sample(self, noise: Tensor) -> Tensor:
        below, total = self.probs.cumsum(-1).tensor_split([-1], -1)  # rounding may leave the total under 1
        return (below <= noise * total).sum(-1, keepdim=True).float()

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


@dataclass
class TanhNormal:
    """The tanh of independent normals around `logits` (Haarnoja et al., 2018)."""

    logits: Tensor
    std: Tensor

    @staticmethod
    def _log_slope(x: Tensor) -> Tensor:
        """log(1 − tanh² x)."""
        return 2 * (math.log(2) - x - F.softplus(-2 * x))

    def log_prob(self, action: Tensor) -> Tensor:
        x = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
        return Normal(self.logits, self.std, False).log_prob(x) - self._log_slope(x).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        """The normal's, plus the mean log-slope, by the trapezoid rule at whole deviations."""
        z = torch.linspace(-3, 3, 7, device=self.logits.device).view(-1, *[1] * self.logits.ndim)
        slope = (self._log_slope(torch.addcmul(self.logits, self.std, z)) * (-z * z / 2).softmax(0)).sum(0)
        return Normal(self.logits, self.std).entropy() + slope.sum(-1, keepdim=True)

    def greedy(self) -> Tensor:
        return self.logits.tanh()

    def sample(self, noise: Tensor) -> Tensor:
        return Normal(self.logits, self.std, False).sample(noise).tanh()

    def widened(self, width: float | None) -> "TanhNormal":
        return self if width is None else TanhNormal(self.logits, self.std.clamp(min=width))


Distribution = Categorical | Normal | TanhNormal


def epsilon_greedy(greedy: Tensor, actions: int, epsilon: float, mask: Tensor | None = None) -> Categorical:
    """With probability ε, any of the allowed actions."""
    chosen = greedy == torch.arange(actions, device=greedy.device)
    choices = actions if mask is None else mask.sum(-1, keepdim=True)
    return Categorical((chosen * (1 - epsilon) + epsilon / choices).log(), mask)
