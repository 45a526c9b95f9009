import errno
import functools
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import preloaded
import psutil
import pytest
import safetensors.torch
import torch
from helpers import ENVIRONMENT, assert_gone, csv_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deeprl
from deeprl.parallel import machine
from deeprl.runs import storage
from deeprl.training.loop import Training

QUICK = {"log.episodes": 2, "log.final_episodes": 2, "log.progress": False, "log.checkpoint_seconds": 0}
NEURAL = {"steps": 1500, "algo.warmup": 300, "runs": 2, "log.points": 10, "algo.batch_size": 64}
JOBS = {
    "cofpac": {"algo": "cofpac", "env": "Reacher", **NEURAL},
    "paper ace": {"algo": "ace", "env": "Reacher", "recipe": "paper", "log.every": 200, **NEURAL},
    "online td3": {
        "algo": "td3",
        "env": "Pendulum",
        "behavior": "online",
        "env.max_episode_steps": 40,
        **NEURAL,
    },
    "deep bounded": {"algo": "deep_bounded_ac", "env": "CartPole", **NEURAL},
    "fork": {"algo": "cofpac", "env": "Fork", **NEURAL},
    "gem_etd": {"algo": "gem_etd", "env": "Baird", "steps": 3000, "runs": 3},
    "tabular": {"algo": "bounded_ac", "env": "GosaviSMDP", "steps": 3000, "runs": 3},
}


class Killed(Exception):
    pass


def stop_at(monkeypatch, step):
    """Die with rows on disk that the last checkpoint does not cover."""
    real = Training.checkpoint

    def checkpoint(self):
        if self.step >= step:
            self.log(self.stack.flush())
            raise Killed
        if self.step < 0.6 * step:
            real(self)

    monkeypatch.setattr(Training, "checkpoint", checkpoint)


def scalars(directory, tag):
    return [(event.step, event.value) for event in EventAccumulator(str(directory)).Reload().Scalars(tag)]


@pytest.mark.parametrize("name", JOBS)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, name):
    job = JOBS[name] | QUICK
    whole = deeprl.run(directory=tmp_path / "whole", workers=1, **job | {"log.checkpoint_seconds": 60})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        stop_at(patch, 1000)
        deeprl.run(directory=tmp_path / "broken", workers=1, **job)
    resumed = deeprl.run(resume=tmp_path / "broken", workers=2, log__checkpoint_seconds=60)
    assert csv_of(resumed.directory) == csv_of(whole.directory)
    assert resumed == whole
    curves = [scalars(r.directory / "tensorboard" / "seed_01", whole["curve"]) for r in (whole, resumed)]
    assert curves[0] == curves[1] and len(curves[0]) > 5


def launch(*arguments):
    call = [sys.executable, "-m", "deeprl.train", *map(str, arguments)]
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background shells ignore it
    return subprocess.Popen(
        call, env=ENVIRONMENT, stdout=subprocess.DEVNULL, preexec_fn=heed, stderr=subprocess.PIPE, text=True
    )


def wait_for_a_checkpoint(directory, process):
    def stamp():
        try:
            return (directory / storage.CHECKPOINT).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    before, deadline = stamp(), time.monotonic() + 120
    while stamp() in (before, None) and process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.002)


@pytest.mark.parametrize("name", ["cofpac", "gem_etd"])
def test_kill_9_at_twenty_random_moments(tmp_path, name):
    """Checkpoints are written without pause, and every other kill waits for a write to begin."""
    job = JOBS[name] | QUICK | {"steps": 8000, "runs": 1 if name == "cofpac" else 2, "workers": 2}
    whole = deeprl.run(directory=tmp_path / "whole", **job | {"log.checkpoint_seconds": 60})
    directory, rng, mid_write = tmp_path / "broken", random.Random(0), 0
    partial = directory / f"{storage.CHECKPOINT}.partial"
    arguments = job | {"directory": directory}
    for kill in range(20):
        (process := preloaded.context().Process(target=deeprl.run, kwargs=arguments)).start()
        wait_for_a_checkpoint(directory, process)
        children = psutil.Process(process.pid).children(recursive=True)
        time.sleep(rng.uniform(0, 0.02))
        while kill % 2 and not partial.exists() and process.is_alive():
            pass
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL and children
        mid_write += partial.exists()
        assert_gone(children)
        arguments = {"resume": directory}
    assert mid_write
    assert csv_of(deeprl.run(resume=directory, log__checkpoint_seconds=60).directory) == csv_of(
        whole.directory
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_saves_a_checkpoint(tmp_path, number):
    process = launch(
        "algo=gem",
        "env=Baird",
        "steps=10000000000",
        "log.every=1000000",
        "runs=2",
        f"hydra.run.dir={tmp_path}",
    )
    while not (tmp_path / "metrics.csv").exists() or len(csv_of(tmp_path)) < 50:
        assert process.poll() is None
        time.sleep(0.05)
    with pytest.raises(deeprl.UserError, match="another process"):
        deeprl.run(resume=tmp_path)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and "resume=" in errors and "Traceback" not in errors
    assert storage.latest_checkpoint(tmp_path)[1]["step"] >= 1_000_000
    assert_gone(children)


@pytest.fixture
def finished(train):
    return train("gem", "Baird", steps=2000, log__every=500, log__checkpoint_seconds=0).directory


def test_a_full_disk_costs_no_checkpoint(finished, monkeypatch, train):
    real = os.fsync

    def full(handle):
        if (finished / f"{storage.CHECKPOINT}.partial").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(handle)

    good = (finished / storage.CHECKPOINT).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="could not write .*No space left"):
        patch.setattr(os, "fsync", full)
        deeprl.run(resume=finished, steps=3000)
    assert (finished / storage.CHECKPOINT).read_bytes() == good
    deeprl.run(resume=finished)
    assert csv_of(finished) == csv_of(train("gem", "Baird", steps=3000, log__every=500).directory)


