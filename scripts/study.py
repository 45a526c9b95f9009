"""The learning results in docs/benchmarks.md, as Markdown. Finished runs are kept and reused."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import finished, interval, scores, spread, table

from deeprl.finite import problems

TUNING_SEED = 1000  # reported seeds start at 0
FINAL_ONLY = {"log__points": 1, "log__episodes": 1}


def breakout(out: Path, only: list[str]) -> str:
    """MinAtar's Breakout, from the `bench` extra, with the default encoder and without one."""
    import minatar.gym

    minatar.gym.register_envs()
    rows = []
    for encoder in only or ("auto", "flatten"):
        given = {"env": "MinAtar/Breakout-v1", "steps": 100_000, "runs": 3, "algo__encoder": encoder}
        returns = scores(finished(out / encoder, **given, **FINAL_ONLY))
        rows.append([encoder, spread(returns), f"{returns.min():.4g}"])
    return table(["algo.encoder", "return", "worst seed"], rows)


def forks(out: Path, only: list[str]) -> str:
    rows = []
    for env, prefix in (("Fork", "linear_"), ("Fork", ""), ("ContinuousFork", "")):
        algos = (f"{prefix}cofpac", f"{prefix}offpac")
        runs = [finished(out / f"{env}_{algo}", algo=algo, env=env, runs=30) for algo in algos]
        rows.append([f"{env}, {'streaming' if prefix else 'PyTorch'}", *(spread(scores(x)) for x in runs)])
    return table(["J, 30 seeds", "COF-PAC", "Off-PAC"], rows)


def devices(out: Path, only: list[str]) -> str:
    """Under a fixed policy: the worst state's bias in m, and in m / E[m], which is what the actor uses."""
    plain = {
        "algo__weighting__discount": None,
        "algo__weighting__normalize": False,
        "algo__weighting__width": None,
    }
    variants = {
        "none": {},
        "normalised ρ": {"algo__weighting__normalize": True},
        "emphasis discount 0.9": {"algo__weighting__discount": 0.9},
        "widened policy (0.3)": {"algo__weighting__width": 0.3},
    }
    continuous = problems.continuous_fork()
    density = np.exp(-0.5 * (continuous.action_grid / 0.75) ** 2)  # std 0.15, with bounds of 5
    cases = {
        "Fork": (problems.fork(), None, {"experiment": "emphasis_fork"}),
        "Baird": (problems.baird(), None, {"experiment": "emphasis_baird"}),
        "ContinuousFork": (
            continuous,
            np.tile(density / density.sum(), (3, 1)),
            {
                "env": "ContinuousFork",
                "algo__actor__lr": 0,
                "algo__actor__last_scale": 0,
                "algo__actor__std": 0.15,
            },
        ),
    }
    rows = []
    for k, (name, change) in enumerate(variants.items()):
        rows.append([name])
        for env, (problem, pi, given) in cases.items():
            results = finished(out / f"{env}_{k}", runs=4, **given, **plain | change)
            m = np.array([run["emphasis"] for run in results["runs"]])
            truth = problem.emphasis(problem.target if pi is None else pi)
            shape = (m / (m @ problem.d)[:, None]).mean(0) / (truth / (truth @ problem.d))
            rows[-1].append(f"{abs(m.mean(0) / truth - 1).max():.1%} / {abs(shape - 1).max():.1%}")
    return table(["device (level / shape)", *cases], rows)


def prediction(out: Path, only: list[str]) -> str:
    """Baird with π(solid) = 0.05, at the step sizes 0.1 / 2^k that suit the released code."""
    exponents = {"original": (6, 16), "one_hot": (4, 15), "zero_hot": (6, 14), "aliased": (6, 16)}
    rows = []
    for algo, recipe in (("gem_etd", "default"), ("gem_etd", "paper"), ("etd", "default")):
        rows.append([f"`algo={algo} recipe={recipe}`"])
        for features, ks in exponents.items():
            given = {"env__features": features, "env__solid": 0.05, "algo__lr": 0.1 / 2 ** ks[algo == "etd"]}
            errors = scores(
                finished(
                    out / f"{algo}_{recipe}_{features}",
                    algo=algo,
                    env="Baird",
                    recipe=recipe,
                    runs=30,
                    **given,
                )
            )
            rows[-1].append(f"{errors.mean():.3g} ({np.median(errors):.3g})")
    return table(["mean (median)", *exponents], rows)


