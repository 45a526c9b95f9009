"""The part of collection that a worker hosts: simulators, and the policy that acts in them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import ndarray

from deeprl import settings
from deeprl.agents.building import is_built_in
from deeprl.envs import samplers
from deeprl.envs.behaviors import Behavior
from deeprl.envs.collector import Collector
from deeprl.errors import Failure
from deeprl.nn import state
from deeprl.nn.actor import Policy
from deeprl.nn.layers import fuse
from deeprl.runs.storage import Arrays, section

if TYPE_CHECKING:
    pass


class Block(NamedTuple):
    rows: ndarray  # as `Collector.collect` gives them
    failures: list[Failure | None]
    success: ndarray  # (runs, envs), of each environment's last episode


class Sampler:
    """A collector for some of the runs, with its own copy of the policy for online behaviour."""

    def __init__(
        self, collector: Collector, fixed: Behavior, job: settings.Job, policy: Policy | None
    ) -> None:
        self.collector, self.fixed, self.online, self.policy = collector, fixed, fixed, policy
        self.close = collector.simulators.close
        if policy is not None:
            if built_in := is_built_in(policy):
                fuse(policy)
            capture = built_in and job.algo.capture is not False
            self.online = samplers.around(policy, collector.task.codec, job.behavior, capture)

    def _collect(self, steps: int, behavior: Behavior) -> Block:
        own = self.collector
        rows = own.collect(steps, behavior)
        return Block(rows, list(own.failures), own.simulators.success.reshape(own.shape).copy())

    def act(self, by_run: Arrays, steps: int) -> Block:
        """Around the policy, if its state is given, or else by the fixed behaviour; but where `holding`."""
        behavior = self.fixed
        if self.policy is not None and (policy_state := section(by_run, "policy/")):
            state.load(self.policy, policy_state)
            behavior = self.online
        return self._collect(steps, self.collector.holding(by_run["holding"], behavior))

    def repeat(self, record: Arrays, steps: int) -> Block:
        """Take recorded actions, with their log μ, again."""
        moves = zip(*(np.split(record[name], steps, 1) for name in ("action", "log_mu")))
        return self._collect(steps, lambda obs, noise: next(moves))  # type: ignore[arg-type,return-value]

    def skip(self, record: Arrays, time: int) -> ndarray:
        return self.collector.skip(record["episodes"], record["age"], record["action"], time)

    def restart(self, _: Arrays, time: int) -> Block:
        self.collector.restart(time)
        return self._collect(0, self.fixed)
