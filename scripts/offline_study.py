"""The results on logs in docs/benchmarks.md, as Markdown. Finished work is kept and reused."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import finished, job, scores, spread, table
from controllers import RULES

import deeprl
from deeprl.config import compose
from deeprl.datasets import log_files
from deeprl.datasets.collecting import collect_log
from deeprl.datasets.logger import logged
from deeprl.envs import building, samplers
from deeprl.envs.spaces import Codec
from deeprl.envs.task import Task
from deeprl.evaluation.assessment import assess
from deeprl.evaluation.episodes import Episodes
from deeprl.evaluation.estimators import ROBUST, Steps, estimate, returns_to_go
from deeprl.evaluation.tabular_fit import Moves, tabular_fit
from deeprl.finite import problems
from deeprl.nn.distributions import Normal
from deeprl.text import with_interval

NOISE = {
    "Reacher": {"trained": 0.1, "rule": 0.05, "damping": 0.2},
    "InvertedPendulum": {"trained": 0.1, "rule": 0.1},
    "Pendulum": {"trained": 0.2, "rule": 0.05},
}
EPISODES = {"Reacher": 100, "InvertedPendulum": 20, "Pendulum": 100}


def finite_trial(seed: int, episodes: int = 400) -> tuple[bool, float, float]:
    """Whether the doubly robust interval covers J; its error; and per-decision importance sampling's."""
    p = problems.random_problem(0.9, states=8, actions=3, termination=0.1, seed=seed)
    mdp, rng, rows = p.mdp, np.random.default_rng(seed), []
    edges = mdp.cumulative + np.repeat(np.arange(len(mdp.offsets) - 1), np.diff(mdp.offsets))  # pair + chance
    episode, state = np.arange(episodes), rng.choice(mdp.states, episodes, p=mdp.start)
    while len(episode):  # all episodes at once
        action = (p.behavior.cumsum(1)[state, :-1] < rng.random((len(state), 1))).sum(1)
        edge = edges.searchsorted(state * mdp.actions + action + rng.random(len(state)))
        following, over = mdp.next_state[edge], mdp.ends[edge]
        rows.append(
            (episode, np.full(len(state), len(rows)), state, action, following, over, mdp.reward[edge])
        )
        episode, state = episode[~over], following[~over]
    columns = [*map(np.concatenate, zip(*rows))]
    episode, t, s, a, s2, over, reward = (x[np.argsort(columns[0], kind="stable")] for x in columns)
    moves = Moves(s, a, reward, s2, ~over, t == 0, t.max() + 1 - t, p.interest[s])
    half = episode >= episodes // 2
    fits = [tabular_fit(moves, p.target, 0.9, seen, ~seen) for seen in (half, ~half)]
    steps = Steps(episode, reward, 0.9 * ~over, p.interest[s], p.target[s, a] / p.behavior[s, a])
    robust = estimate(steps, fits[0]._make(map(np.hstack, zip(*fits))))[ROBUST]
    sampled = np.mean(steps.interest * returns_to_go(steps.rho * reward, steps.rho * steps.discount))
    truth = p.objective(p.target)
    return robust.low <= truth <= robust.high, robust.value - truth, sampled - truth


def finite_trials(seeds: Iterable[int]) -> tuple[float, float, float]:
    """The coverage, and the two root mean squared errors."""
    covered, *errors = np.array([finite_trial(seed) for seed in seeds]).T
    return covered.mean(), *np.sqrt(np.square(errors).mean(1))


def collected(path: Path, *overrides: str) -> Path:
    if not path.exists():
        collect_log(compose.resolved(compose.compose("collect", [*overrides, f"out='{path}'"])))
    return path


def assessed(directory: Path, log: Path, run: int = 0, sabotage: bool = False) -> dict[str, Any]:
    """To sabotage a policy is to push its actions to their upper bound."""
    saved = directory / f"assessment_{run}_{sabotage}.json"
    if not saved.exists():
        policy = deeprl.load(directory, run)
        if sabotage:
            policy.policy.actor.network.mlp.output.bias.data += 5
        saved.write_text(json.dumps(assess(policy, log)))
    return json.loads(saved.read_text())


