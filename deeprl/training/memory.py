"""Estimates of a job's peak memory, in bytes. `scripts/bench.py` shows them beside measurements."""

import math
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING

import psutil

from deeprl import settings
from deeprl.config.conversion import value_at
from deeprl.memory import dense_bytes, free_memory, require_memory
from deeprl.nn.layout import Layout
from deeprl.parallel import machine
from deeprl.seeding import OwnRandomness
from deeprl.training.learner import Plan

if TYPE_CHECKING:
    from deeprl.envs.spaces import Codec
    from deeprl.envs.task import Task
    from deeprl.finite.problems import Problem

PROCESS = 2e8  # the libraries that a worker loads
RECORDS = 10_000  # a run's share of the logs and the summary
MUJOCO = 700_000  # a simulator, most of whose memory is first touched when it steps
CONV_FEATURES = 16 * 14 * 14
SHARED_EPISODES = 100  # simulators that a process keeps for scoring, however few its runs


def tables(states: int, actions: int) -> float:
    """A run's tables, their checkpoint, and the summary."""
    return RECORDS + states * (80 * actions + 250)


def on_problem(problem: "Problem", seed: int) -> float:
    """A run's features, weights and exact scores."""
    states, features = problem.features(seed).shape
    return RECORDS + 24 * states * (features + states) + 200 * (states + features) * problem.mdp.actions


def _networks(algo: settings.Neural, codec: "Codec") -> float:
    """A run's weights, with their optimiser state and checkpoint; and all that one update computes."""
    batches = algo.replayed_batches + algo.fresh_batch
    rows = max(algo.batch_size, algo.envs * algo.fresh_batch)
    total = rows * (32 * (batches + 1) * (8 + 4 * codec.actions) + 50 * batches * codec.observations)
    encoded = codec.is_image and algo.encoder != "flatten"  # taken to be as large as the built-in one
    inputs = min(4 * codec.observations, CONV_FEATURES) if encoded else codec.observations
    for network in algo.networks().values():
        sizes = [inputs + codec.actions, *network.hidden, 2 * codec.actions]
        weights, steps = sum(a * b for a, b in pairwise(sizes)), batches if network is algo.critic else 1
        units = sum(sizes[1:]) + encoded * (inputs + codec.observations)
        per_step = (100 if network.optimizer == "muon" else 20) * weights + 30 * rows * units
        total += (1 + getattr(network, "twin", False)) * (80 * weights + steps * per_step)
    return total


def _replay(job: settings.Job, algo: settings.Neural, codec: "Codec") -> tuple[float, float]:
    """A run's rows; and the blocks on their way there."""
    from deeprl.training.sources import kept_rows

    row = 4 * Layout(codec.observations, codec.action_columns).width
    return row * kept_rows(algo, job.steps), row * 500 * algo.envs


def simulators(task: "Task", log: settings.Logging, training: int) -> tuple[float, float]:
    """For each run and for each core: the environments, of which one is measured, and the scores."""
    before = psutil.Process().memory_info().rss
    one = RECORDS
    if not task.envs:
        with OwnRandomness(0), closing(task.make()) as env:
            one = max(
                psutil.Process().memory_info().rss - before,
                MUJOCO if hasattr(env.unwrapped, "model") else one,
            )
    compiled, episodes = str(task.fast).startswith("Reacher"), log.episodes + log.final_episodes
    own = 2 if compiled else training + 2 + (log.episodes if task.fast else 2)
    return own * one + episodes * (200 + 400 * task.codec.action_columns), one * min(
        SHARED_EPISODES, episodes
    )


def neural(job: settings.Job, codec: "Codec", task: "Task | None") -> tuple[float, float, float]:
    """For each run, what lies on the learner's device and what stays on the host; and for each core."""
    collects = job.env.kind != "log"
    replay, blocks = _replay(job, job.algo, codec) if collects else (0, 0)
    per_run = per_core = 0.0
    if task is not None and task.problem is not None:
        mdp = task.problem.mdp
        per_run, per_core = on_problem(task.problem, job.seed), dense_bytes(mdp.states, mdp.actions)
    elif job.env.kind == "mdp":
        per_run = RECORDS + 100 * len(getattr(task, "rows", ()))
    elif task is not None:
        per_run, per_core = simulators(task, job.log, collects * job.algo.envs)
    return _networks(job.algo, codec) + replay, per_run + blocks, per_core


def require(job: settings.Job, plan: Plan) -> None:
    """Refuse a job that cannot fit. The host and a GPU have a budget each."""
    runs = job.runs * math.prod(len(value_at(job, key)) for key in job.grid)
    cores, work = (
        min(runs * plan.cores_per_run, job.workers or machine.cores()),
        f"runs={runs:,} with steps={job.steps:,}",
    )
    learners = min(runs, cores) if plan.device == "cpu" else 1
    needed = runs * plan.bytes_per_run + min(runs, cores) * plan.bytes_per_core + cores * PROCESS
    if plan.device == "cpu":
        needed += runs * plan.device_bytes_per_run
    else:
        import torch

        require_memory(runs * plan.device_bytes_per_run, work, torch.cuda.mem_get_info()[0], "GPU memory")
    require_memory(needed, work, free_memory(learners))
    plan.needed_bytes = needed
