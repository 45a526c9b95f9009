import gc
import itertools
import os
import pickle
import tempfile

import hydra
import pytest
import scipy.linalg  # noqa: F401 (for the limit on its threads)
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

import deeprl

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # two workers share the cores
threadpool_limits(1)
DATA_HOME = tempfile.TemporaryDirectory()  # the record of trusted code is not the user's own
os.environ["XDG_DATA_HOME"] = DATA_HOME.name

gc.set_threshold(10_000, 20)  # as the commands do
COMPOSED = {}


@pytest.fixture(autouse=True)
def composed_once(monkeypatch):
    """Hydra takes a tenth of a second over each config, so those from `conf/` alone are remembered."""
    real = hydra.compose

    def compose(name, overrides, **options):
        if any(mark in override for override in overrides for mark in (":", "from_python")):
            return real(name, overrides, **options)
        if (key := (name, *overrides)) not in COMPOSED:
            COMPOSED[key] = pickle.dumps(real(name, overrides, **options))
        return pickle.loads(COMPOSED[key])

    monkeypatch.setattr(hydra, "compose", compose)


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    """The tests of the commands cover `curve.png`."""
    monkeypatch.setattr("deeprl.report.figures.draw_run", lambda *_: None)


@pytest.fixture
def train(tmp_path):
    """`deeprl.run` in a fresh directory, on one core, with little scoring."""
    numbers = itertools.count()

    def run(algo, env, **overrides):
        quick = {"workers": 1, "log__progress": False, "log__episodes": 2, "log__final_episodes": 2}
        directory = tmp_path / f"run{next(numbers)}"
        return deeprl.run(algo, env, directory=directory, **{**quick, "log__points": 2, **overrides})

    return run
