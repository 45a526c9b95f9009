"""Time every command, with its peak memory and a peer or the yardstick beside it. Use an idle machine."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import job, table
from timing import Timing, command, seconds_per_step, statement, timed

from deeprl.config import compose
from deeprl.finite import gosavi, problems
from deeprl.streaming.linear import LinearLearner
from deeprl.streaming.tabular import TabularLearner
from deeprl.streaming.world import world_of

Row = tuple[str, float, float | None, str]  # what, seconds, peak bytes, remark
Remark = Callable[[Timing], str]
UNSCORED = "log.every=1000000000 log.episodes=1 log.final_episodes=1"  # as the peers' times are


def row(line: str, *remarks: Remark, shown: str = "", **options: Any) -> Row:
    timing = command(line, **options)
    return (
        shown or f"`{line}`",
        timing.seconds,
        timing.memory,
        "; ".join(remark(timing) for remark in remarks),
    )


def peer(line: str) -> tuple[dict[str, Any], float]:
    timing = timed(Path(__file__).with_name("peers.py"), *line.split(), python=ARGS.peers, pinned=True)
    return json.loads(timing.stdout.splitlines()[-1]), timing.memory


def learning_peer(what: str, line: str) -> Row:
    found, memory = peer(line)
    return what, found["seconds"], memory, f"return {found['return']}"


@cache
def toolbox_step() -> float:
    return peer("q_learning")[0]["seconds"] / 10_000


def yardsticks(steps: float) -> Remark:
    return lambda timing: f"{timing.seconds / (steps * seconds_per_step()):.2g} yardsticks"


def toolbox(steps: float) -> Remark:
    return lambda timing: f"{steps * toolbox_step() / timing.seconds:.3g} × pymdptoolbox's steps a second"


def beside(name: str, seconds: float) -> Remark:
    return lambda _: f"{name}: {seconds:.3g} s"


def score(timing: Timing) -> str:
    return "return " + timing.stdout.splitlines()[1].split("   ", 1)[1].strip().split("   ")[0]


def estimate(timing: Timing) -> str:
    system = json.loads(
        Path(timing.stdout.rpartition("Run directory: ")[2].strip(), "system.json").read_bytes()
    )
    return f"estimated {system['estimated_bytes'] / 1e9:.2f} GB"


def headline() -> Iterator[Row]:
    yield "a yardstick of 3,000,000 steps", 3e6 * seconds_per_step(), None, ""
    yield row("train algo=cofpac env=Reacher", score)
    yield row("train recipe=paper runs=30 steps=100000", yardsticks(3e6), estimate)
    yield row("train experiment=quick_reacher runs=30", score, estimate)


def against_sb3() -> Iterator[Row]:
    yield learning_peer("Stable-Baselines3 TD3, its defaults with our discount", "sb3")
    yield row("train algo=cofpac env=Reacher", score, pinned=True)


def to_a_score() -> Iterator[Row]:
    """The time to a Reacher return of −5, on one core."""
    for seed in range(3):
        for options in ARGS.sbx:
            line = f"sbx --hidden 64 64 128 128 --points 20 --until -5 --seed {seed} {options}"
            yield learning_peer(f"SBX TD3, our sizes, seed {seed}, `{options}`", line)
        ours = f"train experiment=quick_reacher seed={seed}"
        unscored = command(f"{ours} {UNSCORED}", pinned=True).seconds
        yield row(ours, score, beside("without scoring", unscored), pinned=True)


def seconds_a_step(timing: Timing) -> float:
    """From the first logged point to the last, by the job's own clock."""
    directory = timing.stdout.rpartition("Run directory: ")[2].strip()
    steps, seconds = np.loadtxt(Path(directory, "times.csv"), delimiter=",", skiprows=2).T
    return (seconds[-1] - seconds[0]) / (steps[-1] - steps[0])


