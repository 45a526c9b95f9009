"""Optimisers that keep every statistic per run, and step-size schedules."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deeprl import rules
from deeprl.nn.layers import MLP, per_run
from deeprl.settings import Schedule

MOMENTUM, SQUARE_DECAY, EPSILON = 0.9, 0.99, 1e-8


def step_size(settings: Schedule, update: int, updates: int) -> np.ndarray:
    """The step size at update number `update` of `updates`: a scalar, or one value for each run."""
    lr = np.asarray(settings.lr) * (update >= settings.delay * updates)
    if settings.schedule == "linear":
        return rules.linear_decay(lr, update / max(updates, 1), settings.hold)
    if settings.schedule == "polynomial":
        return rules.polynomial_decay(lr, update, settings.scale, settings.power)
    return lr


def gradients(loss: Tensor, networks: Sequence[MLP]) -> list[Tensor]:
    """Each network's gradient, shaped like its `flat`."""
    pieces = iter(torch.autograd.grad(loss, [p for network in networks for p in network.parameters]))
    return [torch.cat([next(pieces).reshape(len(p), 1, -1) for p in n.parameters], -1) for n in networks]


def clip_jointly(grads: Sequence[Tensor], runs: int, max_norm: float) -> None:
    """Scale each run's share of `grads` to a joint norm of at most `max_norm`."""
    rows = [grad.view(runs, -1) for grad in grads]
    norm = torch.stack([torch.linalg.vector_norm(row, dim=1, keepdim=True) for row in rows]).norm(dim=0)
    scale = (max_norm / (norm + 1e-6)).clamp_(max=1)
    for row in rows:
        row.mul_(scale)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Push every singular value toward 1 by Newton-Schulz steps, with Muon's quintic."""
    tall = matrix.shape[1] > matrix.shape[2]
    x = matrix.mT if tall else matrix
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimizer:
    """SGD, RMSprop, Adam, or Muon (Adam on the output layer), with decoupled weight decay.

    `lr` is a tensor that the caller fills, so that a step can be captured in a CUDA graph.
    """

    def __init__(
        self, network: MLP, kind: str, weight_decay: float | Sequence[float], schedule: Schedule
    ) -> None:
        flat = network.flat
        self.network, self.kind, self.schedule = network, kind, schedule
        self.lr = flat.new_zeros(len(flat), 1, 1)
        self.decay = per_run(weight_decay, len(flat), flat.device) if np.any(weight_decay) else None
        self.mean, self.square = torch.zeros_like(flat), torch.zeros_like(flat)
        self.mass = flat.new_zeros(len(flat), 1, 2)  # of the two averages, for Adam's bias correction
        self._rates = flat.new_tensor([1 - MOMENTUM, 1 - SQUARE_DECAY])
        self._direction = torch.zeros_like(flat)
        hidden = zip(network.split(self.mean)[0][:-1], network.split(self._direction)[0])
        self._orthogonal = list(hidden) if kind == "muon" else []

    def tensors(self) -> dict[str, Tensor]:
        return {"weights": self.network.flat, "mean": self.mean, "square": self.square, "mass": self.mass}

    def step(self, grad: Tensor) -> None:
        """Descend along `grad`, which is overwritten."""
        flat = self.network.flat
        if self.kind != "sgd":
            self.square.mul_(SQUARE_DECAY).addcmul_(grad, grad, value=1 - SQUARE_DECAY)
        if self.kind == "rmsprop":
            grad.div_(self.square.sqrt().add_(EPSILON))
        elif self.kind != "sgd":
            self.mean.lerp_(grad, 1 - MOMENTUM)
            mean_mass, square_mass = self.mass.addcmul_(1 - self.mass, self._rates).split(1, -1)
            root = (self.square / square_mass).sqrt_().add_(EPSILON).mul_(mean_mass)
            grad = torch.div(self.mean, root, out=self._direction)
            for mean, direction in self._orthogonal:
                torch.mul(_orthogonalize(mean), 0.2 * max(mean.shape[1:]) ** 0.5, out=direction)
        if self.decay is not None:
            grad.addcmul_(flat, self.decay)
        flat.addcmul_(grad, self.lr, value=-1)

    def minimize(self, loss: Tensor) -> None:
        self.step(gradients(loss, [self.network])[0])