def tabular(out: Path, only: list[str]) -> str:
    def run(name: str, **given: Any) -> Any:
        return finished(out / name, algo="bounded_ac", **given)

    rows = []
    for recipe in ("paper", "default"):
        results = run(recipe, env="Gosavi", recipe=recipe, runs=1000)
        values = np.array([x["values"] for x in results["runs"]])
        error = np.median(abs(values / [384.3333, 432.6667] - 1).max(1))
        optimal = np.mean(scores(results, "eval/regret") == 0)
        found = f"optimal in {optimal:.1%}; V = {', '.join(map(spread, values.T))}"
        rows.append(
            [f"Gosavi, `recipe={recipe}`, 1,000 seeds", f"{found}; median worst-state error {error:.2%}"]
        )
    for average in (True, False):
        regret = scores(
            run(f"smdp_{average}", env="GosaviSMDP", env__average=average, runs=1000), "eval/regret"
        )
        rows.append(
            [
                f"GosaviSMDP, {'average' if average else 'discounted'}, 1,000 seeds",
                f"optimal in {np.mean(regret == 0):.1%}",
            ]
        )
    for discount in (0.9, 0.99):
        shares = []
        for seed, scale in enumerate(np.logspace(-3, 6, 10).tolist()):
            problem = {
                "env__states": 50,
                "env__actions": 5,
                "env__discount": discount,
                "env__reward_scale": scale,
            }
            results = run(f"random_{discount}_{seed}", env="Random", env__seed=seed, runs=4, **problem)
            shares += list(
                1 - scores(results, "eval/regret") / results["references"]["random policy"]["eval/regret"]
            )
        rows.append(
            [
                f"10 random MDPs, γ = {discount}, 4 seeds each",
                f"{np.mean(shares):.2%} of the optimum's gain; worst {min(shares):.2%}",
            ]
        )
    revenue = scores(run("airline", env="Airline", runs=6))
    rows.append(["Airline, 6 seeds", f"revenue {revenue.mean():,.0f} ± {revenue.std(ddof=1):.0f}"])
    return table(["problem", "result"], rows)


SMALL = {
    "env": "Reacher",
    "steps": 30_000,
    "algo__steps_per_update": 28,
    "algo__critic__hidden": [64, 64],
    "log__final_episodes": 50,
}
ABLATIONS: dict[str, tuple[dict[str, Any], list[float]]] = {
    "Reacher, linear actor": (SMALL | {"algo__actor__hidden": []}, [0.004, 0.012]),
    "Reacher, actor blind to velocity": (
        SMALL | {"algo__actor__columns": [0, 1, 2, 3, 4, 5, 8, 9]},
        [0.004, 0.012],
    ),
    "Reacher, 8-unit actor, skewed behaviour": (
        SMALL
        | {"algo__actor__hidden": [8], "behavior": "gaussian", "behavior__mean": 0.1, "behavior__std": 0.4},
        [0.004, 0.012],
    ),
    "ContinuousFork (J)": ({"env": "ContinuousFork"}, [0.001, 0.004]),
}


def ablation(out: Path, only: list[str]) -> str:
    """Every algorithm picks its actor's step size on two tuning seeds, and is then run on ten others."""
    algos, rows = ("cofpac", "ace", "offpac", "td3"), []
    for name in only or ABLATIONS:
        given, rates = ABLATIONS[name]
        rows.append([name])
        for algo in algos:
            common = {"algo": algo, **given, **FINAL_ONLY}
            tuning = finished(
                out / name / f"{algo}_tuning", runs=2, seed=TUNING_SEED, algo__actor__lr=rates, **common
            )
            results = finished(out / name / algo, runs=10, **tuning["best"]["params"], **common)
            rows[-1].append(interval(scores(results)))
    return table(["setting", "COF-PAC", "ACE", "Off-PAC", "TD3"], rows)


STUDIES: dict[str, Callable[[Path, list[str]], str]] = {
    study.__name__: study for study in (breakout, forks, devices, prediction, tabular, ablation)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("only", nargs="*", help="rows of `breakout` or `ablation` (default: all)")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    print(STUDIES[args.study](args.out / args.study, args.only))
