"""Time every command, with its peak memory and a peer or the yardstick beside it. Use an idle machine."""

import argparse
import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import polars as pl
import psutil
from common import table

from deeprl.config import checks, compose
from deeprl.finite import operations, problems
from deeprl.streaming.linear import LinearLearner
from deeprl.streaming.tabular import TabularLearner
from deeprl.streaming.world import world_of

Row = tuple[str, float, float | None, str]  # what, seconds, peak bytes, remark


class Timing(NamedTuple):
    seconds: float
    memory: float
    stdout: str


def timed(*arguments: Any, python: str = sys.executable, pinned: bool = False, code: int = 0) -> Timing:
    """Wall time, and the peak of the summed proportional memory of the process and its workers."""
    core = {min(os.sched_getaffinity(0))}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        pin = (lambda: os.sched_setaffinity(0, core)) if pinned else None
        process = psutil.Popen([python, *map(str, arguments)], stdout=out, stderr=errors, preexec_fn=pin)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(p.memory_full_info().pss for p in (process, *process.children(recursive=True)))
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if process.returncode != code:
            raise SystemExit(f"{arguments} failed:\n{errors.read()}")
        return Timing(seconds, peak, out.read())


def row(command: str, remark: Callable[[Timing], str] = lambda _: "", **options: Any) -> Row:
    module, *arguments = shlex.split(command)
    timing = timed("-m", f"deeprl.{module}", *arguments, **options)
    return f"`{command}`", timing.seconds, timing.memory, remark(timing)


def script(what: str, code: str) -> Row:
    """`code` sets `seconds` and `remark`."""
    timing = timed("-c", f"import deeprl, time\n{code}\nprint(seconds, remark)")
    seconds, _, remark = timing.stdout.splitlines()[-1].partition(" ")
    return what, float(seconds), timing.memory, remark


def peer(*arguments: Any) -> tuple[dict[str, Any], float]:
    timing = timed(Path(__file__).with_name("peers.py"), *arguments, python=ARGS.peers, pinned=True)
    return json.loads(timing.stdout.splitlines()[-1]), timing.memory


@cache
def seconds_per_step() -> float:
    """The yardstick: one core stepping a `SyncVectorEnv` of ten Reachers."""
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("Reacher-v5")] * 10)
    envs.reset(seed=0)
    began = time.perf_counter()
    for action in np.random.default_rng(0).uniform(-1, 1, (10_000, 10, 2)):
        envs.step(action)
    return (time.perf_counter() - began) / 100_000


def yardsticks(steps: int) -> Callable[[Timing], str]:
    return lambda timing: f"{timing.seconds / (steps * seconds_per_step()):.2f} yardsticks"


def score(timing: Timing) -> str:
    return "return " + timing.stdout.splitlines()[1].split("   ", 1)[1].strip().split("   ")[0]


def headline() -> Iterator[Row]:
    yield "a yardstick of 3,000,000 steps", 3e6 * seconds_per_step(), None, ""
    row("train steps=100 log.final_episodes=1")  # compiles
    yield row("train algo=cofpac env=Reacher", score)
    yield row("train recipe=paper runs=30 steps=100000", yardsticks(3_000_000))
    yield row("train experiment=quick_reacher runs=30", score)


def against_sb3() -> Iterator[Row]:
    found, memory = peer("sb3")
    yield (
        "Stable-Baselines3 TD3, defaults with our discount",
        found["seconds"],
        memory,
        f"return {found['return']}",
    )
    yield row(
        "train algo=cofpac env=Reacher",
        lambda t: f"{score(t)}; 1/{found['seconds'] / t.seconds:.0f} of the peer",
        pinned=True,
    )


def against_sbx() -> Iterator[Row]:
    for options in ARGS.sbx:
        found, memory = peer("sbx", "--hidden", 64, 64, 128, 128, "--points", 10, *options.split())
        reached = next(
            (f"−5 after {seconds} s" for seconds, value in found["curve"] if value >= -5), "never at −5"
        )
        yield (
            f"SBX TD3, our sizes, `{options}`",
            found["seconds"],
            memory,
            f"return {found['return']}; {reached}",
        )
    yield row("train experiment=quick_reacher", score, pinned=True)


