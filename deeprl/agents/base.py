"""What every PyTorch agent provides."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from deeprl import settings
from deeprl.errors import UserError
from deeprl.nn.actor import Actor, Policy, obey_mask
from deeprl.nn.optim import Optimizer
from deeprl.nn.replay import Batch
from deeprl.nn.scaler import Scaler
from deeprl.nn.spec import Spec

Samples = dict[str, Tensor]


class Agent(nn.Module):
    """A stack of runs of one algorithm. Every tensor leads with the run axis.

    Whatever `self.actor` is, a module from scaled observations to a `Distribution`, is what is scored,
    saved and exported. All other modules, parameters and buffers are saved with it.

    Args:
        config: an instance of the class's `Settings`.
        spec: the task's sizes and the runs' seeds.
    """

    Settings: ClassVar[Any] = settings.Neural  # subclass it to add settings, with their defaults
    defaults: ClassVar[str] = "base/neural"  # the file in conf/algo/ that gives the other settings
    action_types: ClassVar[tuple[str, ...]] = ("discrete", "box")
    env_kinds: ClassVar[tuple[str, ...]] = ("gym", "problem", "continuous_problem", "mdp", "log")

    def __init__(self, config: Any, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.scaler = Scaler(spec, config.standardize, config.scale_by_return)
        self.actor = self.make_actor()
        if spec.masked:
            self.actor.register_forward_hook(obey_mask)
        self.actor_optimizer = Optimizer(self.actor, config.actor)

    def make_actor(self) -> nn.Module:
        """Override this to bring a policy of your own."""
        return Actor(self.config.actor, self.spec)

    def update(self, batches: Sequence[Batch]) -> Samples:
        """Learn from the batches, and return (runs, ...) tensors to log.

        A name that starts with `loss/` holds errors, and logs half their mean square; but `loss/actor`
        holds the actor's objective. One under `policy/` logs its mean. Any other logs its mean, maximum and
        effective sample size.
        """
        raise NotImplementedError

    def value(self, obs: Tensor) -> Tensor:
        """v(s), as (runs, batch, 1), in the units of the scaled rewards."""
        raise UserError(f"algo={self.config.name} learns no state values")

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        """q(s, a), in the same form."""
        raise UserError(f"algo={self.config.name} learns no action values under this config")

    def emphasis(self, obs: Tensor, interest: Tensor) -> Tensor:
        """m(s), in the same shape, given i(s)."""
        raise UserError(f"algo={self.config.name} learns no emphasis; cofpac does")

    def policy(self) -> Policy:
        return Policy(self.scaler, self.actor, self.config.actor.stochastic)
