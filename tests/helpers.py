"""Probe environments with known answers, and small tools that several test files share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import preloaded
import psutil
import torch
from gymnasium import spaces

import deeprl
from deeprl import launch
from deeprl.agents.weightings import Interest
from deeprl.config import compose
from deeprl.nn.layout import Layout
from deeprl.runs import storage
from deeprl.runs.replay_files import ReplayFiles

ROOT = Path(__file__).parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
SMALL = {"algo__actor__hidden": [32, 32], "algo__critic__hidden": [32, 32], "algo__batch_size": 64}


def command(module, *arguments, cwd=None, fresh=False):
    """`fresh` takes a new interpreter."""
    arguments = [f"deeprl.{module}", *map(str, arguments)]
    if not fresh:
        return preloaded.run(arguments, cwd, ENVIRONMENT, 300)
    call = [sys.executable, "-m", *arguments]
    return subprocess.run(call, capture_output=True, text=True, cwd=cwd, env=ENVIRONMENT, timeout=300)


def output(module, *arguments, **options):
    done = command(module, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def job(*overrides):
    return launch.new_job(compose.compose("train", overrides))


def last(results, metric):
    return np.array([run["metrics"][metric] for run in results["runs"]])


def csv_of(directory):
    return (directory / "metrics.csv").read_text()


def checkpoint(results):
    return storage.load(results.directory / storage.CHECKPOINT)[0]


def weights(results, part="actor"):
    """(runs, ·): all of a part's parameters, from the checkpoint."""
    found = storage.section(checkpoint(results), f"agent/{part}.network.")
    return np.hstack([array.reshape(len(array), -1) for _, array in sorted(found.items())])


def replay_of(directory):
    """The fields of the first run's transitions on disk, from its results or its directory."""
    directory = getattr(directory, "directory", directory)
    saved, codec = storage.load(directory / storage.CHECKPOINT)[0], deeprl.load(directory).codec
    layout, count = Layout(codec.observations, codec.action_columns), saved["data/rows"][0]
    rows = np.zeros((count, layout.width), np.float32)
    for first, piece in ReplayFiles(directory, [0]).read(0, 0, count, layout.width):
        rows[first : first + len(piece)] = piece
    return layout.fields(rows)


def script(tmp_path, text, *arguments, timeout=120, fresh=False, **options):
    """Run a user's own program."""
    (tmp_path / "script.py").write_text(textwrap.dedent(text))
    if not (fresh or options):
        return preloaded.run(["script.py", *map(str, arguments)], tmp_path, ENVIRONMENT, timeout)
    call = [sys.executable, "script.py", *map(str, arguments)]
    options = {"env": ENVIRONMENT, "cwd": tmp_path} | options
    return subprocess.run(call, capture_output=True, text=True, timeout=timeout, **options)


def assert_gone(processes):
    def running(process):
        try:
            # A zombie's other threads may still hold its files.
            return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def points(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, len(values), -1)


class Squares(torch.nn.Linear):
    """An encoder with weights and a buffer."""

    def __init__(self, shape):
        super().__init__(shape[0], 4)
        self.register_buffer("shift", torch.rand(4))

    def forward(self, x):
        return (super().forward(x) + self.shift).square()


class OneState(gym.Env):
    """Pays 1 a step. After five it sets the flags that `ending` names."""

    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, ending="truncated"):
        self.ending, self.t = ending, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t == 5
        return np.ones(1, np.float32), 1.0, over and self.ending == "both", over, {}


class Counter(gym.Env):
    """Counts the steps of an episode in one array that it reuses. Episodes last 1 to 7 steps."""

    observation_space = spaces.Box(0, 1e3, (2,), np.float64)
    action_space = spaces.Box(np.float32([0, -3]), np.float32([100, 1]))

    def __init__(self):
        self.array = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.array[:] = 0, self.np_random.integers(1, 8)
        return self.array, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.array[0] += 1
        return self.array, 1.0, self.array[0] == self.array[1], False, {}


class Dial(gym.Env):
    """Set an action in [0, 100] to a hundredth of an observation in the thousands, beside a constant."""

    observation_space = spaces.Box(0, 1e4, (2,))
    action_space = spaces.Box(0, 100, (1,))

    def _show(self):
        self.level = self.np_random.uniform(2000, 8000)
        return np.float32([self.level, 5000])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -abs(action[0] - self.level / 100)
        return self._show(), reward, False, False, {}


class Echo(gym.Env):
    """Pays 1 for repeating a number from −1 to 1, shown in the form that `form` names."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, form="discrete"):
        self.form, number = form, spaces.Discrete(3, start=-1)
        self.observation_space = {
            "discrete": number,
            "dict": spaces.Dict(number=number, noise=spaces.Box(0, 1, (2, 2))),
            "tuple": spaces.Tuple([spaces.Discrete(2), number]),
        }[form]

    def show(self, number):
        self.number = number
        noise = self.np_random.random((2, 2), np.float32)
        coin = int(noise[0, 0] > 0.5)
        return {"discrete": number, "dict": {"number": number, "noise": noise}, "tuple": (coin, number)}[
            self.form
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(int(self.np_random.integers(-1, 2))), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action == self.number)
        return self.show(int(self.np_random.integers(-1, 2))), reward, False, False, {}


class Drift(gym.Env):
    """A continuing chain on [0, 1]: under μ each state is uniform, and the action draws the next.

    Action 1 leads to the density 2x and action 0 to 2(1 − x). If π takes action 1 with probability p,
    then m(x) = 1 + γ/(1 − γ) · 2(px + (1 − p)(1 − x)).
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        x = np.sqrt(self.np_random.random(1, np.float32))
        return x if action else 1 - x, 0.0, False, False, {}


gym.register("OneState-v0", OneState)
gym.register("Dial-v0", Dial, max_episode_steps=10)
gym.register("Echo-v0", Echo, max_episode_steps=10)
gym.register("Drift-v0", Drift)


class Counting(Interest):
    """A weighting that is the number of the update."""

    count = 0

    def weight(self, batch, rho):
        self.count += batch.interest.mean().item()
        return self.count * batch.interest


class Pixels(gym.Env):
    """Pays 1 for saying whether a short bar, somewhere in a picture, is upright."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(6, 6, 2)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def _show(self):
        shape = self.observation_space.shape
        picture = np.zeros(shape, np.uint8)
        plane = picture if len(shape) == 2 else picture[0] if shape[0] < shape[2] else picture[..., 0]
        self.upright, size = int(self.np_random.integers(2)), len(plane) // 2
        row, column = self.np_random.integers(np.subtract(plane.shape, size - 1))
        plane[row : row + (size if self.upright else 1), column : column + (1 if self.upright else size)] = (
            255
        )
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self.upright)
        return self._show(), reward, False, False, {}
