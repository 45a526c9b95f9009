"""What every PyTorch learner provides."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import settings
from deeprl.agents.estimator import Estimator
from deeprl.nn.actor import Actor, Spec
from deeprl.nn.optim import Optimizer
from deeprl.nn.replay import Batch

# Raw (runs, ...) samples of the last update, by name. They are reduced only when logged.
Samples = dict[str, Tensor]


class Agent:
    """`update` changes tensors in place and never reads one back, so that it can be captured."""

    def __init__(
        self, config: settings.Neural, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        self.spec, self.runs = spec, len(seeds)
        self.actor = Actor(config.actor, spec, seeds, device)
        self.actor_optimizer = Optimizer(
            self.actor.net, config.actor.optimizer, config.actor.weight_decay, config.actor
        )
        self.estimators: dict[str, Estimator] = {}

    def update(self, batches: Sequence[Batch], noise: Sequence[Tensor]) -> Samples:
        """Learn from `batches`. `noise` has uniform numbers for each, and one more set for the actor."""
        raise NotImplementedError

    def state_values(self, obs: Tensor) -> Tensor:
        """The critic's estimate of v(s), in the units of the scaled rewards."""
        raise NotImplementedError

    def parts(self) -> list[object]:
        """The objects whose classes a config can name."""
        return [self]

    def is_built_in(self) -> bool:
        """A user's own class may keep state in Python, which capturing would freeze."""
        return all(type(part).__module__.startswith("deeprl.") for part in self.parts())

    def optimizers(self) -> dict[str, Optimizer]:
        return {"actor": self.actor_optimizer} | {name: e.optimizer for name, e in self.estimators.items()}

    def extra_tensors(self) -> dict[str, Tensor]:
        return {}

    def tensors(self) -> dict[str, Tensor]:
        """Everything that an update changes, by reference, each as (runs, ·)."""
        parts = {"actor": self.actor_optimizer.tensors(), "extra": self.extra_tensors()}
        parts |= {name: estimator.tensors() for name, estimator in self.estimators.items()}
        return {
            f"{part}/{name}": t.view(self.runs, -1) for part, ts in parts.items() for name, t in ts.items()
        }
