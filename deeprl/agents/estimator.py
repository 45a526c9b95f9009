"""What the value critic and the emphasis critic share: a network that learns by bootstrapping."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from deeprl import rules, settings
from deeprl.nn.layers import MLP, per_run
from deeprl.nn.optim import Optimizer


def sum_over_runs(values: Tensor) -> Tensor:
    """The mean over the batch, summed over runs, so that a run's gradient ignores its neighbours."""
    return values.sum() / values.shape[1]


class Estimator:
    """Under a gradient rule, the network has a second set of outputs: the auxiliary head h."""

    def __init__(
        self,
        config: settings.Estimator,
        inputs: int,
        outputs: int,
        seeds: Sequence[int],
        name: str,
        device: torch.device | str,
        copies: int = 1,
        free: int = 0,
    ) -> None:
        self.config, self.outputs = config, outputs
        self.rule = getattr(rules, config.rule)
        self.corrects = config.rule != "semi_gradient"
        self.net = MLP(inputs, outputs * (1 + self.corrects), config, seeds, name, device, free, copies)
        self.optimizer = Optimizer(self.net, config.optimizer, config.weight_decay, config)
        self.target = self.net.frozen(self.net.flat.clone())
        self.target_rate = per_run(config.target_rate, len(self.net.flat), device)
        self.h_penalty = per_run(config.h_penalty, len(self.net.flat), device)
        self.ridge = None
        if np.any(config.ridge):
            self.ridge = per_run(config.ridge, len(self.net.flat), device).expand_as(self.net.flat).clone()
            self.net.split(self.ridge)[0][-1][..., outputs:] = 0  # the ridge is on w, not on h

    def loss(
        self, error: Tensor, fitted: Tensor, bootstrapped: Tensor, carry: Tensor, h: Tensor | None
    ) -> Tensor:
        """A surrogate whose gradient is the rule's step: each prediction times its coefficient."""
        if h is None:
            return -sum_over_runs(error * fitted)
        on_fitted, on_bootstrapped, on_h = self.rule(error, h.detach(), carry)
        on_h = on_h - self.h_penalty * h.detach()
        return -sum_over_runs(on_fitted * fitted + on_bootstrapped * bootstrapped + on_h * h)

    def step(self, grad: Tensor) -> None:
        self.optimizer.step(grad if self.ridge is None else grad.addcmul_(self.ridge, self.net.flat))
        if self.config.target_every == 1 and not self.corrects:
            self.move_target()

    def move_target(self) -> None:
        self.target.flat.lerp_(self.net.flat, self.target_rate)

    def tensors(self) -> dict[str, Tensor]:
        return self.optimizer.tensors() | {"target": self.target.flat}