def settings(*overrides: str) -> Any:
    data = compose.resolved(compose.compose("train", overrides))
    return checks.to_job({key: value for key, value in data.items() if key != "resume"}).algo


def streaming() -> Iterator[Row]:
    gem, mdp = (
        LinearLearner(settings("algo=gem", "env=Baird"), problems.baird(), range(30)),
        operations.gosavi().mdp,
    )
    gem.advance(1)
    began = time.perf_counter()
    gem.advance(1_000_000)
    yield (
        "GEM, 30 × 1e6 steps, learning alone, one core",
        (seconds := time.perf_counter() - began),
        None,
        f"{seconds / 30e-3:.0f} ns a step",
    )
    theirs = peer("q_learning")[0]["seconds"]
    yield "pymdptoolbox Q-learning, 1 × 10,000 steps", theirs, None, ""
    for name, recipe in (("bounded_ac", "paper"), ("bounded_ac", "default"), ("q_learning", "default")):
        learner = TabularLearner(
            settings(f"algo={name}", "env=Gosavi", f"recipe={recipe}"), mdp.available, 0.8, range(1000)
        )
        learner.simulate(world_of(mdp), 0, 1)
        began = time.perf_counter()
        learner.simulate(world_of(mdp), 1, 10_000)
        seconds = time.perf_counter() - began
        yield (
            f"{name} ({recipe}), 1,000 × 10,000 steps, learning alone, one core",
            seconds,
            None,
            f"{theirs * 1000 / seconds:.0f} × the peer",
        )
    for command in (
        "algo=gem env=Baird runs=30",
        "algo=gem env=Baird runs=30 steps=10000000",
        "algo=bounded_ac env=Gosavi recipe=paper",
        "algo=bounded_ac env=Gosavi recipe=paper runs=1000",
        "algo=bounded_ac env=Airline",
        "algo=q_learning env=Gym env.id=Taxi-v4",
        "algo=q_learning env=Gym env.id=Blackjack-v1 steps=100000",
    ):
        yield row(f"train {command}")


def every_algo() -> Iterator[Row]:
    """Short runs, by command and through `deeprl.run`, after a first call has compiled and imported."""
    for algo in compose.choices("algo"):
        env, steps = {"td3": ("Pendulum", 10_000), "deep_bounded_ac": ("CartPole", 10_000)}.get(
            algo, ("Fork", 10_000)
        )
        call = f"deeprl.run({algo!r}, {env!r}, steps={steps}, log__progress=False)"
        called = script(
            "", f"{call}; t = time.perf_counter(); {call}; seconds, remark = time.perf_counter() - t, ''"
        )
        yield row(
            f"train algo={algo} env={env} steps={steps}", lambda _, s=called[1]: f"`deeprl.run`: {s:.1f} s"
        )


def scaling() -> Iterator[Row]:
    short = "train steps=5000 log.final_episodes=10 log.points=5"
    for more in (
        "",
        "runs=30",
        "runs=300",
        "steps=50000",
        "network=linear",
        "algo.actor.hidden=[256,256] algo.critic.hidden=[256,256]",
        "env.fast=false",
        "env=Pusher",
    ):
        yield (
            f"`{more or short}`",
            *row(f"{short.replace('steps=5000', '') if 'steps' in more else short} {more}")[1:],
        )


