"""A job with workers ends, whatever its environment does, and leaves no process behind."""

import functools
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest
from helpers import ENVIRONMENT, assert_gone, script

from deeprl.runs import storage

PRELUDE = """
import multiprocessing, os, queue, subprocess, sys, threading, time
import gymnasium as gym, numpy as np, deeprl

class Base(gym.Env):
    observation_space, action_space, steps = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2), 0
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        self.steps += 1
        self.act()
        return np.zeros(1, np.float32), 1.0, False, False, {}
    def act(self):
        pass

def train(env, **more):
    quick = dict(steps=400, env__max_episode_steps=5, log__episodes=1, log__final_episodes=1, log__points=2)
    return deeprl.run("offpac", env, directory="run", behavior="uniform", **quick | more)
"""


def program(text):
    return PRELUDE + textwrap.dedent(text)


@pytest.mark.parametrize(("runs", "error"), [(1, "ValueError"), (2, "ConnectionError")])
def test_an_error_in_a_worker_is_shown_and_the_checkpoint_stays(tmp_path, runs, error):
    text = f"""
        class Failing(Base):
            def act(self):
                if self.steps == 350:
                    raise {error}("the valve is stuck")
        pace = dict(algo__warmup=200, algo__steps_per_update=100, log__checkpoint_seconds=0)
        train(Failing, steps=5000, runs={runs}, workers=2, **pace)
    """
    done = script(tmp_path, program(text), timeout=60)
    assert done.returncode == 1 and "the valve is stuck" in done.stderr and "in act" in done.stderr
    assert storage.latest_checkpoint(tmp_path / "run")[1]["step"] > 1000


def test_a_worker_that_dies_ends_the_job(tmp_path):
    text = """
        class Crashing(Base):
            def act(self):
                if self.steps == 30:
                    os._exit(1)
        train(Crashing, workers=2, env__max_episode_steps=20, log__final_episodes=1)
    """
    done = script(tmp_path, program(text), timeout=60)
    assert done.returncode == 1 and "a worker process died" in done.stderr


@pytest.mark.parametrize(
    "start", ["subprocess.Popen(['sleep', '600'])", "Child(target=time.sleep, args=(600,))"]
)
def test_an_environment_can_end_its_own_subprocess(tmp_path, start):
    text = f"""
        class Child(multiprocessing.get_context("fork").Process):
            def __init__(self, **given):
                super().__init__(**given)
                self.start()
            wait = multiprocessing.Process.join

        class Server(Base):
            def __init__(self):
                self.child = {start}
                open(f"{{self.child.pid}}.pid", "w").close()
            def close(self):
                self.child.terminate()
                self.child.wait()
                os.remove(f"{{self.child.pid}}.pid")
        train(Server, workers=2, algo__envs=2)
    """
    done = script(tmp_path, program(text), timeout=50)
    assert done.returncode == 0 and "one core" not in done.stderr and not list(tmp_path.glob("*.pid"))


@pytest.mark.parametrize(
    "start", ["threading.Thread(target=serve, daemon=True).start()", "_thread.start_new_thread(serve, ())"]
)
def test_an_environment_may_use_its_parents_thread(tmp_path, start):
    """Python does not list a thread from `_thread`, as it does not list a native library's."""
    text = f"""
        import _thread
        requests, replies = queue.SimpleQueue(), queue.SimpleQueue()
        def serve():
            while True:
                replies.put(requests.get())
        {start}

        class Client(Base):
            def act(self):
                requests.put(1)
                replies.get()
        print(train(Client, runs=2, workers=2)["runs"][1]["status"])
    """
    done = script(tmp_path, program(text), timeout=60)
    assert done.stdout.endswith("finished\n") and "Training on one core" in done.stderr


def test_a_second_ctrl_c_stops_a_hung_job(tmp_path):
    text = """
        class Hanging(Base):
            def act(self):
                if self.steps == 30:
                    open("hung", "w").close()
                    time.sleep(600)
        train(Hanging, workers=3)
    """
    (tmp_path / "script.py").write_text(program(text))
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background shells ignore it
    job = psutil.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=ENVIRONMENT,
        preexec_fn=heed,
        stderr=subprocess.DEVNULL,
    )
    try:
        while not (tmp_path / "hung").exists():
            assert job.poll() is None
            time.sleep(0.05)
        children = job.children(recursive=True)
        for _ in range(2):
            time.sleep(0.3)
            job.send_signal(signal.SIGINT)
        assert job.wait(10) and len(children) >= 2
        assert_gone(children)
    finally:
        if job.poll() is None:
            job.kill()