def equal_settings() -> Iterator[Row]:
    """The published updates, once a step on batches of 256, online on Pendulum, on one core."""
    for algo, width in product(("td3", "sac"), (64, 256)):
        timings = [
            peer(f"{algo} --env Pendulum-v1 --steps 10000 --hidden {width} {width} --calls {n}")
            for n in ARGS.calls
        ]
        whole, steady = (min(found[key] for found, _ in timings) for key in ("seconds", "steady"))
        yield f"{algo}, {width}-{width}, SBX", whole, timings[0][1], f"{1 / steady:,.0f} steps a second"
        ours = f"train algo={algo} recipe=paper env=Pendulum algo.batch_size=256 algo.warmup=100 algo.envs=1"
        ours += "".join(f" algo.{part}.hidden=[{width},{width}]" for part in ("actor", "critic"))
        ours += " log.episodes=1 log.final_episodes=1"
        for precision, (runs, steps) in product(
            ARGS.precisions, [(1, 10_000), (30, 800)][: 1 + (width == 64)]
        ):
            line = f"{ours} precision={precision} runs={runs} steps={steps}"
            line += f" log.every={steps // (5 if runs == 1 else 2)}"
            timing = command(line, pinned=True)
            rate = runs / seconds_a_step(timing)
            remark = f"{rate:,.0f} steps a second, {rate * steady:.2f} × SBX's"
            remark += f"; the command {whole / timing.seconds:.2f} ×" * (runs == 1)
            yield f"{algo}, {width}-{width}, ours, {runs} runs, {precision}", *timing[:2], remark


def online() -> Iterator[Row]:
    """Walker2d on one core. SBX's time is extended from 20,000 steps."""
    found, memory = peer("sac --env Walker2d-v5 --steps 20000")
    yield "SBX SAC, 300,000 steps", 300_000 * found["steady"], memory, ""
    yield row("train env=Walker2d steps=300000", score, pinned=True)


def learning_alone(what: str, advance: Callable[[int, int], None], runs: int, steps: int) -> Row:
    advance(0, 1)
    began = time.perf_counter()
    advance(1, steps)
    timing = Timing(time.perf_counter() - began, 0, "")
    return (
        f"{what}, {runs:,} × {steps:,} steps, learning alone on one core",
        *timing[:2],
        toolbox(runs * steps)(timing),
    )


def streaming() -> Iterator[Row]:
    gem = LinearLearner(job("algo=gem env=Baird").algo, problems.baird(), range(30))
    mdp = gosavi.gosavi().mdp
    yield learning_alone("GEM", lambda _, end: gem.advance(end), 30, 1_000_000)
    for recipe in ("paper", "default"):
        learner = TabularLearner(
            job(f"algo=bounded_ac env=Gosavi recipe={recipe}").algo, mdp.available, 0.8, range(1000)
        )
        simulate = partial(learner.simulate, world_of(mdp))
        yield learning_alone(f"`bounded_ac recipe={recipe}`", simulate, 1000, 10_000)
    for line, steps in {
        "algo=gem env=Baird runs=30": 3e7,
        "algo=gem env=Baird runs=300": 3e8,
        "algo=gem env=Baird runs=30 steps=10000000": 3e8,
        "algo=bounded_ac env=Gosavi recipe=paper": 1e4,
        "algo=bounded_ac env=Gosavi recipe=paper runs=1000": 1e7,
        "algo=bounded_ac env=Airline": 3e7,
        "algo=q_learning env=Gym env.id=Taxi-v4": 2e6,
    }.items():
        command(f"train {line} runs=1 steps=10")  # compiles
        yield row(f"train {line}", toolbox(steps))
    yield row("train algo=q_learning env=Gym env.id=Blackjack-v1 steps=100000", yardsticks(1e5))


def every_algo() -> Iterator[Row]:
    """By command, and through a second call of `deeprl.run`."""
    for algo in sorted({*compose.choices("algo")} - {"bc"}):
        env = {"td3": "Reacher", "deep_bounded_ac": "CartPole"}.get(algo, "Random")
        neural = hasattr(job(f"algo={algo} env={env}").algo, "agent")
        steps = 20_000 if neural else 2_000_000
        call = f"deeprl.run({algo!r}, {env!r}, log__progress=False, steps={{}})"
        called = beside("`deeprl.run`", statement(call.format(100), call.format(steps)).seconds)
        yield row(
            f"train algo={algo} env={env} steps={steps}", called, (yardsticks if neural else toolbox)(steps)
        )


def scaling() -> Iterator[Row]:
    """Changes to a short job."""
    short = "train steps=5000 algo.warmup=2000 algo.steps_per_update=16 log.final_episodes=10 log.points=5"
    for change, steps in {
        "env=Reacher": 5e3,
        "steps=50000": 5e4,
        "steps=500000": 5e5,
        "runs=30": 1.5e5,
        "runs=300": 1.5e6,
        "network=linear": 5e3,
        "algo.actor.hidden=[256,256] algo.critic.hidden=[256,256]": 5e3,
        "algo.actor.hidden=[256,256] algo.critic.hidden=[256,256] runs=30": 1.5e5,
        "env=CartPole behavior=uniform runs=30": 1.5e5,
        "env=Walker2d behavior=uniform runs=30": 1.5e5,
        "env=Walker2d behavior=uniform runs=30 env.fast=false": 1.5e5,
    }.items():
        yield row(f"{short} {change}", yardsticks(steps), estimate, shown=f"`{change}`")