def test_a_truncated_checkpoint_points_to_the_previous_one(finished):
    before = csv_of(finished)
    os.truncate(finished / storage.CHECKPOINT, 200)
    with pytest.raises(deeprl.UserError, match="truncated.*previous.safetensors"):
        deeprl.run(resume=finished)
    assert csv_of(finished) == before
    (finished / storage.CHECKPOINT).unlink()
    assert csv_of(deeprl.run(resume=finished).directory) == before


def test_a_run_directory_is_never_overwritten(finished):
    before = {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}
    process = launch("algo=td", "env=Fork", f"hydra.run.dir={finished}")
    assert "is not empty" in process.communicate()[1] and process.returncode == 2
    for change, message in (({"steps": 100}, "fewer than"), ({"seed": 3}, "cannot change")):
        with pytest.raises(deeprl.UserError, match=message):
            deeprl.run(resume=finished, **change)
    assert {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()} == before


def test_two_launches_at_once_get_separate_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [p.wait() for p in [launch("algo=gem", "env=Baird", "steps=100") for _ in range(2)]] == [0, 0]
    assert len(list(tmp_path.glob("runs/*/summary.json"))) == 2


def test_jobs_share_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    with ExitStack() as jobs:
        assert [jobs.enter_context(machine.claimed_cores(n, None)) for n in (3, 30, 30)] == [3, 5, 1]
    with machine.claimed_cores(30, None) as cores:
        assert cores == 8


def test_a_busy_machine_changes_no_number(tmp_path):
    job = JOBS["cofpac"] | QUICK | {"log.checkpoint_seconds": 60}
    idle = deeprl.run(directory=tmp_path / "idle", **job)
    with machine.claimed_cores(10_000, None):
        assert deeprl.run(directory=tmp_path / "busy", **job) == idle


@pytest.mark.parametrize("reader", ["safetensors", "torch"])
def test_a_checkpoint_holds_plain_tensors(train, reader):
    if reader == "torch" and torch.__version__ < "2.13":
        pytest.skip("torch.load reads safetensors only in later versions")
    results = train("cofpac", "Pendulum", steps=200)
    load = (
        functools.partial(torch.load, weights_only=True) if reader == "torch" else safetensors.torch.load_file
    )
    loaded = load(results.directory / storage.CHECKPOINT)
    assert "agent/actor.network.mlp.output.weight" in loaded and all(
        isinstance(value, torch.Tensor) for value in loaded.values()
    )


def test_tensorboard_has_each_seed_and_the_mean(train):
    board = train("cofpac", "Reacher", steps=1000, runs=2).directory / "tensorboard"
    seeds = [scalars(board / f"seed_0{k}", "eval/return") for k in (0, 1)]
    assert np.array(scalars(board / "mean", "average/eval/return")) == pytest.approx(np.mean(seeds, 0))
    assert scalars(board / "seed_00", "speed/steps_per_second")[-1][1] > 0


def test_the_two_sigterms_of_a_slurm_pre_emption_save_a_checkpoint(train, tmp_path):
    """Submitit's handler lets the job run on, until Slurm kills it."""

    def pre_empt(point):
        if point.step == 1000:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)

    saved = []
    before = signal.signal(
        signal.SIGTERM, lambda *_: saved.append([*tmp_path.glob(f"*/{storage.CHECKPOINT}")])
    )
    try:
        train("gem", "Baird", steps=2000, callback=pre_empt)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(saved) == 1 and saved[0]