def mdp_files() -> Iterator[Row]:
    for states in (2, 10_000, 100_000):
        mdp = problems.random_mdp(0.99, states, 4, 4, seed=7)
        state, action = np.divmod(np.repeat(np.arange(4 * states), np.diff(mdp.offsets)), 4)
        edges = {
            "state": state,
            "action": action,
            "next_state": mdp.next_state,
            "probability": mdp.probability,
            "reward": mdp.reward,
        }
        merged = (
            pl.DataFrame(edges)
            .group_by("state", "action", "next_state")
            .agg(pl.sum("probability"), pl.mean("reward"))
        )
        merged.write_csv(f"random{states}.csv")
        yield row(f"solve random{states}.csv --discount 0.99")
    yield row("solve random100000.csv --discount 0.99 --method value")
    yield row("train algo=bounded_ac env=File env.path=random100000.csv env.discount=0.99")
    s = np.arange(2000)
    grow = pl.DataFrame(
        {
            "state": s,
            "action": 0,
            "next_state": np.minimum(s + 1, 1999),
            "probability": 0.9,
            "reward": 4 * (s == 1999),
        }
    )
    burn = grow.with_columns(next_state=pl.lit(0, pl.Int64), probability=0.1)
    cut = burn.with_columns(action=1, probability=1.0, reward=np.minimum(s, 1) + (s == 1999))
    pl.concat([grow, burn, cut], how="vertical_relaxed").write_csv("forest2000.csv")
    theirs = peer("policy_iteration", "--steps", 2000)[0]["seconds"]
    yield row(
        "solve forest2000.csv --discount 0.99", lambda _: f"pymdptoolbox, solving alone: {theirs:.1f} s"
    )


def tools() -> Iterator[Row]:
    yield row("train --help")
    yield row("train stpes=5", code=2)
    row("train steps=20000 runs=2 hydra.run.dir=run")
    for command in (
        "train resume=run steps=20100",
        "evaluate run",
        "plot run --stat iqm",
        "export run --out p.pt2",
        "export run --out p.onnx",
        "evaluate run --video v.mp4 --episodes 1",
    ):
        yield row(command)
    yield script(
        "`load_policy`, first call",
        "t = time.perf_counter(); p = deeprl.load_policy('run'); seconds = time.perf_counter() - t\n"
        "t = time.perf_counter(); [p([0.0] * 10) for _ in range(1000)]\n"
        "remark = f'{(time.perf_counter() - t) * 1e3:.0f} µs an action'",
    )


def logs() -> Iterator[Row]:
    yield row("collect env=Reacher steps=1000000 out=1e6.csv", yardsticks(1_000_000))
    header, body = Path("1e6.csv").read_bytes().split(b"\n", 1)
    with open("1e7.csv", "wb") as file:
        file.writelines([header + b"\n", *[body] * 10])
    for name in ("1e6.csv", "1e7.csv"):
        code = f"from deeprl.data.logs import read_log\nt = time.perf_counter(); log = read_log({name!r})"
        yield script(
            f"reading {name}",
            f"{code}\nseconds = time.perf_counter() - t\n"
            f"remark = f'{{log.rows.nbytes / 1e9:.2f}} GB of float32'",
        )
    Path("1e7.csv").unlink()
    row("collect env=Reacher steps=50000 out=log.csv")
    yield row("train env=Log env.path=log.csv hydra.run.dir=offline")
    yield row("evaluate offline --data log.csv")


def gpu() -> Iterator[Row]:
    for runs in (1, 128):
        updates = runs * 3000
        yield row(
            f"train device=cuda runs={runs} algo.critic.hidden=[64,64]",
            lambda t, n=updates: f"{n / t.seconds:,.0f} run-updates/s, end to end",
        )
    found, memory = peer("sb3", "--device", "cuda")
    yield "Stable-Baselines3 TD3 on the same card", found["seconds"], memory, f"return {found['return']}"


SUITES = {
    f.__name__: f
    for f in (headline, against_sb3, against_sbx, streaming, every_algo, scaling, mdp_files, tools, logs, gpu)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} (default: all but gpu)")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the bench extra")
    parser.add_argument("--sbx", nargs="*", default=["--lr 1e-3", "--lr 3e-3"], help="settings to try")
    ARGS = parser.parse_args()
    if unknown := set(ARGS.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for suite in ARGS.suites or list(SUITES)[:-1]:
            rows = [
                (what, f"{s:.3g}", f"{m / 1e9:.2f}" if m else "", remark)
                for what, s, m, remark in SUITES[suite]()
            ]
            print(f"\n### {suite}\n\n{table(['what', 'seconds', 'GB', ''], rows)}", flush=True)
