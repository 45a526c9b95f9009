"""Estimates of a job's peak memory, in bytes. `scripts/bench.py` shows them beside measurements."""

from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING

import psutil

from deeprl import settings
from deeprl.envs.layout import Layout
from deeprl.finite.mdp import MDP
from deeprl.memory import require_memory

if TYPE_CHECKING:
    from deeprl.envs.spaces import Codec
    from deeprl.envs.task import Task
    from deeprl.finite.problems import Problem

RECORDS = 10_000  # a run's share of the logs and the summary
MUJOCO = 700_000  # a simulator, most of whose memory is first touched when it steps
SHARED_EPISODES = 100  # simulators that a process keeps for scoring, however few its runs


def tables(states: int, actions: int) -> float:
    """A run's tables, their checkpoint, and the summary."""
    return RECORDS + states * (80 * actions + 250)


def dense(mdp: MDP) -> float:
    """A process's exact answers. This is checked at once, since making features can already be too much."""
    size = 8 * mdp.states**2 * (2 * mdp.actions + 4)
    require_memory(size, f"exact answers for {mdp.states:,} states")
    return size


def on_problem(problem: "Problem", seed: int) -> float:
    """A run's features, weights and exact scores."""
    states, features = problem.features(seed).shape
    return RECORDS + 24 * states * (features + states) + 200 * (states + features) * problem.mdp.actions


def _networks(algo: settings.Neural, codec: "Codec") -> float:
    """A run's weights, with their optimiser state and checkpoint; and all that one update computes."""
    batches = algo.replayed_batches + algo.fresh_batch
    rows = max(algo.batch_size, algo.envs * algo.fresh_batch)
    total = rows * (32 * (batches + 1) * (8 + 4 * codec.actions) + 40 * batches * codec.observations)
    for network in filter(None, (algo.actor, algo.critic, getattr(algo, "emphasis", None))):
        sizes = [codec.observations + codec.actions, *network.hidden, 2 * codec.actions]
        weights, steps = sum(a * b for a, b in pairwise(sizes)), batches if network is algo.critic else 1
        per_step = (100 if network.optimizer == "muon" else 20) * weights + 30 * rows * sum(sizes[1:])
        total += (1 + getattr(network, "twin", False)) * (60 * weights + steps * per_step)
    return total


def _replay(job: settings.Job, algo: settings.Neural, codec: "Codec") -> float:
    """A run's rows, the blocks on their way there, and the actions that an online run checkpoints."""
    row = 4 * Layout(codec.observations, codec.action_columns).width
    record = 16 * (codec.action_columns + 1) * (job.behavior.name == "online")
    return (row + record) * job.steps + row * (4 * algo.warmup + 400 * algo.envs)


def simulators(task: "Task", log: settings.Logging, training: int) -> tuple[float, float]:
    """For each run and for each core: the environments, of which one is measured, and the scores."""
    before = psutil.Process().memory_info().rss
    with closing(task.make()) as env:
        one = max(
            psutil.Process().memory_info().rss - before,
            MUJOCO if hasattr(env.unwrapped, "model") else RECORDS,
        )
    compiled, episodes = str(task.fast).startswith("Reacher"), log.episodes + log.final_episodes
    own = 2 if compiled else training + 2 + (log.episodes if task.fast else 2)
    return own * one + episodes * (200 + 400 * task.codec.action_columns), one * min(
        SHARED_EPISODES, episodes
    )


def neural(
    job: settings.Job, algo: settings.Neural, codec: "Codec", task: "Task | None"
) -> tuple[float, float]:
    """For each run, and for each core."""
    collects = job.env.kind != "log"
    learner = _networks(algo, codec) + collects * _replay(job, algo, codec)
    if task is None:
        return learner, 0
    if task.problem is not None:
        return learner + on_problem(task.problem, job.seed), dense(task.problem.mdp)
    per_run, per_core = simulators(task, job.log, collects * algo.envs)
    return learner + per_run, per_core
