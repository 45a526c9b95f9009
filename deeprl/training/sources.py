"""Where a PyTorch learner's replay comes from: simulators, or a log."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy import ndarray

from deeprl import settings
from deeprl.agents.base import Agent
from deeprl.agents.building import policy_with_state
from deeprl.agents.updates import to_device
from deeprl.envs import samplers
from deeprl.envs.behaviors import Behavior
from deeprl.envs.collector import Collector
from deeprl.envs.task import Task
from deeprl.errors import Failure
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.layout import Layout
from deeprl.nn.replay import Replay
from deeprl.parallel import workers
from deeprl.runs.replay_files import ReplayFiles
from deeprl.runs.storage import Arrays

if TYPE_CHECKING:
    from deeprl.datasets.transitions import Transitions

AHEAD, ONLINE = 100, 5  # steps of each environment in a block, under fixed and online behaviour
GROWTH = 1.02  # of the replay, between updates of the running statistics
Block = tuple[ndarray, list[Failure | None]]  # as `Collector.collect` gives it, and each run's failure


class Source:
    replay: Replay
    failures: list[Failure | None]
    logged_rows: int | None = None  # if all of them are there from the start

    def collect(self, rows: int) -> None:
        """Make sure that the replay holds this many rows."""

    def prepare(self, rows: int) -> None:
        """Get ready for an update that samples this many rows."""

    def checkpoint(self) -> Arrays:
        return {}

    def restore(self, saved: Mapping[str, ndarray]) -> None:
        pass


class Sampler:
    """A collector for some of the runs, with its own copy of the policy for online behaviour."""

    def __init__(
        self, collector: Collector, fixed: Behavior, config: settings.Behavior, policy: Policy | None
    ) -> None:
        self.collector, self.fixed, self.config, self.policy = collector, fixed, config, policy
        self.close = collector.simulators.close

    def _collect(self, steps: int, behavior: Behavior) -> Block:
        return self.collector.collect(steps, behavior), list(self.collector.failures)

    def act(self, policy_state: Arrays, steps: int) -> Block:
        """Around the policy, if its state is given, and otherwise by the fixed behaviour."""
        if self.policy is None or not policy_state:
            return self._collect(steps, self.fixed)
        state.load(self.policy, policy_state)
        return self._collect(steps, samplers.around(self.policy, self.collector.task.codec, self.config))

    def repeat(self, record: Arrays, steps: int) -> Block:
        """Take recorded actions, with their log μ, again."""
        moves = zip(*(np.split(record[name], steps, 1) for name in ("action", "log_mu")))
        return self._collect(steps, lambda obs, noise: next(moves))  # type: ignore[arg-type,return-value]

    def restart(self, _: Arrays, time: int) -> Block:
        self.collector.restart(time)
        return self._collect(0, self.fixed)


class Simulated(Source):
    """Keeps raw rows, and the agent's running statistics of them.

    Under a fixed behaviour, spare cores collect one block ahead of the learner. A stock environment's
    rows then follow from the seeds; any others are kept in `files`, which a checkpoint extends.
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
        algo, seeds = job.algo, agent.spec.seeds
        self.task, self.policy, self.envs = task, policy_with_state(agent), algo.envs
        self.online = job.behavior.name == "online"
        self.files = files if self.online or not task.is_stock else None
        self.warmup, self.end = (-(-n // algo.envs) * algo.envs for n in (algo.warmup, job.steps))
        self.random_until = 0 if job.init else self.warmup  # a warm start explores from its policy
        self.rows = self.counted = self.written = 0  # collected; in the statistics; on disk
        self.failures = [None] * len(seeds)
        layout = Layout(task.codec.observations, task.codec.action_columns)
        shape = (len(seeds), self.end + (AHEAD + 1) * algo.envs, layout.width)
        self.replay = Replay(layout, agent.scaler.mean.new_zeros(shape), algo.envs, agent.scaler)

        def sampler(part: slice) -> Sampler:
            policy = copy_policy(part) if self.online else None
            return Sampler(Collector(task, seeds[part], algo.envs), fixed, job.behavior, policy)

        self.pool = workers.WorkerPool(cleanup, sampler, len(seeds), spare, in_subprocess=spare > self.online)
        self.pending: Callable[[], list[Block]] | None = None

    def _request(self) -> Callable[[], list[Block]]:
        if self.online and self.rows >= self.random_until:
            return self.pool.submit(Sampler.act, state.arrays(self.policy, len(self.failures)), ONLINE)
        until = self.warmup if self.online else self.end
        return self.pool.submit(Sampler.act, {}, min(AHEAD, (until - self.rows) // self.envs))

    def _received(self, parts: Sequence[Block]) -> ndarray:
        self.failures = [failure for _, failures in parts for failure in failures]
        return np.concatenate([block for block, _ in parts])

    def _append(self, block: ndarray) -> None:
        rows = self.replay.rows
        rows[:, self.rows : self.rows + block.shape[1]] = to_device(block, rows.device)
        self.rows += block.shape[1] - self.envs

    def _count(self, rows: int) -> None:
        fields = self.replay.layout.fields(self.replay.rows[:, self.counted : rows])
        self.policy.scaler.observe(fields["obs"], fields["reward"])
        self.counted = rows

    def collect(self, rows: int) -> None:
        while self.rows < rows:
            parts, self.pending = (self.pending or self._request())(), None
            self._append(self._received(parts))
            if not self.online and self.rows < self.end:
                self.pending = self._request()

    def prepare(self, rows: int) -> None:
        if not self.counted:  # before the policy first acts
            self.collect(self.warmup)
            self._count(self.warmup)
        self.collect(rows)
        if rows > GROWTH * self.counted:
            self._count(rows)

    def checkpoint(self) -> Arrays:
        if self.files is not None and self.rows > self.written:
            self.files.write(self.written, self._on_host(self.written, self.rows + self.envs))
            self.written = self.rows
        return {
            "rows": np.full(len(self.failures), self.written),
            "counted": np.full(len(self.failures), self.counted),
        }

    def _on_host(self, start: int, stop: int) -> ndarray:
        return self.replay.rows[:, start:stop].cpu().numpy()

    def _repeated(self, record: Mapping[str, ndarray]) -> Iterator[tuple[int, ndarray]]:
        """The blocks that recorded actions give, each with its first row's number. They start short."""
        start, rows = 0, record["action"].shape[1]
        while start < rows:
            stop = min(2 * start + self.envs, start + AHEAD * self.envs, rows)
            part = {name: record[name][:, start:stop] for name in ("action", "log_mu")}
            yield start, self._received(self.pool.submit(Sampler.repeat, part, (stop - start) // self.envs)())
            start = stop

    def _caught_up(self) -> bool:
        """Bring the environments to where they were. False as soon as they do not repeat the replay."""
        fields = self.replay.layout.fields
        past = self._on_host(0, self.rows + self.envs)
        return self.task.repeats and all(
            np.array_equal(block[:, : -self.envs], past[:, start : start + block.shape[1] - self.envs])
            for start, block in self._repeated(fields(past[:, : self.rows]))
        )

    def restore(self, saved: Mapping[str, ndarray]) -> None:
        self.counted, self.written = int(saved["counted"][0]), int(saved["rows"].min())
        if "record" in saved:  # see `migration.checkpoint`
            action, log_mu = np.split(saved["record"], [-1], -1)
            for _, block in self._repeated({"action": action, "log_mu": log_mu}):
                self._append(block)
        elif self.files is not None and self.written:
            self.rows = self.written
            for run, rows in enumerate(self.replay.rows):
                stored = self.files.read(run, self.rows + self.envs, self.replay.layout.width)
                rows[: len(stored)] = torch.from_numpy(stored)
            if not self._caught_up():  # the episodes under way are cut, and new ones begin
                self.replay.layout.fields(self.replay.rows)["last"][:, self.rows - self.envs : self.rows] = 1
                self._append(self._received(self.pool.submit(Sampler.restart, {}, self.rows // self.envs)()))
                self.written -= self.envs


class Logged(Source):
    """Every run samples the one copy of a log, scaled by the log's own statistics."""

    def __init__(self, data: "Transitions", agent: Agent) -> None:
        self.logged_rows, self.failures = data.count, [None] * agent.spec.runs
        rows = data.replay.rows.to(agent.scaler.mean.device)
        self.replay = Replay(data.replay.layout, rows, data.replay.stride, agent.scaler)
        agent.scaler.observe_evenly(self.replay.layout.fields(rows[:, : data.count]))
