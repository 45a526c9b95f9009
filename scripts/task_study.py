"""The results on Gymnasium's tasks in docs/benchmarks.md, as Markdown. Finished runs are kept and reused."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import finished, interval, scores, spread, table

import deeprl

SMALL = {  # the steps, and the return that counts as solved
    "CartPole-v1": (50_000, 475),
    "Acrobot-v1": (50_000, -90),
    "Pendulum-v1": (50_000, -160),
    "InvertedPendulum-v5": (50_000, 950),
    "MountainCarContinuous-v0": (50_000, 90),
    "Reacher-v5": (50_000, -4.2),
    "MountainCar-v0": (150_000, -120),
    "LunarLander-v3": (150_000, 230),
    "LunarLanderContinuous-v3": (150_000, 230),
    "BipedalWalker-v3": (300_000, 280),
}
SAC = {"HalfCheetah-v5": 11_321, "Hopper-v5": 2787, "Walker2d-v5": 4536, "Ant-v5": 5734, "Humanoid-v5": 4826}
FIXED: dict[str, dict[str, Any]] = {
    "Reacher": {"runs": 10},
    "Pendulum": {},
    "HalfCheetah": {"steps": 1_000_000, "log__final_episodes": 10},
}
WITHOUT: dict[str, dict[str, Any]] = {
    "emphasis": {"algo": "offpac"},
    "Muon": {
        f"algo__{part}__{key}": x
        for part in ("actor", "critic")
        for key, x in (("optimizer", "adam"), ("lr", 0.001))
    },
    "categorical-critic": {"algo__critic__bins": 0},
    "n-step-targets": {"algo__critic__n_step": 1},
    "scaling-by-return": {"algo__scale_by_return": False},
    "recency": {"algo__recency": False},
    "tuned-temperature": {"algo__actor__entropy_lr": 0, "algo__actor__entropy": 0.001},
}
WALKING = {"env": "Walker2d-v5", "steps": 100_000, "runs": 5, "log__final_episodes": 10}


def trained(args: argparse.Namespace, name: str, **given: Any) -> deeprl.Results:
    episodes = 100 if "Reacher" in name or "Pendulum" in name.split("-") else 50
    scoring = {"log__points": 5, "log__episodes": 1, "log__final_episodes": episodes}
    given = {"runs": args.runs} | scoring | given
    return finished(args.out / f"{name}_{given['runs']}", **given)


def ess(results: deeprl.Results) -> str:
    return f"{scores(results, 'emphasis/ess').mean():.2f}"


def small(args: argparse.Namespace) -> str:
    """Scores are normalised so that a random policy has 0, and a solved task 1."""
    rows, gaps = [], []
    for env in args.only or SMALL:
        steps, solved = SMALL[env]
        found = [trained(args, f"{env}_{algo}", algo=algo, env=env, steps=steps) for algo in args.algos]
        rows.append([env, f"{steps:,}", *(spread(scores(x)) for x in found), ess(found[0])])
        random = found[0]["references"]["random policy"]["final/return"]
        gaps += [*(scores(found[0]) - scores(found[-1])) / (solved - random)]
    gap = f"\n\nThe first less the last, normalised: {interval(np.array(gaps))}" * (len(args.algos) > 1)
    return table(["task", "steps", *args.algos, "effective sample size"], rows) + gap


def mujoco(args: argparse.Namespace) -> str:
    rows, shares = [], []
    for env in args.only or SAC:
        results = trained(args, f"{env}_{args.steps}", env=env, steps=args.steps, log__final_episodes=10)
        shares.append(scores(results).mean() / SAC[env])
        rows.append([env, spread(scores(results)), f"{shares[-1]:.2f}", ess(results)])
    return table(
        ["task", "return", "SAC share", "effective sample size"],
        [*rows, ["mean", "", f"{np.mean(shares):.2f}", ""]],
    )


def uniform(args: argparse.Namespace) -> str:
    rows = []
    for name in args.only or FIXED:
        results = trained(args, f"uniform_{name}", **{"env": name, "behavior": "uniform"} | FIXED[name])
        returns, objective = scores(results), spread(scores(results, "final/objective"))
        rows.append(
            [name, f"{results['steps']:,}", len(returns), spread(returns), f"{returns.min():.4g}", objective]
        )
    return table(["task", "steps", "seeds", "return", "worst seed", "objective"], rows)


def ablation(args: argparse.Namespace) -> str:
    """Actions are held only until a task gives signals, which Walker2d does at once."""
    rows = []
    for name in args.only or ["nothing", *WITHOUT, "holding"]:
        task = (
            {"env": "MountainCarContinuous-v0", "steps": 50_000, "behavior__hold": 0}
            if name == "holding"
            else WALKING
        )
        results = trained(args, f"without_{name}", **task | WITHOUT.get(name, {}))
        rows.append([name, task["env"], spread(scores(results))])
    return table(["without", "task", "return"], rows)


def precision(args: argparse.Namespace) -> str:
    """Products of bfloat16 are summed in float32 and rounded, as the hardware does it, so any CPU will do."""
    bmm, rows = torch.bmm, []
    torch.bmm = lambda a, b: bmm(a.float(), b.float()).to(a.dtype)
    for name, metric, given in (
        ("uniform_Reacher", None, {"env": "Reacher", "runs": 10}),
        ("without_nothing", None, WALKING),
        ("fork_emphasis", "error/emphasis", {"experiment": "emphasis_fork", "runs": 10}),
    ):
        both = trained(args, name, **given), trained(args, f"{name}_bfloat16", precision="bfloat16", **given)
        rows.append([name, *(interval(scores(results, metric)) for results in both)])
    return table(["", "float32", "bfloat16"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("small", "mujoco", "uniform", "ablation", "precision"))
    parser.add_argument("only", nargs="*", help="rows of the study (default: all)")
    parser.add_argument("--algos", nargs="*", default=["cofpac", "offpac"], help="for `small`")
    parser.add_argument("--steps", type=int, default=300_000, help="for `mujoco`")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results", "tasks"))
    arguments = parser.parse_args()
    print(globals()[arguments.study](arguments))
