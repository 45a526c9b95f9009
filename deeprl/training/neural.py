"""A PyTorch agent with its data and its evaluator, as the loop's learner."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from multiprocessing import parent_process

import numpy as np
import torch
from numpy import ndarray

from deeprl.agents import building
from deeprl.agents.base import Agent, Samples
from deeprl.agents.updates import Updater
from deeprl.agents.weightings import Interest
from deeprl.errors import Failure, UserError
from deeprl.evaluation.evaluators import Evaluator
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.nn import state
from deeprl.runs import migration
from deeprl.runs.storage import Arrays, prefixed, section
from deeprl.settings import Job
from deeprl.training.learner import Learner
from deeprl.training.sources import Source

CHECK_EVERY = 16  # updates between the counts that say when a run diverged


def statistics(samples: Samples, runs: int) -> Metrics:
    """Losses from errors, and the mean, maximum and effective sample size (as a fraction) of weights."""
    metrics = {}
    for name, tensor in samples.items():
        if runs > 1 and (not tensor.ndim or len(tensor) % runs):
            raise UserError(f"the update's sample {name!r} must lead with the run axis")
        x = tensor.reshape(runs, -1).cpu().numpy().astype(np.float64)
        with np.errstate(all="ignore"):
            if name.startswith("loss/"):
                metrics[name] = -x.mean(1) if name == "loss/actor" else 0.5 * (x * x).mean(1)
            elif name.startswith("policy/"):
                metrics[name] = x.mean(1)
            else:
                metrics[f"{name}/mean"], metrics[f"{name}/max"] = x.mean(1), x.max(1)
                metrics[f"{name}/ess"] = x.mean(1) ** 2 / (x * x).mean(1)
    return metrics


class NeuralLearner(Learner):
    """`constants` are saved with the policy, and `cleanup` ends the source's and the evaluator's workers."""

    def __init__(
        self,
        agent: Agent,
        job: Job,
        source: Source,
        evaluator: Evaluator,
        constants: Arrays,
        cleanup: ExitStack,
        spare: int,
    ) -> None:
        self.agent, self.config, self.runs = agent, agent.config, agent.spec.runs
        self.source, self.evaluator, self.constants, self.cleanup = source, evaluator, constants, cleanup
        threads = 1 if parent_process() else 1 + spare  # a library's threads can hang in a forked process
        updates = self._updates_by(job.steps)
        self.updater = Updater(agent, source.replay, updates, self._visible, threads, job.precision)
        cleanup.callback(self.updater.close)
        self.updates = 0
        self.samples: Samples = {}
        self.stats: Metrics = {}
        self.finite_updates = torch.zeros(self.runs, dtype=torch.int64, device=source.replay.rows.device)

    def _step_of(self, update: int) -> int:
        return self.config.warmup + math.ceil((update + 1) * self.config.steps_per_update)

    def _visible(self, update: int) -> int:
        return self.source.logged_rows or self._step_of(update)

    def _updates_by(self, step: int) -> int:
        count = max(0, int((step - self.config.warmup) / self.config.steps_per_update) + 1)
        while count and self._step_of(count - 1) > step:
            count -= 1
        return count

    def _unsaved(self) -> dict[str, tuple[torch.Tensor, int]]:
        """The tensors that users' classes hold as plain attributes, each with its count of changes.

        A weighting's are left out, since no score and no saved network depends on their being kept.
        """
        plain = {} if self.updater.built_in else state.attributes(self.agent, torch.Tensor, (Interest,))
        return {name: (tensor, tensor._version) for name, tensor in plain.items()}

    def advance(self, step: int) -> None:
        self.source.collect(min(step, self.config.warmup))
        networks, before = (
            [o.flat.view(self.runs, -1) for o in self.updater.optimizers.values()],
            self._unsaved(),
        )
        for update in range(self.updates, self._updates_by(step)):
            self.source.prepare(self._visible(update))
            self.samples, self.updates = self.updater(update), update + 1
            if update % CHECK_EVERY == 0:
                self.finite_updates += torch.cat(networks, 1).sum(1).isfinite()
        for name, (tensor, version) in self._unsaved().items():
            if name in before and (before[name][0] is not tensor or before[name][1] != version):
                raise UserError(
                    f"{name} changes as the agent learns, but would not be saved: make it a buffer"
                )

    def _statistics(self) -> Metrics:
        if self.samples:
            self.stats, self.samples = statistics(self.samples, self.runs), {}
        return self.stats

    def measure(self) -> Callable[[], Metrics]:
        rates = {f"lr/{name}": rate for name, rate in self.updater.step_sizes(self.updates).items()}
        known, scores = dict(sorted(self._statistics().items())) | rates, self.evaluator.measure()
        known |= self.source.metrics()
        return lambda: scores() | known

    def failures(self) -> Sequence[Failure | None]:
        """A simulator's failure comes first if it can explain the networks'."""
        optimizers, found = self.updater.optimizers, list(self.source.failures)
        for name, optimizer in optimizers.items():
            broken = ~optimizer.flat.view(self.runs, -1).sum(1).isfinite()
            for run in broken.nonzero()[:, 0].tolist():
                step = self._step_of(min(int(self.finite_updates[run]) * CHECK_EVERY, self.updates - 1))
                earlier = found[run]
                if earlier is None or step < earlier.step:
                    found[run] = Failure(step, f"the {name}'s weights became non-finite")
        return found

    def finish(self) -> Outcome:
        return self.evaluator.finish()

    def close(self) -> None:
        self.cleanup.close()

    def policy(self) -> Arrays:
        return state.arrays(self.agent, self.runs, building.TRAINING_ONLY) | self.constants

    def checkpoint(self) -> Arrays:
        return {
            **prefixed(state.arrays(self.agent, self.runs), "agent/"),
            **prefixed(self.source.checkpoint(), "data/"),
            **prefixed(self._statistics(), "stats/"),
            "finite_updates": self.finite_updates.cpu().numpy(),
        }

    def restore(self, saved: Mapping[str, ndarray], step: int) -> None:
        if "actor/weights" in saved:
            saved = migration.checkpoint(saved, self.agent)
        state.load(self.agent, section(saved, "agent/"))
        self.finite_updates.copy_(torch.from_numpy(saved["finite_updates"]))
        self.source.restore(section(saved, "data/"))
        self.stats, self.updates = section(saved, "stats/"), self._updates_by(step)

    def warm_start(self, saved: Mapping[str, ndarray]) -> None:
        building.warm_start(self.agent, saved)