def write_random_mdp(path: str, states: int) -> None:
    mdp = problems.random_mdp(0.99, states, 4, 4, seed=7)
    state, action = np.divmod(np.repeat(np.arange(4 * states), np.diff(mdp.offsets)), 4)
    edges = {name: getattr(mdp, name) for name in ("next_state", "probability", "reward")}
    pairs = pl.DataFrame({"state": state, "action": action, **edges}).group_by(
        "state", "action", "next_state"
    )
    pairs.agg(pl.sum("probability"), pl.mean("reward")).write_csv(path)


def write_forest(path: str, states: int) -> None:
    s, last = np.arange(states), states - 1
    wait = {"state": s, "action": 0, "next_state": np.minimum(s + 1, last), "probability": 0.9}
    grow = pl.DataFrame(wait | {"reward": 4 * (s == last)})
    burn = grow.with_columns(next_state=pl.lit(0, pl.Int64), probability=0.1)
    cut = burn.with_columns(action=1, probability=1.0, reward=np.minimum(s, 1) + (s == last))
    pl.concat([grow, burn, cut], how="vertical_relaxed").write_csv(path)


def mdp_files() -> Iterator[Row]:
    for states in (2, 10_000, 100_000):
        write_random_mdp(path := f"random{states}.csv", states)
        yield row(f"solve {path} --discount 0.99")
        yield row(
            f"train algo=bounded_ac env=File env.path={path} env.discount=0.99 steps=2000000",
            toolbox(2e6),
            estimate,
        )
    yield row(f"solve {path} --discount 0.99 --method value")
    for states in (2000, 5000, 100_000):
        write_forest(path := f"forest{states}.csv", states)
        theirs = [peer(f"policy_iteration --steps {states}")[0]["seconds"]] if states < 10_000 else []
        yield row(
            f"solve {path} --discount 0.99", *(beside("pymdptoolbox, solving alone", s) for s in theirs)
        )


def tools() -> Iterator[Row]:
    sb3 = peer("saved")[0]
    yield row("train --help", beside("importing Stable-Baselines3", sb3["import"]))
    yield row("train stpes=5", code=2)
    for runs in (1, 30):
        whole = command(f"train steps=10000 runs={runs} hydra.run.dir=runs{runs}").seconds
        yield row(f"train resume=runs{runs} steps=10100", beside("the run so far", whole))
        theirs = sb3["import"] + runs * (sb3["load"] + sb3["evaluate"])
        yield row(f"evaluate runs{runs}", beside("Stable-Baselines3, for the return alone", theirs))
        yield row(f"plot runs{runs} --stat iqm")
    for line in (
        "evaluate runs1 --video v.mp4 --episodes 1",
        "export runs1 --out p.pt2",
        "export runs1 --out p.onnx",
    ):
        yield row(line)
    load = "policy = deeprl.load_policy('runs30')"
    yield (
        "`load_policy` and a first action",
        *statement("", f"{load}; policy([0.0] * 10)")[:2],
        f"Stable-Baselines3: {sb3['import'] + sb3['load']:.3g} s",
    )
    acting = statement(load, "[policy([0.0] * 10) for _ in range(1000)]")
    yield "1,000 calls of that policy", *acting[:2], f"Stable-Baselines3: {sb3['1000 actions']:.3g} s"


def logs() -> Iterator[Row]:
    for env, steps in (("Hopper", 100_000), ("Reacher", 50_000), ("Reacher", 1_000_000)):
        yield row(f"collect env={env} steps={steps} out={env}{steps}.csv", yardsticks(steps))
    million = pl.read_csv("Reacher1000000.csv").cast({pl.Float64: pl.Float32})
    for name, frame in (("1e6", million), ("1e7", pl.concat([million] * 10))):
        frame.write_csv(f"{name}.csv"), frame.write_parquet(f"{name}.parquet")
        np.savez(f"{name}.npz", **{column.name: column.to_numpy() for column in frame})
        for path in (f"{name}.csv", f"{name}.parquet", f"{name}.npz"):
            size = "f'{log.rows.nbytes / 1e9:.2f} GB of float32'"
            yield (
                f"reading `{path}`",
                *statement("from deeprl.datasets.logs import read_log", f"log = read_log({path!r})", size),
            )
        yield "Polars' own `read_csv`", *statement("import polars", f"polars.read_csv('{name}.csv')")
    for path in ("Reacher50000.csv", "1e6.csv", "1e7.parquet"):
        yield row(f"train env=Log env.path={path} hydra.run.dir=from_{path}")
        yield row(f"evaluate from_{path} --data {path}", shown="`evaluate --data` on it")


