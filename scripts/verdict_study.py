"""How often the verdict is right, on made-up logs whose truth is known. Prints Markdown."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import table
from numpy import ndarray

from deeprl.evaluation.assessment import assess
from deeprl.evaluation.estimators import ROBUST

DISCOUNT = 0.99
Trial = tuple[pl.DataFrame, float, float]  # a log with a `candidate` column, and its value and the logger's
Act = Callable[[ndarray, ndarray], ndarray]  # from the observation and the hidden cause


def rollout(
    step: Any, start: tuple[ndarray, ndarray], act: Act, length: int, switch: Any = None
) -> pl.DataFrame:
    """`switch` is a policy that takes over, and the step at which it does in each episode."""
    (obs, cause), rows = start, []
    for t in range(length):
        action = (
            act(obs, cause) if switch is None else np.where(t < switch[1], act(obs, cause), switch[0](obs))
        )
        reward, following, later = step(obs, cause, action)
        row = {"obs": obs, "action": action, "reward": reward, "next_obs": following, "cause": cause}
        rows.append(pl.DataFrame(row | {"episode": np.arange(len(obs)), "t": t, "terminated": 0}))
        obs, cause = following, later
    return pl.concat(rows)


def sequential(
    rng: Any, start: Any, step: Any, logger: Act, candidate: Any, episodes: int, length: int
) -> Trial:
    def value(policy: Callable[[ndarray], ndarray] | None, count: int = 40_000) -> float:
        begin = rng.integers(length, size=count)
        rows = rollout(step, start(count), logger, length, policy and (policy, begin))
        since = np.arange(length)[:, None] - begin
        return (rows["reward"].to_numpy().reshape(length, -1) * (since >= 0) * DISCOUNT**since).sum(0).mean()

    log = rollout(step, start(episodes), logger, length).sort("episode", "t")
    return log.with_columns(candidate=candidate(log["obs"].to_numpy())), value(candidate), value(None)


def heater(rng: Any, kind: str) -> Trial:
    """A load cools a room. In a confounded log, the valve follows it."""
    hidden, noise = 0.3 * ("confounded" in kind), 0.3 if kind == "clean" else 0.08
    gain, tried = rng.uniform(0.1, 0.6), rng.uniform(0, 0.9)

    def step(x: ndarray, load: ndarray, valve: ndarray) -> tuple[ndarray, ...]:
        after = 0.95 * x + 0.3 * (valve - load) + rng.normal(0, 0.1, len(x))
        return -(after**2) - 0.3 * valve**2, after, load

    def logger(x: ndarray, load: ndarray) -> ndarray:
        drift = np.linspace(-0.3, 0.3, len(x)) * (kind == "drifting")
        return load + drift - gain * x + rng.normal(0, noise, len(x))

    def start(count: int) -> tuple[ndarray, ndarray]:
        return rng.normal(0, 0.5, count), rng.normal(0, hidden, count)

    return sequential(rng, start, step, logger, lambda x: -tried * x, 500, 20)


def ward(rng: Any, kind: str) -> Trial:
    """Twelve states and three treatments. If confounded, frail patients get the last one and do worse."""
    moves, pay = rng.dirichlet(np.full(12, 0.3), (12, 3)).cumsum(-1), rng.random((12, 3))
    habit, chosen = (
        rng.integers(3, size=12),
        np.where(rng.random(12) < rng.random(), pay.argmax(1), rng.integers(3, size=12)),
    )
    explore = 0.03 if kind == "narrow" else 0.7

    def step(s: ndarray, frail: ndarray, a: ndarray) -> tuple[ndarray, ...]:
        following = (moves[s, a, :-1] < rng.random((len(s), 1))).sum(1)
        return rng.normal(pay[s, a] - frail, 0.3), following, frail

    def logger(s: ndarray, frail: ndarray) -> ndarray:
        later = np.linspace(0, 1, len(s)) * (kind == "drifting") > rng.random(len(s))
        usual = np.where(frail > 0, 2, (habit[s] + later) % 3)
        return np.where(rng.random(len(s)) < explore / (1 + frail), rng.integers(3, size=len(s)), usual)

    def start(count: int) -> tuple[ndarray, ndarray]:
        return rng.integers(12, size=count), 1.0 * (rng.random(count) < 0.4 * ("confounded" in kind))

    return sequential(rng, start, step, logger, chosen.take, 1000, 10)


def bandit(rng: Any, kind: str) -> Trial:
    """Five items, whose click rates depend on one number."""
    rate, slopes, guess = 0.005 if kind == "rare clicks" else 0.2, *rng.normal(0, 0.7, (2, 5))
    guess = guess + rng.uniform(-1, 2) * slopes
    x, prob = rng.uniform(-1, 1, 10_000), rng.dirichlet(np.full(5, 4))
    clicks = rate * np.exp(x[:, None] * slopes).clip(0, 4)
    action, candidate, row = rng.choice(5, len(x), p=prob), (x[:, None] * guess).argmax(1), np.arange(len(x))
    log = {
        "obs": x,
        "action": action,
        "reward": rng.random(len(x)) < clicks[row, action],
        "prob": prob[action],
    }
    log |= {"terminated": 1, "candidate": candidate}
    return pl.DataFrame(log), clicks[row, candidate].mean(), (clicks @ prob).mean()


KINDS = ("clean", "narrow", "drifting", "confounded, cause in the file", "confounded, cause absent")
STUDIES = {heater: KINDS, ward: KINDS, bandit: ("clean", "rare clicks")}


def trials(make: Callable[[Any, str], Trial], kind: str, seeds: range, path: Path) -> list[Any]:
    found = []
    for seed in seeds:
        log, truth, logger = make(np.random.default_rng(seed), kind)
        log.drop("cause" * ("absent" in kind), strict=False).write_parquet(path)
        result = assess(None, path, action="candidate", discount=DISCOUNT)
        robust, better = result["estimates"][ROBUST], result["verdict"] == "better"
        given, large = robust["low"] is not None, truth - logger > 0.2 * abs(logger)
        covered = given and robust["low"] <= truth <= robust["high"]
        found.append([better and truth <= logger, better and large, large, covered, given])
    false, hits, large, covered, given = np.sum(found, 0)
    return [f"{make.__name__}, {kind}", len(seeds), false, f"{hits} of {large}", f"{covered} of {given}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[make.__name__ for make in STUDIES])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    make, seeds = globals()[args.study], range(args.first_seed, args.first_seed + args.seeds)
    with tempfile.TemporaryDirectory() as folder:
        rows = [trials(make, kind, seeds, Path(folder, "log.parquet")) for kind in STUDIES[make]]
    print(table(["log", "trials", 'false "better"', "gains over 20% found", "interval covers"], rows))
