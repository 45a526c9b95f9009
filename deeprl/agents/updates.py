"""Feeds an agent: batches, noise and step sizes for each update, which is captured if it can be."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from deeprl import seeding
from deeprl.agents import building
from deeprl.agents.base import Agent, Samples
from deeprl.errors import UserError
from deeprl.nn import state
from deeprl.nn.capture import NoReadsOnHost, captured
from deeprl.nn.layers import fuse
from deeprl.nn.numerics import denormals
from deeprl.nn.optim import step_size
from deeprl.nn.precision import coarse_layers, in_bfloat16
from deeprl.nn.replay import Replay
from deeprl.nn.target import Target

BLOCK = 32  # updates whose inputs are drawn, and sent to the device, together


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy that does not make the host wait for the device."""
    tensor = torch.as_tensor(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _python_state(agent: Agent) -> dict[str, object]:
    """What a recording cannot change: the values of plain attributes, and which tensor each name means."""
    plain = state.attributes(agent, (int, float, list, dict))
    values = {name: repr(x) for name, x in plain.items() if not name.endswith(("_parameters", "_buffers"))}
    return {**values, **{name: tensor.data_ptr() for name, tensor in state.tensors(agent).items()}}


class Updater:
    """Update number u samples from the first `visible(u)` rows. Its inputs depend only on the seed and u.

    With `recency`, a row's chance rises linearly with its number.
    """

    def __init__(
        self,
        agent: Agent,
        replay: Replay,
        updates: int,
        visible: Callable[[int], int],
        threads: int = 1,
        precision: str = "float32",
    ) -> None:
        """`updates` is how many there will be, and `threads` may share large matrix products."""
        config, self.seeds = agent.config, agent.spec.seeds
        self.agent, self.replay, self.threads = agent, replay, threads
        self.updates, self.visible = updates, visible
        self.optimizers, self.built_in = building.optimizers(agent), building.is_built_in(agent)
        self.sizes = [config.batch_size] * config.replayed_batches + [replay.stride] * config.fresh_batch
        self.periodic = [m for m in agent.modules() if isinstance(m, Target) and m.every > 1]
        # A user's own class may keep state in Python, which capturing would freeze.
        self.captures = self.built_in if config.capture is None else config.capture
        if self.built_in:
            fuse(agent)
        self.coarse = coarse_layers(agent, precision)
        self.captured: Callable[..., Samples] | None = None
        self._block, self._inputs = -1, list[tuple[Tensor, ...]]()

    def step_sizes(self, update: int) -> dict[str, np.ndarray]:
        return {
            name: np.broadcast_to(step_size(optimizer.config, update, self.updates), len(self.seeds))
            for name, optimizer in self.optimizers.items()
        }

    def _draw(self, block: int) -> list[tuple[Tensor, ...]]:
        numbers, config = range(block * BLOCK, (block + 1) * BLOCK), self.agent.config
        visible = np.array([self.visible(u) for u in numbers])[:, None]
        oldest = np.maximum(visible - (config.replay_size or visible), 0)
        count = visible - oldest - (config.critic.n_step - 1) * self.replay.stride  # whose n steps are known
        replayed = config.batch_size * config.replayed_batches
        index: np.ndarray = np.empty((BLOCK, len(self.seeds), sum(self.sizes)), np.int64)
        noise = np.empty((BLOCK, 2, *index.shape[1:], self.agent.spec.action_columns), np.float32)
        for run, seed in enumerate(self.seeds):
            rng = seeding.generator(seed, "update", block)
            place = rng.random((BLOCK, replayed))
            index[:, run, :replayed] = oldest + (np.sqrt(place) if config.recency else place) * count
            noise[:, :, run] = rng.random((BLOCK, 2, *noise.shape[3:]), np.float32)
        if self.replay.draws is not None:
            index = self.replay.draws[index]
        if config.fresh_batch:
            index[:, :, replayed:] = (visible + np.arange(-self.replay.stride, 0))[:, None]
        rates = []
        for optimizer in self.optimizers.values():
            table = np.array([step_size(optimizer.config, u, self.updates) for u in numbers], np.float32)
            table = table.reshape(BLOCK, -1, 1, 1)
            rates.append(table.repeat(len(optimizer.lr) // table.shape[1], 1))
        arrays = [index, noise, *rates]
        return list(zip(*(to_device(array, self.replay.rows.device).unbind() for array in arrays)))

    def _update(self, index: Tensor, noise: Tensor, *rates: Tensor) -> Samples:
        for optimizer, rate in zip(self.optimizers.values(), rates):
            optimizer.lr.copy_(rate)
        batches = [self.replay.gather(part) for part in index.split_with_sizes(self.sizes, 1)]
        for batch, both in zip(batches, noise.split_with_sizes(self.sizes, 2)):
            batch.noise, batch.next_noise = both.unbind()
        with in_bfloat16(self.coarse):
            return {name: tensor.detach() for name, tensor in (self.agent.update(batches) or {}).items()}

    def _capture(self, inputs: tuple[Tensor, ...]) -> Callable[..., Samples]:
        tensors = list(state.tensors(self.agent).values())
        if self.built_in:
            return captured(self._update, inputs, tensors, self.threads)
        before = _python_state(self.agent)

        def guarded(*arguments: Tensor) -> Samples:
            with NoReadsOnHost():
                return self._update(*arguments)

        call = captured(guarded, inputs, tensors, self.threads)
        for name, value in _python_state(self.agent).items():
            if before.get(name) != value:
                raise UserError(f"an update changes {name} in Python, so it needs algo.capture=false")
        return call

    def __call__(self, update: int) -> Samples:
        block, offset = divmod(update, BLOCK)
        if block != self._block:
            self._block, self._inputs = block, self._draw(block)
        if not self.built_in:  # it may draw from PyTorch's global generator
            torch.default_generator.manual_seed(seeding.integer(self.seeds[0], "own draws", update, bits=63))
        with denormals(flushed=True):
            if self.captures and self.captured is None:
                self.captured = self._capture(self._inputs[offset])
            samples = (self.captured or self._update)(*self._inputs[offset])
        for target in self.periodic:
            if (update + 1) % target.every == 0:
                target.move()
        return samples

    def close(self) -> None:
        """Free a CUDA graph now. The garbage collector might do it during another job's capture."""
        self.captured = None