def features() -> Iterator[Row]:
    """Online learning on what users bring, from start to end and for each 1,000 steps once it is learning."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    short = "steps=5000 algo.warmup=1000 log.every=2500 log.episodes=1 log.final_episodes=1"
    for change in (
        "env=Pusher",
        "env=Pusher runs=8",
        "env=Ant-v5 workers=1",
        "env=Ant-v5 workers=2",
        "env=Taxi-v4",
        "env=Airline",
        "env=Pusher algo=probes:Own",
        "env=Pusher algo=probes:Own algo.capture=true",
        "env=probes:Screen-v0 env.kwargs.side=10",
        "env=probes:Screen-v0 env.kwargs.side=64 steps=2000 log.every=500",
    ):
        yield row(
            f"train {short} {change}", lambda t: f"{1e3 * seconds_a_step(t):.2f} s", shown=f"`{change}`"
        )
    quiet = "steps=5000, algo__warmup=1000, log__points=2, log__final_episodes=1, log__progress=False"
    vector = "import gymnasium as gym; make = lambda: gym.make_vec('CartPole-v1', 16)"
    yield (
        "`deeprl.run` on a vector of CartPoles",
        *statement(vector, f"deeprl.run('cofpac', make, directory='v', {quiet})"),
    )
    for rows in (1, 1_000_000):
        setup = f"import numpy as np; x = np.zeros(({rows}, 4)); a = deeprl.load('v'); a.value(x[:1])"
        yield (
            f"`act`, `value` and `emphasis` of {rows:,} rows",
            *statement(setup, "a.act(x), a.value(x), a.emphasis(x)"),
        )
    for states in (100, 100_000):
        write_random_mdp(path := f"random{states}.csv", states)
        yield (
            f"`deeprl.solve`, {states:,} states, a horizon of 100",
            *statement("", f"deeprl.solve({path!r}, horizon=100)"),
        )
        yield row(f"solve {path} --average")
    for steps in (2000, 200_000):
        command(f"collect env=Pendulum steps={steps} out={steps}.parquet")
        yield (
            f"`deeprl.assess` of a function, {steps:,} rows",
            *statement("", f"deeprl.assess(lambda x: [-x[2]], '{steps}.parquet')"),
        )
    sweep = "train -m algo=bounded_ac,q_learning env=Gosavi,Random steps=1000 log.points=1"
    for runs in (3, 300):
        command(f"{sweep} runs={runs} hydra.sweep.dir=s{runs}")
        yield row(f"plot s{runs} --compare")


def gpu() -> Iterator[Row]:
    for runs in (1, 128):
        yield row(
            f"train device=cuda runs={runs} algo.critic.hidden=[64,64]",
            lambda t, updates=runs * 3000: f"{updates / t.seconds:,.0f} run-updates/s, end to end",
        )
    yield learning_peer("Stable-Baselines3 TD3 on the same card", "sb3 --device cuda")


LEARNERS = (headline, against_sb3, to_a_score, equal_settings, online, streaming, every_algo, scaling)
SUITES = {suite.__name__: suite for suite in (*LEARNERS, mdp_files, tools, logs, features, gpu)}
SBX = ["--lr 3e-3", "--lr 3e-3 --every 4 --tau 0.05"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} (default: all but gpu)")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the bench extra")
    parser.add_argument("--sbx", nargs="*", default=SBX, help="the peer's settings in to_a_score")
    parser.add_argument(
        "--calls", nargs="*", default=[256], help="SBX's updates to a call; the faster counts"
    )
    parser.add_argument("--precisions", nargs="*", default=["float32"], help="ours, in equal_settings")
    ARGS = parser.parse_args()
    if unknown := set(ARGS.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        command(f"train steps=100 {UNSCORED}")  # compiles
        for suite in ARGS.suites or list(SUITES)[:-1]:
            print(f"\n### {suite}\n\n{table(['what', 'seconds', 'GB', ''], [])}")
            for what, seconds, memory, remark in SUITES[suite]():
                print(
                    f"| {what} | {seconds:.3g} | {f'{memory / 1e9:.2f}' if memory else ''} | {remark} |",
                    flush=True,
                )
