"""A PyTorch agent with its data and its scorer, as the loop's learner."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import parent_process

import numpy as np
import torch
from numpy import ndarray

from deeprl import settings
from deeprl.agents.base import Agent, Samples
from deeprl.agents.updates import Updater
from deeprl.errors import Failure
from deeprl.evaluation.evaluators import Scorer
from deeprl.training.learner import Learner, Metrics, Outcome
from deeprl.training.sources import Source

CHECK_EVERY = 16  # updates between the counts that say when a run diverged


@contextmanager
def one_thread() -> Iterator[None]:
    """Runs use the cores, not PyTorch's threads. Denormal numbers, which are slow, count as zero."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def statistics(samples: Samples) -> Metrics:
    """Losses from errors, and the mean, maximum and effective sample size (as a fraction) of weights."""
    metrics = {}
    for name, tensor in samples.items():
        x = tensor.reshape(len(tensor), -1).cpu().numpy().astype(np.float64)
        with np.errstate(all="ignore"):
            if name.startswith("loss/"):
                metrics[name] = -x.mean(1) if name == "loss/actor" else 0.5 * (x * x).mean(1)
            else:
                metrics[f"{name}/mean"], metrics[f"{name}/max"] = x.mean(1), x.max(1)
                metrics[f"{name}/ess"] = x.mean(1) ** 2 / (x * x).mean(1)
    return metrics


class NeuralLearner(Learner):
    def __init__(
        self,
        config: settings.Neural,
        steps: int,
        seeds: Sequence[int],
        agent: Agent,
        source: Source,
        scorer: Scorer,
        cleanup: ExitStack,
        spare: int,
    ) -> None:
        self.config, self.agent, self.source, self.scorer = config, agent, source, scorer
        self.cleanup = cleanup
        threads = 1 if parent_process() else 1 + spare  # OpenMP can hang in a forked process
        self.updater = Updater(
            agent, source.replay, config, seeds, self._updates_by(steps), self._visible, threads
        )
        self.updates = 0
        self.samples: Samples = {}
        self.stats: Metrics = {}
        self.finite_updates = torch.zeros(len(seeds), dtype=torch.int64, device=source.replay.rows.device)

    def _step_of(self, update: int) -> int:
        return self.config.warmup + math.ceil((update + 1) * self.config.steps_per_update)

    def _visible(self, update: int) -> int:
        return self.source.logged_rows or self._step_of(update)

    def _updates_by(self, step: int) -> int:
        count = max(0, int((step - self.config.warmup) / self.config.steps_per_update) + 1)
        while count and self._step_of(count - 1) > step:
            count -= 1
        return count

    def advance(self, step: int) -> None:
        self.source.need(min(step, self.config.warmup))
        networks = [
            optimizer.network.flat.view(self.agent.runs, -1) for optimizer in self.updater.optimizers.values()
        ]
        for update in range(self.updates, self._updates_by(step)):
            self.source.need(self._visible(update))
            self.samples, self.updates = self.updater(update), update + 1
            if update % CHECK_EVERY == 0:
                self.finite_updates += torch.cat(networks, 1).sum(1).isfinite()

    def _statistics(self) -> Metrics:
        if self.samples:
            self.stats, self.samples = statistics(self.samples), {}
        return self.stats

    def measure(self) -> Callable[[], Metrics]:
        rates = {f"lr/{name}": rate for name, rate in self.updater.step_sizes(self.updates).items()}
        known, scores = dict(sorted(self._statistics().items())) | rates, self.scorer.measure()
        return lambda: scores() | known

    def failures(self) -> Sequence[Failure | None]:
        """A simulator's failure comes first if it can explain the networks'."""
        optimizers, found = self.updater.optimizers, list(self.source.failures)
        for name, optimizer in optimizers.items():
            broken = ~optimizer.network.flat.view(self.agent.runs, -1).sum(1).isfinite()
            for run in broken.nonzero()[:, 0].tolist():
                step = self._step_of(min(int(self.finite_updates[run]) * CHECK_EVERY, self.updates - 1))
                earlier = found[run]
                if earlier is None or step < earlier.step:
                    found[run] = Failure(step, f"the {name}'s weights became non-finite")
        return found

    def finish(self) -> Outcome:
        return self.scorer.finish()

    def close(self) -> None:
        self.cleanup.close()

    def state(self) -> dict[str, ndarray]:
        tensors = self.agent.tensors() | {"finite_updates": self.finite_updates}
        parts = {
            "policy": self.agent.actor.arrays(),
            "data": self.source.state(),
            "stats": self._statistics(),
        }
        state = {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
        return state | {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        def part(prefix: str) -> dict[str, ndarray]:
            return {name.removeprefix(prefix): a for name, a in state.items() if name.startswith(prefix)}

        for name, tensor in (self.agent.tensors() | {"finite_updates": self.finite_updates}).items():
            tensor.copy_(torch.tensor(state[name]))
        self.agent.actor.load(part("policy/"))
        self.source.restore(part("data/"))
        self.stats, self.updates = part("stats/"), self._updates_by(step)
