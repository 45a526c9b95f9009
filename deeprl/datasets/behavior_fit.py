"""Models of the policy that wrote a log."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy import ndarray
from torch import Tensor

from deeprl import settings
from deeprl.agents.regularizers import behavior_model, spread_of
from deeprl.nn import state
from deeprl.nn.capture import captured
from deeprl.nn.distributions import Normal
from deeprl.nn.layers import MLP
from deeprl.nn.numerics import denormals
from deeprl.nn.optim import Optimizer, step_size, sum_over_runs
from deeprl.nn.scaler import Scaler
from deeprl.seeding import generator

MODEL = settings.Network(
    lr=0.005,
    schedule="linear",
    hold=0.2,
    hidden=(64, 64, 64),
    activation="relu",
    layer_norm=False,
    last_scale=0.01,
    optimizer="muon",
    weight_decay=0.05,
)
BATCH, CHUNK = 256, 2000
COMPONENTS = 4
NARROWEST = 0.1  # a sharper component, such as clipping makes, counts as no sharper than this
MAIN_SHARE = 0.8  # of a state's actions. If its main mode holds fewer, the state has several.


@torch.no_grad()
def fill(out: Tensor, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Sets `out` to `function(*tensors)`, a few rows at a time. All are (·, rows, ·)."""
    for target, *parts in zip(*(tensor.split(CHUNK, 1) for tensor in (out, *tensors))):
        target.copy_(function(*parts))
    return out


def _mixture(outputs: Tensor) -> tuple[Tensor, Normal]:
    """(1, rows, components, 1) log-weights, and the components."""
    parts = outputs.unflatten(-1, (COMPONENTS, -1))
    apart = torch.linspace(-0.5, 0.5, COMPONENTS)[:, None]  # or they would all learn the same
    mean, spread = parts[..., 1:].chunk(2, -1)
    normal = behavior_model(torch.cat([mean + apart, spread], -1), discrete=False)
    assert isinstance(normal, Normal)
    return parts[..., :1].log_softmax(-2), normal


def _mixture_log_prob(outputs: Tensor, action: Tensor) -> Tensor:
    log_weight, normal = _mixture(outputs)
    return (log_weight + normal.log_prob(action[..., None, :])).logsumexp(-2)


def _main_mode(outputs: Tensor, single: Tensor) -> Tensor:
    """`single`, a normal's outputs, but with the main mode's in states that have several.

    That mode is the component with the most weight for its width, merged with those that resemble it. Later
    components are handicapped, so that a tie goes the same way in neighbouring states.
    """
    log_weight, normal = _mixture(outputs)
    width = normal.std.clamp(min=NARROWEST)
    rank = log_weight - width.log().mean(-1, keepdim=True) - 0.4 * torch.arange(COMPONENTS)[:, None]
    mean, std = (x.take_along_dim(rank.argmax(-2, keepdim=True), -2) for x in (normal.mean, width))
    alike = ((normal.mean - mean).abs() < 3 * std).all(-1, keepdim=True) & (width / std).log().mean(
        -1, True
    ).lt(1)
    share = (weight := log_weight.exp() * alike).sum(-2)
    mean = (weight * normal.mean).sum(-2) / share
    variance = (weight * (normal.std.square() + (normal.mean - mean[..., None, :]).square())).sum(-2) / share
    mode = torch.cat([mean.clamp(-0.9999, 0.9999).atanh(), spread_of(variance.sqrt())], -1)
    return torch.where(share < MAIN_SHARE, mode, single)


@dataclass
class BehaviorFit:
    """Fits networks to a log's (1, N, ·) raw observations and actions."""

    obs: Tensor
    action: Tensor
    scaler: Scaler
    actions: int
    discrete: bool

    @denormals(flushed=True)
    def _fit(self, rows: ndarray, updates: int, outputs: int, likelihood: Callable[..., Tensor]) -> MLP:
        net = MLP(self.obs.shape[-1], outputs, MODEL, [0], "behavior")
        optimizer, rng = Optimizer(net, MODEL), generator(0, "behavior model")

        def learn(index: Tensor) -> None:
            obs, action = (x[0].index_select(0, index)[None] for x in (self.obs, self.action))
            optimizer.minimize(-sum_over_runs(likelihood(net(self.scaler(obs)), action)))

        kept = [optimizer.flat, *state.tensors(optimizer).values()]
        step = captured(learn, [torch.zeros(BATCH, dtype=torch.int64)], kept)
        for update in range(updates):
            optimizer.lr.fill_(float(step_size(MODEL, update, updates)))
            step(torch.from_numpy(rows[rng.integers(len(rows), size=BATCH)]).long())
        return net

    def _weighted_log_prob(self, outputs: Tensor, action: Tensor) -> Tensor:
        mu = behavior_model(outputs, self.discrete)
        if isinstance(mu, Normal):  # or the fit would give up on hard states, and call them noisy
            return mu.log_prob(action) * mu.std.detach().mean(-1, keepdim=True).clamp(max=1).square()
        return mu.log_prob(action)

    def single(self, rows: ndarray, updates: int) -> MLP:
        """A network whose outputs `behavior_model` takes, fitted to these rows."""
        return self._fit(rows, updates, self.actions * (2 - self.discrete), self._weighted_log_prob)

    def outputs(self, net: MLP, out: Tensor) -> Tensor:
        return fill(out, lambda x: net(self.scaler(x)), self.obs)

    def log_prob(self, net: MLP) -> Tensor:
        """(1, N, 1): of each logged action, under a `single` model."""
        return fill(
            torch.empty(*self.obs.shape[:2], 1),
            lambda x, a: behavior_model(net(self.scaler(x)), self.discrete).log_prob(a),
            self.obs,
            self.action,
        )

    def keep_main_modes(self, rows: ndarray, updates: int, support: Tensor) -> None:
        """The mean of two modes may be an action that nobody ever took, so `support` gets one of them."""
        net = self._fit(rows, updates, COMPONENTS * (1 + 2 * self.actions), _mixture_log_prob)
        fill(support, lambda x, single: _main_mode(net(self.scaler(x)), single), self.obs, support)
