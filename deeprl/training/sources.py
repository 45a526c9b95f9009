"""Where a PyTorch learner's replay comes from: simulators, or a log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray

from deeprl import settings
from deeprl.agents.base import Agent
from deeprl.agents.building import policy_with_state
from deeprl.agents.updates import to_device
from deeprl.envs.behaviors import Behavior
from deeprl.envs.collector import collector
from deeprl.envs.task import Task
from deeprl.errors import Failure
from deeprl.evaluation.outcome import Metrics
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.parallel import workers
from deeprl.runs.replay_files import ReplayFiles
from deeprl.runs.storage import Arrays, prefixed, section
from deeprl.training.episode_records import EpisodeRecords
from deeprl.training.sampler import Block, Sampler

if TYPE_CHECKING:
    from deeprl.datasets.transitions import Transitions

AHEAD = 100  # steps of each environment in a block, under a fixed behaviour
ONLINE = 80  # rows in a block under online behaviour, though each environment takes 2 to 20 steps
SETTLED = 0.8  # of the run
GROWTH = 1.02  # of the replay, between updates of the running statistics


class Source:
    replay: Replay
    failures: list[Failure | None]
    logged_rows: int | None = None  # if all of them are there from the start

    def collect(self, rows: int) -> None:
        """Make sure that the replay holds this many rows."""

    def prepare(self, rows: int) -> None:
        """Get ready for an update that samples this many rows."""

    def metrics(self) -> Metrics:
        return {}

    def checkpoint(self) -> Arrays:
        return {}

    def restore(self, saved: Mapping[str, ndarray]) -> None:
        pass


def kept_rows(algo: settings.Neural, steps: int) -> int:
    """The most that a replay holds: those to sample, with a block's margin, in whole steps."""
    sampled = steps if algo.replay_size is None else min(steps, algo.replay_size + AHEAD * algo.envs)
    return (-(-sampled // algo.envs) + AHEAD) * algo.envs


class Simulated(Source):
    """Keeps raw rows, and the agent's running statistics of them.

    Collection runs one block ahead of the learner, on spare cores if there are any. Without them it keeps
    the same order, and so gives the same rows. Under a fixed behaviour, a stock environment's rows follow
    from the seeds; any others are kept in `files`, which a checkpoint extends.
    """

    def __init__(
        self,
        job: settings.Job,
        task: Task,
        fixed: Behavior,
        agent: Agent,
        copy_policy: Callable[[slice], Policy],
        files: ReplayFiles,
        spare: int,
        cleanup: ExitStack,
    ) -> None:
        algo, seeds, zeros = job.algo, agent.spec.seeds, agent.scaler.mean.new_zeros
        self.task, self.policy, self.envs = task, policy_with_state(agent), algo.envs
        self.online = job.behavior.name == "online"
        self.recorded = self.online or task.single  # a fixed behaviour's returns are otherwise no news
        self.files = files if self.online or not task.is_stock else None
        self.warmup, self.end = (-(-n // algo.envs) * algo.envs for n in (algo.warmup, job.steps))
        # Once its step size has decayed, the actor could not follow a change in its inputs' scale.
        self.settled = self.end * (SETTLED if algo.actor.schedule == "linear" else 1)
        self.random_until = 0 if job.init else self.warmup  # a warm start explores from its policy
        self.hold = job.behavior.hold * (self.online and not job.init)
        self.rows = self.counted = self.written = 0  # collected; in the statistics; on disk
        self.ahead = 0  # the first row of the last block that was asked for
        self.failures, self.kept = [None] * len(seeds), kept_rows(algo, job.steps)
        layout = Layout(task.codec.observations, task.codec.action_columns)
        self.replay = Replay(
            layout, zeros(len(seeds), self.kept + algo.envs, layout.width), algo.envs, agent.scaler
        )
        self.records, self.returns = EpisodeRecords(len(seeds), algo.envs), zeros(len(seeds), 1, algo.envs)

        def sampler(part: slice) -> Sampler:
            policy = copy_policy(part) if self.online else None
            return Sampler(collector(task, seeds[part], algo.envs), fixed, job, policy)

        self.pool = workers.WorkerPool(cleanup, sampler, len(seeds), spare, in_subprocess=spare > 0)
        self.pending: Callable[[], list[Block]] | None = None

    @property
    def oldest(self) -> int:
        return max(0, self.rows - self.kept)

    def _request(self) -> Callable[[], list[Block]]:
        """Random actions are held until the task has given some signals, for half of the run at most."""
        holding = self.records.arrays["signals"].sum(1) < self.hold * (2 * self.rows < self.end)
        by_run, steps = {"holding": holding}, int(np.clip(ONLINE // self.envs, 2, 20))
        if not self.online:
            steps = min(AHEAD, (self.end - self.rows) // self.envs)
        elif self.rows < self.random_until:
            steps = min(steps, (self.random_until - self.rows) // self.envs)
        else:
            by_run |= prefixed(state.arrays(self.policy, len(holding)), "policy/")
        return self.pool.submit(Sampler.act, by_run, steps)

    def _received(self, parts: Sequence[Block]) -> Block:
        rows, failures, success = zip(*parts)
        self.failures = [failure for some in failures for failure in some]
        return Block(np.concatenate(rows), self.failures, np.concatenate(success))

    def _by_step(self, rows: Any) -> dict[str, Any]:
        """The fields of whole steps' rows, as (runs, steps, envs, ·)."""
        return self.replay.layout.fields(rows.reshape(len(rows), -1, self.envs, rows.shape[-1]))

    def _append(self, block: Block) -> None:
        self.replay.write(self.rows, to_device(block.rows, self.replay.rows.device))
        self.rows += block.rows.shape[1] - self.envs
        if self.recorded:
            self.records.add(self._by_step(block.rows[:, : -self.envs]), block.success)

    def _count(self, rows: int) -> None:
        scaler, start = self.policy.scaler, max(self.counted, self.oldest)
        for _, part in self.replay.spans(start, rows if start < self.settled else start):
            fields = self.replay.layout.fields(part)
            scaler.observe(fields["obs"], fields["reward"])
        if scaler.by_return:
            for _, part in self.replay.spans(start - start % self.envs, rows - rows % self.envs):
                fields = self._by_step(part)
                scaler.observe_returns(fields["reward"][..., 0], fields["terminated"][..., 0], self.returns)
        self.counted = rows

    def _wait(self) -> None:
        if self.pending is not None:
            parts, self.pending = self.pending(), None
            self._append(self._received(parts))

    def collect(self, rows: int) -> None:
        while self.ahead < rows:
            self._wait()
            if self.rows >= (self.end if self.counted or not self.online else self.warmup):
                return
            self.ahead, self.pending = self.rows, self._request()

    def prepare(self, rows: int) -> None:
        if not self.counted:  # before the policy first acts
            self.collect(self.warmup)
            self._count(self.warmup)
        self.collect(rows)
        if rows > min(GROWTH * self.counted, self.counted + self.kept // 4):
            self._count(rows)

    def metrics(self) -> Metrics:
        if not self.recorded:
            return {}
        self._wait()  # as a checkpoint does, so that whether there was one changes nothing
        return self.records.metrics()

    def checkpoint(self) -> Arrays:
        if self.files is not None:
            self._wait()
        if self.files is not None and self.rows > self.written:
            self.files.forget(self.written - self.kept, self.replay.layout.width)
            for first, part in self.replay.spans(max(self.written, self.oldest), self.rows + self.envs):
                self.files.write(first, part.cpu().numpy())
            self.written = self.rows
        counts = {"rows": self.written, "counted": self.counted, "ahead": self.ahead if self.files else 0}
        return {
            **{name: np.full(len(self.failures), count) for name, count in counts.items()},
            **prefixed({name: array.copy() for name, array in self.records.arrays.items()}, "records/"),
            "returns": self.returns.cpu().numpy().copy(),
        }

    def _field(self, name: str, start: int, stop: int) -> ndarray:
        where = self.replay.layout.slices[name]
        return torch.cat([part[..., where] for _, part in self.replay.spans(start, stop)], 1).cpu().numpy()

    def _repeated(self, record: Mapping[str, ndarray]) -> Iterator[tuple[int, Block]]:
        """The blocks that recorded actions give, each with its first row's number. They start short."""
        start, rows = 0, record["action"].shape[1]
        while start < rows:
            stop = min(2 * start + self.envs, start + AHEAD * self.envs, rows)
            part = {name: record[name][:, start:stop] for name in ("action", "log_mu")}
            yield start, self._received(self.pool.submit(Sampler.repeat, part, (stop - start) // self.envs)())
            start = stop

    def _skipped(self) -> bool:
        """Bring stock environments to where they were, by the steps of their present episodes alone."""
        records = self.records.arrays
        start = self.rows - max(1, records["age"].max()) * self.envs
        if not self.task.is_stock or start < self.oldest:
            return False
        action = self._field("action", start, self.rows)
        record = records | {"action": action.reshape(len(action), -1, self.envs, action.shape[-1])}
        obs = np.concatenate(self.pool.submit(Sampler.skip, record, self.rows // self.envs)())
        if not (same := np.array_equal(obs, self._field("obs", self.rows, self.rows + self.envs))):
            self.pool.submit(Sampler.restart, {}, 0)()
        return same

    def _caught_up(self) -> bool:
        """Bring the environments to where they were, step by step. False as soon as they do not repeat."""
        if not self.task.repeats or self.oldest:
            return False
        record = {name: self._field(name, 0, self.rows) for name in ("action", "log_mu")}
        return all(
            np.array_equal(
                rows := block.rows[:, : -self.envs], self.replay.rows[:, k : k + rows.shape[1]].cpu()
            )
            for k, block in self._repeated(record)
        )

    def restore(self, saved: Mapping[str, ndarray]) -> None:
        self.counted, self.written = int(saved["counted"][0]), int(saved["rows"].min())
        if "returns" in saved:  # see `migration.checkpoint`, as for the `record`
            self.returns.copy_(torch.from_numpy(saved["returns"]))
            self.records.arrays = {name: array.copy() for name, array in section(saved, "records/").items()}
        self.ahead = int(saved["ahead"][0]) if "ahead" in saved else 0
        if "record" in saved:
            action, log_mu = np.split(saved["record"], [-1], -1)
            for _, block in self._repeated({"action": action, "log_mu": log_mu}):
                self._append(block)
        elif self.files is not None and self.written:
            self.rows, width = self.written, self.replay.layout.width
            for run in range(len(self.failures)):
                for first, piece in self.files.read(run, self.oldest, self.rows + self.envs, width):
                    self.replay.write(first, torch.from_numpy(piece)[None], slice(run, run + 1))
            if not (self._skipped() or self._caught_up()):
                self._cut()

    def _cut(self) -> None:
        """End the episodes under way, and begin new ones."""
        for _, part in self.replay.spans(self.rows - self.envs, self.rows):
            self.replay.layout.fields(part)["last"].fill_(1)
        self.records.cut()
        self._append(self._received(self.pool.submit(Sampler.restart, {}, self.rows // self.envs)()))
        self.written -= self.envs


class Logged(Source):
    """Every run samples the one copy of a log, scaled by the log's own statistics."""

    def __init__(self, data: "Transitions", agent: Agent) -> None:
        self.logged_rows, self.failures = data.count, [None] * agent.spec.runs
        rows = data.replay.rows.to(agent.scaler.mean.device)
        self.replay = Replay(data.replay.layout, rows, data.replay.stride, agent.scaler)
        self.fields, self.scaler = self.replay.layout.fields(rows[:, : data.count]), agent.scaler
        self.scaler.observe_evenly(self.fields)
        self.centred = False
        if data.draws is not None:
            self.replay.draws, self.logged_rows = data.draws, len(data.draws)

    def prepare(self, rows: int) -> None:
        if not self.centred:  # not before a warm start has brought its own statistics
            self.scaler.centre(self.fields["reward"], self.fields["terminated"])
            self.centred = True

    def restore(self, saved: Mapping[str, ndarray]) -> None:
        self.centred = "centred" not in saved or bool(saved["centred"][0])  # format 1 never was

    def checkpoint(self) -> Arrays:
        return {"centred": np.full(len(self.failures), self.centred)}
