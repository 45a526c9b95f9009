"""Value critics. Each gives its own loss, and the quantity that the actor should raise."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deeprl import rules, settings
from deeprl.agents.estimator import Estimator
from deeprl.nn.actor import Spec, View
from deeprl.nn.distributions import Categorical, Distribution
from deeprl.nn.layers import MLP, per_run
from deeprl.nn.replay import Batch


class ActionValue(Estimator):
    """q(s, a), learned by expected SARSA.

    For discrete actions there is one output an action. For continuous ones, `quadratic` adds b·a + c·a²
    to the network, to take control costs off its hands; a linear critic has x(s) ⊗ (1, a, a²) as features.
    The network learns q − `offset`, a tracked constant, so that it need not fit the values' level.
    """

    def __init__(
        self, config: settings.Critic, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        self.discrete, self.copies = spec.discrete, 1 + config.twin
        self.view, self.quadratic = View(spec.observations, spec.features, device), config.quadratic
        self.sees_action = bool(config.hidden) and not spec.discrete
        if self.sees_action:
            inputs, outputs, free = self.view.size + spec.actions, 1, 2 * spec.actions * config.quadratic
        else:
            inputs, outputs, free = self.view.size, spec.actions if spec.discrete else 1 + 2 * spec.actions, 0
        super().__init__(config, inputs, outputs, seeds, "critic", device, self.copies, free)
        self.fixed = self.net.frozen(self.net.flat)
        self.pessimism = per_run(config.pessimism, len(seeds), device)
        self.offset = torch.zeros(len(seeds), 1, 1, device=device)
        self.centering = per_run(config.centering, len(seeds), device) if config.centering else None

    def _copied(self, x: Tensor) -> Tensor:
        return x if self.copies == 1 else x.repeat_interleave(self.copies, 0)

    def _by_copy(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, self.copies))

    def _basis(self, action: Tensor) -> Tensor:
        """q is the network's outputs times this, if the network does not see the action."""
        if not self.discrete:
            return torch.cat([torch.ones_like(action[..., :1]), action, action * action], -1)
        if action.shape[-1] > 1:
            return action
        return (action == torch.arange(self.outputs, device=action.device)).float()

    def heads(self, net: MLP, obs: Tensor, action: Tensor) -> list[Tensor]:
        """[q] or [q, h], each (runs · copies, batch, 1). A discrete action may be given as probabilities."""
        x, action = self._copied(self.view(obs)), self._copied(action)
        out = net(torch.cat([x, action], -1) if self.sees_action else x)
        heads = list(out.chunk(2, -1)) if self.corrects else [out]
        if not self.sees_action:
            return [(head * self._basis(action)).sum(-1, keepdim=True) for head in heads]
        if not self.quadratic:
            return heads
        powers = torch.cat([action, action * action], -1)
        return [torch.baddbmm(heads[0], powers, net.parameters[-1].mT), *heads[1:]]

    def q(self, obs: Tensor, action: Tensor) -> Tensor:
        """(runs, copies, batch, 1), less the offset. Gradients reach the action, not the critic."""
        return self._by_copy(self.heads(self.fixed, obs, action)[0])

    def value(self, obs: Tensor, pi: Distribution, noise: Tensor) -> Tensor:
        """E_π q(s, ·) less the offset, summed over discrete actions and sampled for continuous ones."""
        return self.q(obs, policy_action(pi, noise)).mean(1)

    def learn(self, batch: Batch, discount: Tensor, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the TD errors."""
        q, *h = self.heads(self.net, batch.obs, batch.action)
        next_q = self.heads(self.net if self.corrects else self.target, batch.next_obs, next_action)[0]
        with torch.no_grad():
            lowest = next_q
            if self.copies > 1:  # a pessimism of 1 takes the lower twin, and more goes below it
                twins = self._by_copy(next_q)
                lowest = torch.lerp(twins.mean(1), twins.amin(1), self.pessimism)
            error = rules.td_error(
                batch.reward[:, None], discount[:, None], (lowest + self.offset)[:, None],
                self._by_copy(q) + self.offset[:, None],
            )  # fmt: skip
            if self.centering is not None:
                # Newton's step on the level. It is stable only where no episode terminates.
                leak = 1 - discount.amax(1, keepdim=True)
                rate = torch.where(discount.amin(1, keepdim=True) * leak > 0, self.centering / leak, 0)
                self.offset.addcmul_(error.mean((1, 2))[:, None], rate)
        carry = self._copied(discount) if h else discount
        return self.loss(error.flatten(0, 1), q, next_q, carry, h[0] if h else None), error

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"offset": self.offset}


def policy_action(pi: Distribution, noise: Tensor) -> Tensor:
    """What `ActionValue` needs to average over π: its probabilities, or one sample."""
    return pi.probs if isinstance(pi, Categorical) and pi.logits.shape[-1] > 1 else pi.sample(noise)


class StateValue(Estimator):
    """v(s), by semi-gradient TD against a target network."""

    def __init__(
        self, config: settings.Critic, spec: Spec, seeds: Sequence[int], device: torch.device | str
    ) -> None:
        self.view = View(spec.observations, spec.features, device)
        super().__init__(config, self.view.size, 1, seeds, "critic", device)
        self.fixed = self.net.frozen(self.net.flat)

    def td_error(self, batch: Batch, discount: Tensor, value: Tensor) -> Tensor:
        return rules.td_error(batch.reward, discount, self.target(self.view(batch.next_obs)), value)

    def learn(self, batch: Batch, discount: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The loss ½ · weight · δ², and the TD errors."""
        value = self.net(self.view(batch.obs))
        error = self.td_error(batch, discount, value.detach())
        return self.loss(weight * error, value, value, discount, None), error
