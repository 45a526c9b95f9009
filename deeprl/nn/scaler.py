"""Running statistics of each run's observations and rewards, and the scaling that follows from them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from deeprl.nn.encoders import channels_first
from deeprl.nn.spec import Spec

OBSERVATION_LIMIT = 10.0  # standard deviations
CHUNK = 2000  # rows that are converted to float64 together
MOST_ROWS = 200_000  # of a log
LARGEST_RETURN = 4.0  # in scaled rewards, when they are scaled by the return


class Scaler(nn.Module):
    """Standardises observations, and divides rewards by their root mean square.

    It changes nothing until it has observed some rows, or at all unless `enabled`. An image is scaled by
    channel. Action masks, categories and a finite problem's one-hot states stay as they are.

    `by_return` scales rewards so that the largest discounted return so far is `LARGEST_RETURN`. Until an
    episode terminates, it also subtracts the first rewards' mean, which then changes no policy's rank.
    """

    count: Tensor
    moments: Tensor
    mean: Tensor
    std: Tensor
    limit: Tensor
    reward_scale: Tensor
    reward_shift: Tensor
    value_shift: Tensor  # what the rewards' shift takes off every value
    largest_return: Tensor

    def __init__(self, spec: Spec, enabled: bool, by_return: bool = False) -> None:
        super().__init__()
        self.by_return, self.discount, self.size = by_return, spec.discount, spec.size
        self.scales_reward, self.scales_obs = enabled, enabled and spec.features is None
        self.indicators = spec.encoding.indicators if spec.encoding else []
        self.image_shape, runs = spec.shape if spec.image else None, spec.runs
        self.register_buffer("count", torch.zeros(runs, 1, 1, dtype=torch.float64))
        # The mean and the variance of each observation value, and of the reward.
        self.register_buffer("moments", torch.zeros(runs, 2, spec.observations + 1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(runs, 1, spec.observations))
        self.register_buffer("std", torch.ones(runs, 1, spec.observations))
        self.register_buffer("limit", torch.full((runs, 1, 1), torch.inf))
        self.register_buffer("reward_scale", torch.ones(runs, 1, 1))
        for name in ("reward_shift", "value_shift", "largest_return"):
            self.register_buffer(name, torch.zeros(runs, 1, 1))

    def _by_channel(self, x: Tensor) -> Tensor:
        """Each value replaced by the mean over its channel's pixels."""
        if self.image_shape is None:
            return x
        image = x.unflatten(-1, self.image_shape)
        pixels = (3, 4) if channels_first(self.image_shape) else (2, 3)
        return image.mean(pixels, keepdim=True).expand_as(image).flatten(2)

    def observe(self, obs: Tensor, reward: Tensor) -> None:
        """Add (runs, rows, ·) raw values to the statistics, or (1, rows, ·) to every run's."""
        if not self.scales_reward:
            return
        mean, variance = self.moments.split(1, 1)
        for parts in zip(obs.split(CHUNK, 1), reward.split(CHUNK, 1)):
            x = torch.cat(parts, -1).double()
            gap, share = x.mean(1, keepdim=True) - mean, x.shape[1] / self.count.add_(x.shape[1])
            spread = (x - mean - gap).square().mean(1, keepdim=True)
            variance.lerp_(spread, share).addcmul_(gap.square(), share * (1 - share))
            mean.addcmul_(gap, share)
        if not self.by_return:
            size = (variance + mean.square())[..., -1:].sqrt()
            self.reward_scale.copy_(torch.where(size > 0, size, 1))
            self._shift(0.0)
        if self.scales_obs:
            own = (..., slice(self.size))
            centre = self._by_channel(mean[own])
            std = self._by_channel(variance[own] + (mean[own] - centre).square()).sqrt()
            # A column that has not varied keeps its units, unless it is large.
            self.std[own] = torch.where(std > 1e-6 * centre.abs() + 1e-10, std, centre.abs().clamp(min=1))
            self.mean[own] = centre
            if self.indicators:
                self.mean[..., self.indicators], self.std[..., self.indicators] = 0, 1
            self.limit.fill_(OBSERVATION_LIMIT)

    def _shift(self, shift: Tensor | float, horizon: float | None = None) -> None:
        self.reward_shift[:] = shift
        self.value_shift[:] = self.reward_shift * (horizon or 1 / max(1 - self.discount, 1e-9))

    def observe_returns(self, reward: Tensor, terminated: Tensor, returns: Tensor) -> None:
        """Add (runs, steps, envs) raw rewards. `returns` holds each environment's running one, and moves on.

        A return runs on through a time limit, as the values that bootstrap through it do.
        """
        largest, ends = self.largest_return, terminated.amax((1, 2), keepdim=True)
        if self.discount < 1:
            # A plain cost for each step stays: it makes the states that have not been tried look best.
            low, high = reward.amin((1, 2), keepdim=True), reward.amax((1, 2), keepdim=True)
            start = reward.mean((1, 2), keepdim=True) * (1 - ends) * ((low < high) | (high > 0))
            self._shift(torch.where(largest > 0, self.reward_shift, start))
        dropped = self.value_shift * ends
        returns += dropped
        largest += dropped.abs()
        self._shift(self.reward_shift * (1 - ends))
        reward = reward - self.reward_shift
        peak = reward.abs().amax(1, keepdim=True)
        for r, carry in zip(reward.split(1, 1), (self.discount * (1 - terminated)).split(1, 1)):
            torch.maximum(peak, returns.add_(r).abs(), out=peak)
            returns.mul_(carry)
        largest.clamp_(min=peak.amax(2, keepdim=True)).clamp_(min=1e-5 * self.value_shift.abs())
        self.reward_scale.copy_(torch.where(largest > 0, largest / LARGEST_RETURN, 1))

    def observe_evenly(self, fields: Mapping[str, Tensor]) -> None:
        """Add a log that all runs share: all of its rewards, and evenly spread observations."""
        obs, reward = (
            fields[name][:, :: 1 + fields[name].shape[1] // MOST_ROWS] for name in ("obs", "reward")
        )
        self.observe(obs, reward)
        if self.scales_reward and (
            size := float(torch.linalg.vector_norm(fields["reward"], dtype=torch.float64))
        ):
            self.reward_scale.fill_(size / fields["reward"].numel() ** 0.5)

    def centre(self, reward: Tensor, terminated: Tensor) -> None:
        """Standardise a log's rewards if their level ranks no policy: no step terminates, or every one."""
        one_step = bool(terminated.all())
        self._shift(0.0)
        if self.scales_reward and (one_step or not (terminated.any() or self.discount == 1)):
            mean, std = float(reward.double().mean()), float(reward.double().std(correction=0))
            self._shift(mean, 1.0 if one_step else None)
            self.reward_scale.fill_(std if std > 1e-6 * abs(mean) else abs(mean) or 1.0)

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs - self.mean) / self.std).clamp(-self.limit, self.limit) if self.scales_obs else obs

    def reward(self, reward: Tensor) -> Tensor:
        return (reward - self.reward_shift) / self.reward_scale if self.scales_reward else reward

    def raw_value(self, value: Tensor) -> Tensor:
        """A value of scaled rewards, in the environment's own units."""
        return value * self.reward_scale + self.value_shift
