"""Optimisers that keep every statistic per run, and step-size schedules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deeprl import rules
from deeprl.nn.layers import MLP
from deeprl.nn.spec import per_run
from deeprl.nn.stacking import Stacked
from deeprl.settings import Network, Schedule

MOMENTUM, SQUARE_DECAY, EPSILON = 0.9, 0.99, 1e-8
# Each is the odd quintic closest to 1 on the range that the one before leaves, starting from [0.005, 1].
QUINTICS = ((8.2186, -23.7201, 17.2186), (3.8833, -2.8411, 0.5331), (3.1668, -2.3316, 0.4773))


def step_size(settings: Schedule, update: int, updates: int) -> np.ndarray:
    """The step size at update number `update` of `updates`: a scalar, or one value for each run."""
    lr = np.asarray(settings.lr) * (update >= settings.delay * updates)
    if settings.schedule == "linear":
        return rules.linear_decay(lr, update / max(updates, 1), settings.hold)
    if settings.schedule == "polynomial":
        return rules.polynomial_decay(lr, update, settings.scale, settings.power)
    return lr


def sum_over_runs(values: Tensor) -> Tensor:
    """The mean over the batch, summed over runs, so that a run's gradient ignores its neighbours."""
    return values.sum() / values.shape[1]


def gradients(loss: Tensor, optimizers: Sequence["Optimizer"]) -> list[Tensor]:
    """The gradient for each optimiser, shaped like its `flat`."""
    trained = [p for optimizer in optimizers for p in optimizer.trained]
    pieces = map(Tensor.detach, torch.autograd.grad(loss, trained, materialize_grads=True))
    return [torch.cat([next(pieces).reshape(len(o.flat), 1, -1) for _ in o.trained], -1) for o in optimizers]


def clip_jointly(grads: Sequence[Tensor], runs: int, max_norm: float) -> None:
    """Scale each run's share of `grads` to a joint norm of at most `max_norm`."""
    rows = [grad.view(runs, -1) for grad in grads]
    norm = torch.stack([torch.linalg.vector_norm(row, dim=1, keepdim=True) for row in rows]).norm(dim=0)
    scale = (max_norm / (norm + 1e-6)).clamp_(max=1)
    for row in rows:
        row.mul_(scale)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Push every singular value above 0.005 of the norm to between 0.5 and 1.5, by Newton-Schulz steps."""
    tall = matrix.shape[1] > matrix.shape[2]
    x = matrix / (torch.linalg.vector_norm(matrix, dim=(1, 2), keepdim=True) + 1e-12)
    for a, b, c in QUINTICS:
        gram = torch.bmm(x.mT, x) if tall else torch.bmm(x, x.mT)
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=a)
    return x


class Optimizer(nn.Module):
    """SGD, RMSprop, Adam, or Muon (Adam on output layers and vectors), with decoupled weight decay.

    It moves the parameters of `module` into `flat`, one row for each run, so that a step is a few large
    operations. The training loop fills `lr` from the schedule in `config`, and logs it under `name`.
    """

    mean: Tensor
    square: Tensor
    bias_correction: Tensor

    def __init__(self, module: nn.Module, config: Network, name: str | None = None) -> None:
        super().__init__()
        self.config, self.name = config, name
        self.trained = [p for p in module.parameters() if p.requires_grad]
        leading = {len(p) if p.ndim else 1 for p in self.trained}
        rows = leading.pop() if len(leading) == 1 else 1
        self.flat = flat = torch.cat([p.detach().reshape(rows, 1, -1) for p in self.trained], -1)
        for parameter, view in self.views(flat).items():
            parameter.data = view
        self.lr = per_run(config.lr, rows)
        self.decay = per_run(config.weight_decay, rows) if np.any(config.weight_decay) else None
        self.register_buffer("mean", torch.zeros_like(flat))
        self.register_buffer("square", torch.zeros_like(flat))
        self.register_buffer("bias_correction", flat.new_zeros(rows, 1, 2))  # of the two averages
        self._rates = flat.new_tensor([1 - MOMENTUM, 1 - SQUARE_DECAY])
        self._direction = torch.zeros_like(flat)
        matrices = zip(self._matrices(module, self.mean), self._matrices(module, self._direction))
        self._orthogonal = list(matrices) if config.optimizer == "muon" else []

    def views(self, flat: Tensor) -> dict[Any, Tensor]:
        """Each parameter's part of a tensor that is shaped like `self.flat`."""
        parts = flat.split([p.numel() // len(flat) for p in self.trained], -1)
        return {p: part.view(p.shape) for p, part in zip(self.trained, parts)}

    def _matrices(self, module: nn.Module, flat: Tensor) -> list[Tensor]:
        """What Muon orthogonalises: each hidden layer with its bias as a last row, and encoders' matrices."""
        views, found = self.views(flat), []
        for part in module.modules():
            if isinstance(part, MLP):
                for weight in (views[layer.weight] for layer in part.hidden if layer.weight in views):
                    runs, inputs, outputs = weight.shape
                    found.append(weight.as_strided((runs, inputs + 1, outputs), (flat.stride(0), outputs, 1)))
            elif isinstance(part, Stacked):
                found += [views[p].flatten(2) for p in part.parameters() if p.ndim > 2 and p in views]
        return found

    def step(self, grad: Tensor) -> None:
        """Descend along `grad`, which is overwritten."""
        flat, kind = self.flat, self.config.optimizer
        if kind != "sgd":
            self.square.mul_(SQUARE_DECAY).addcmul_(grad, grad, value=1 - SQUARE_DECAY)
        if kind == "rmsprop":
            grad.div_(self.square.sqrt().add_(EPSILON))
        elif kind != "sgd":
            self.mean.lerp_(grad, 1 - MOMENTUM)
            correction = self.bias_correction.addcmul_(1 - self.bias_correction, self._rates)
            of_mean, of_square = correction.split(1, -1)
            # (√(square / of_square) + ε) · of_mean, in two passes over the weights
            root = torch.addcmul(EPSILON * of_mean, self.square.sqrt(), of_mean / of_square.sqrt())
            grad = torch.div(self.mean, root, out=self._direction)
            for mean, direction in self._orthogonal:
                torch.mul(_orthogonalize(mean), 0.2 * max(mean.shape[1:]) ** 0.5, out=direction)
        if self.decay is not None:
            grad.addcmul_(flat, self.decay)
        flat.addcmul_(grad, self.lr, value=-1)

    def minimize(self, loss: Tensor) -> None:
        """One step down the gradient of a scalar, such as `sum_over_runs` makes."""
        self.step(gradients(loss, [self])[0])
