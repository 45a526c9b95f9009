"""Where a PyTorch learner's replay comes from: simulators, or a log."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from deeprl import settings
from deeprl.agents.updates import to_device
from deeprl.envs import samplers
from deeprl.envs.behaviors import Behavior
from deeprl.envs.collector import Collector
from deeprl.envs.layout import Layout
from deeprl.envs.task import Task
from deeprl.errors import Failure
from deeprl.nn.actor import Actor, Scaler
from deeprl.nn.replay import Replay
from deeprl.parallel import workers

if TYPE_CHECKING:
    from deeprl.datasets.transitions import Transitions

AHEAD, ONLINE = 100, 5  # steps of each environment in a block, under fixed and online behaviour


class Source:
    """Scales rows as they enter the replay, by statistics that are fitted once."""

    replay: Replay
    logged_rows: int | None = None  # if all of them are there from the start

    def __init__(self, scaler: Scaler, scales_obs: bool, scales_reward: bool) -> None:
        self.scaler, self.scales_obs, self.scales_reward = scaler, scales_obs, scales_reward
        self.reward_scale = torch.ones(len(scaler.mean), 1, 1)
        self.failures: list[Failure | None] = [None] * len(scaler.mean)
        self.fitted = False

    def _fit(self, fields: Mapping[str, Tensor]) -> None:
        if self.scales_obs:
            self.scaler.fit(fields["obs"])
        if self.scales_reward:
            size = fields["reward"].double().square().mean(1, keepdim=True).sqrt()
            self.reward_scale.copy_(torch.where(size > 0, size, 1))
        self.fitted = True

    def need(self, rows: int) -> None:
        """Make sure that the replay holds this many rows."""

    def state(self) -> dict[str, ndarray]:
        return {"reward_scale": self.reward_scale.numpy(), "fitted": np.full(len(self.failures), self.fitted)}

    def restore(self, state: Mapping[str, ndarray]) -> None:
        self.reward_scale.copy_(torch.tensor(state["reward_scale"]))
        self.fitted = bool(state["fitted"].all())


class Sampler:
    """A collector for some of the runs, with its own copy of the actor for online behaviour."""

    def __init__(
        self,
        task: Task,
        seeds: Sequence[int],
        envs: int,
        fixed: Behavior,
        config: settings.Behavior,
        actor: Actor,
    ) -> None:
        self.collector, self.fixed, self.actor = Collector(task, seeds, envs), fixed, actor
        self.online = samplers.around(self.actor, config)
        self.close = self.collector.simulators.close

    def collect(self, guide: dict[str, ndarray], steps: int) -> tuple[ndarray, list[Failure | None]]:
        """`guide` holds a `record` to repeat, (runs, rows, action and log μ), or an actor, or nothing."""
        behavior = self.fixed
        if "record" in guide:
            moves = iter(np.split(guide["record"], steps, 1))

            def behavior(obs: ndarray, noise: ndarray) -> tuple[ndarray, ndarray]:
                move = next(moves)
                return move[..., :-1], move[..., -1:]

        elif guide:
            self.actor.load(guide)
            behavior = self.online
        return self.collector.collect(steps, behavior), list(self.collector.failures)


class Simulated(Source):
    """Under a fixed behaviour, spare cores collect one block ahead of the learner."""

    def __init__(
        self,
        job: settings.Job,
        task: Task,
        fixed: Behavior,
        actor: Actor,
        copy_actor: Callable[[slice], Actor],
        seeds: Sequence[int],
        spare: int,
        cleanup: ExitStack,
    ) -> None:
        algo = job.algo
        assert isinstance(algo, settings.Neural)
        super().__init__(actor.scaler, algo.standardize and task.problem is None, algo.standardize)
        self.actor, self.online, self.envs = actor, job.behavior.name == "online", algo.envs
        self.warmup, self.length, self.time = -(-algo.warmup // algo.envs), -(-job.steps // algo.envs), 0
        layout = Layout(task.codec.observations, task.codec.action_columns)
        shape = (len(seeds), (self.length + ONLINE + 1) * algo.envs, layout.width)
        self.replay = Replay(layout, torch.zeros(shape, device=actor.net.flat.device), algo.envs)

        def sampler(part: slice) -> Sampler:
            return Sampler(task, seeds[part], algo.envs, fixed, job.behavior, copy_actor(part))

        self.pool = workers.WorkerPool(cleanup, sampler, len(seeds), spare, in_subprocess=spare > self.online)
        self.pending: Callable[[], list[tuple[ndarray, list[Failure | None]]]] | None = None

    def _request(self, record: ndarray | None = None) -> Callable[[], list]:
        steps = ONLINE if self.online else min(AHEAD, self.length - self.time)
        steps = steps if self.time else self.warmup
        if record is not None:
            guide = {"record": record[:, self.time * self.envs : (self.time + steps) * self.envs]}
        else:
            guide = self.actor.arrays() if self.online and self.time else {}
        return self.pool.submit("collect", guide, steps)

    def need(self, rows: int, record: ndarray | None = None) -> None:
        while self.time * self.envs < rows:
            parts, self.pending = (self.pending or self._request(record))(), None
            self.failures = [failure for _, failures in parts for failure in failures]
            block = torch.from_numpy(np.concatenate([block for block, _ in parts]))
            if not self.fitted:
                self._fit(self.replay.layout.fields(block[:, : -self.envs]))
            fields, start = self.replay.layout.fields(block), self.time * self.envs
            for name in ("obs", "next_obs"):
                fields[name].copy_(self.scaler(fields[name]))
            fields["reward"].div_(self.reward_scale)
            self.replay.rows[:, start : start + block.shape[1]] = to_device(block, self.replay.rows.device)
            self.time += block.shape[1] // self.envs - 1
            if not self.online and self.time < self.length:
                self.pending = self._request()

    def state(self) -> dict[str, ndarray]:
        """Only online behaviour cannot be run again from the seed, so only its actions are kept."""
        if not self.online:
            return super().state()
        fields = self.replay.layout.fields(self.replay.rows[:, : self.time * self.envs])
        return super().state() | {"record": torch.cat([fields["action"], fields["log_mu"]], -1).cpu().numpy()}

    def restore(self, state: Mapping[str, ndarray]) -> None:
        super().restore(state)
        if self.online:
            self.need(state["record"].shape[1], state["record"])


class Logged(Source):
    """Every run samples the one copy of a log, which was scaled when it was loaded."""

    def __init__(self, data: "Transitions", actor: Actor) -> None:
        super().__init__(actor.scaler, False, False)
        replay, self.logged_rows = data.replay, data.count
        self.replay = Replay(replay.layout, replay.rows.to(actor.net.flat.device), replay.stride)
        for name, tensor in vars(actor.scaler).items():
            tensor.copy_(getattr(data.scaler, name))
        self.reward_scale.fill_(data.reward_scale)
