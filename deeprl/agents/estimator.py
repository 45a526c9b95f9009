"""What the value critics and the emphasis critic share: a network that learns by bootstrapping."""

import numpy as np
from torch import Tensor, nn

from deeprl import rules, settings
from deeprl.nn.layers import Network
from deeprl.nn.optim import Optimizer, gradients, sum_over_runs
from deeprl.nn.spec import Spec, per_run
from deeprl.nn.target import Target

RULES = {rule.__name__: rule for rule in (rules.semi_gradient, rules.gradient_td, rules.corrected_td)}


class Estimator(nn.Module):
    """A `Network` with its optimiser and its target copy.

    Under a gradient rule it bootstraps from itself, and has a second set of `outputs`: the auxiliary head
    h. Further arguments go to `Network`.
    """

    def __init__(self, config: settings.Estimator, spec: Spec, outputs: int, name: str, **more: int) -> None:
        super().__init__()
        self.rule, self.corrects = RULES[config.rule], config.rule != "semi_gradient"
        self.network = Network(config, spec, outputs * (1 + self.corrects), name, **more)  # type: ignore[arg-type]
        self.optimizer = Optimizer(self.network, config, name)
        self.target = None if self.corrects else Target(self.network, config.target_rate, config.target_every)
        flat, self.ridge = self.optimizer.flat, None
        self.h_penalty = per_run(config.h_penalty, len(flat))
        if np.any(config.ridge):
            self.ridge = per_run(config.ridge, len(flat)).expand_as(flat).clone()
            for parameter in self.network.mlp.output.parameters():  # the ridge is on w, not on h
                self.optimizer.views(self.ridge)[parameter][..., outputs:] = 0

    @property
    def bootstrap(self) -> nn.Module:
        """The network whose predictions stand in the target of the error."""
        return self.network if self.target is None else self.target.module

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
        """Descend along a gradient from `optim.gradients`, and move the target."""
        self.optimizer.step(grad if self.ridge is None else grad.addcmul_(self.ridge, self.optimizer.flat))
        if self.target is not None:
            self.target.update()

    def minimize(self, loss: Tensor) -> None:
        self.step(gradients(loss, [self.optimizer])[0])