def uniform(out: Path) -> str:
    log = collected(out / "uniform.parquet", "env=Reacher")
    results = finished(out / "uniform", env="Log", env__path=log, env__id="Reacher-v5", runs=5, log__points=1)
    rows = []
    for name, sabotage in (("learned", False), ("sabotaged", True)):
        found = assessed(results.directory, log, sabotage=sabotage)
        rows.append(
            [
                name,
                *(with_interval(**e) for e in found["estimates"].values()),
                found["verdict"],
            ]
        )
    objective = scores(results, "final/objective")[0]
    truth = f"Return {spread(scores(results))}; seed 0's objective in the simulator {objective:.3g}."
    return f"{truth}\n\n{table(['policy', *found['estimates'], 'verdict'], rows)}"


def controller(out: Path, env: str, kind: str) -> Callable[[np.ndarray], np.ndarray]:
    if kind == "damping":
        return lambda obs: (-0.02 * obs[..., 6:8]).clip(-1, 1)
    if kind == "rule":
        return lambda obs: RULES[env](obs).clip(-1, 1).astype(np.float32)
    return (
        finished(
            out / f"{env}_teacher",
            env=env,
            steps=20_000 if env != "Reacher" else 50_000,
            seed=500,
            log__points=1,
            log__final_episodes=1,
        )
        .agent()
        .policy.greedy
    )


def rescaled(act: Callable[..., np.ndarray], own: Codec, task: Task) -> Callable[..., np.ndarray]:
    """A policy from a log has the logged range as its bounds, not the task's."""
    return lambda obs, u: task.codec.from_env(own.to_env(act(obs, u)[0]))[None]


def narrow(out: Path, env: str, kind: str, noise: float, seeds: range) -> list[Any]:
    """Each seed has its own log, from one controller with noise."""
    task = building.task(job(f"env={env}").env)
    clean = controller(out, env, kind)
    noisy = samplers.sampler(lambda obs: Normal(torch.from_numpy(clean(obs.numpy())), torch.tensor(noise)))
    episodes = Episodes.benchmark(task, noisy, task.time_limit, 1, EPISODES[env])
    logger, returns, kept, verdicts, false = episodes.behavior_scores(), [], 0, [], 0
    for seed in seeds:
        name = f"{env}_{kind}_{noise}_{seed}"
        if not (log := out / f"{name}.parquet").exists():
            log_files.write(log, logged(task, noisy, seed, 50_000))
        policy = finished(out / name, env="Log", env__path=log, seed=seed).agent()
        greedy = rescaled(lambda obs, _, own=policy.policy: own.greedy(obs), policy.codec, task)
        returns.append(episodes.play(greedy).returns[0])
        gain = returns[-1] - logger["return"][0]
        kept += gain.mean() + 1.96 * gain.std(ddof=1) / len(gain) ** 0.5 >= 0
        verdicts.append(assessed(out / name, log)["verdict"])
        objective = episodes.play(greedy, episodes.switch).discounted
        false += verdicts[-1] == "better" and objective.mean() <= logger["objective"].mean()
    return [
        f"{env}, {kind}, {noise}",
        f"{logger['return'].mean():.4g}",
        f"{episodes.play(lambda obs, _: clean(obs)).returns.mean():.4g}",
        spread(np.mean(returns, 1)),
        f"{kept} of {len(seeds)}",
        " / ".join(str(verdicts.count(verdict)) for verdict in ("better", "the data cannot tell", "worse")),
        false,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("finite", "uniform", *NOISE))
    parser.add_argument("--out", type=Path, default=Path("results", "logs"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.study == "finite":
        print(
            "Coverage {:.1%}; error {:.3g}, against {:.3g} for importance sampling".format(
                *finite_trials(range(1000, 1200))
            )
        )
    elif args.study == "uniform":
        print(uniform(args.out))
    else:
        header = [
            "task, controller, noise",
            "logger",
            "without noise",
            "learned",
            "no worse",
            "better / cannot tell / worse",
            "false better",
        ]
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        print(
            table(
                header, [narrow(args.out, args.study, *logger, seeds) for logger in NOISE[args.study].items()]
            )
        )
