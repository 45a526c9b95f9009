"""Target networks."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import nn

from deeprl.nn.spec import per_run


class Target(nn.Module):
    """A copy of `module` that takes no gradient and trails it. Call it as you would call `module`.

    It shares the module's buffers and frozen parameters.

    Args:
        rate: the share of the gap that each move closes; a list has one for each run.
        every: if above 1, the training loop moves it after that many updates, and `update` does nothing.
    """

    def __init__(self, module: nn.Module, rate: float | Sequence[float], every: int = 1) -> None:
        super().__init__()
        fixed = {id(x): x for x in (*module.buffers(), *module.parameters()) if not x.requires_grad}
        self.module, self.every = copy.deepcopy(module, fixed).requires_grad_(False), every
        self.pairs = [(a, b) for a, b in zip(self.module.parameters(), module.parameters()) if a is not b]
        self.rates = [per_run(rate, len(a)).view(-1, *[1] * (a.ndim - 1)) for a, _ in self.pairs]

    def forward(self, *inputs: Any) -> Any:
        return self.module(*inputs)

    def move(self) -> None:
        for (own, source), rate in zip(self.pairs, self.rates):
            own.lerp_(source.detach(), rate)

    def update(self) -> None:
        """Call this after each step of the module's optimiser."""
        if self.every == 1:
            self.move()

    def reset(self) -> None:
        """Become an exact copy."""
        for own, source in self.pairs:
            own.copy_(source.detach())
