"""Regenerate every figure and table of both papers, and set each claim beside our result."""

import argparse
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from common import finished, interval, scores, spread, table
from matplotlib.figure import Figure

import deeprl
from deeprl.command import as_command
from deeprl.envs import behaviors, building
from deeprl.evaluation.episodes import Episodes
from deeprl.report import curves, figures
from deeprl.runs import grid
from deeprl.runs.directory import read_job

FEATURES = ("original", "one_hot", "zero_hot", "aliased")
OPTIMUM = np.array([384.3333, 432.6667])  # of Gosavi's MDP


class Reproduction:
    def __init__(self, out: Path, quick: bool) -> None:
        self.out, self.quick = out, quick
        self.claims: list[tuple[str, str, str]] = []
        self.sections: list[str] = []

    def run(self, name: str, experiment: str, quick_steps: int, **overrides: Any) -> deeprl.Results:
        if self.quick:
            overrides |= {"runs": 2, "steps": quick_steps, "log__final_episodes": 10}
        return finished(self.out / "runs" / name, experiment=experiment, **overrides)

    def claim(self, claim: str, ours: str, holds: bool) -> None:
        self.claims.append((claim, ours, "yes" if holds else "**no**"))

    def section(self, title: str, figure: Figure, name: str, *text: str) -> None:
        figure.savefig(self.out / name, dpi=100)
        self.sections += [f"## {title}", f"![{title}]({name})", *text]


def curve(results: deeprl.Results, metric: str) -> curves.Curve:
    """Of the runs with the best setting."""
    chosen = [k for k, run in enumerate(results["runs"]) if run["params"] == results["best"]["params"]]
    rows = curves.read_rows(results.directory, metric)
    return curves.to_curve(rows[np.isin(rows[:, 0], chosen)])


def panels(rows: int, columns: int, width: float = 3.6) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width * columns, 0.8 * width * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def emphasis(r: Reproduction) -> None:
    (figure, axes), rows, wins = panels(2, 4), [], 0
    for line, (solid, steps) in zip(axes, ((0.1, 1_000_000), (0.3, 2_000_000))):
        given = {"env__solid": solid, "steps": steps}
        trace = r.run(f"followon_{solid}", "paper_emphasis", 50_000, algo="followon", **given)
        rows.append([solid])
        for ax, features in zip(line, FEATURES):
            gem = r.run(f"gem_{solid}_{features}", "paper_emphasis", 50_000, env__features=features, **given)
            bands = {"follow-on trace": curve(trace, "error/emphasis"), "GEM": curve(gem, "error/emphasis")}
            figures.draw(ax, {name: curves.band(c) for name, c in bands.items()}, "error/emphasis")
            ax.set(title=f"{features}, π(solid) = {solid}", yscale="linear", ylim=(0, 160))
            rows[-1].append(spread(scores(gem)))
            wins += scores(gem).mean() < scores(trace).mean()
        rows[-1].append(spread(scores(trace)))
    r.claim(
        "GEM approximates the emphasis better than the follow-on trace", f"in {wins} of 8 settings", wins == 8
    )
    errors = table(["π(solid)", *FEATURES, "follow-on trace"], rows)
    r.section(
        "Emphasis on Baird", figure, "emphasis.png", "Mean absolute error over the last 1,000 steps.", errors
    )


def prediction(r: Reproduction) -> None:
    (figure, axes), rows, wins = panels(2, 4), [["GEM-ETD(0)"], ["ETD(0)"]], 0
    for top, bottom, features in zip(*axes, FEATURES):
        runs = [
            r.run(f"{a}_{features}", "paper_prediction", 5000, algo=a, env__features=features)
            for a in ("gem_etd", "etd")
        ]
        figures.draw(
            top, {row[0]: curves.band(curve(x, "error/value")) for row, x in zip(rows, runs)}, "error/value"
        )
        top.set(title=features, yscale="linear", ylim=(0, 130))
        for row, results in zip(rows, runs):
            row.append(f"{spread(scores(results))} ({grid.label(results['best']['params'])})")
            rates = np.array([run["params"]["algo.lr"] for run in results["runs"]])
            errors = np.array(
                [
                    x["metrics"]["error/value_average"] if x["status"] == "finished" else np.inf
                    for x in results["runs"]
                ]
            )
            bottom.semilogx(
                np.unique(rates), [min(errors[rates == rate].mean(), 1e3) for rate in np.unique(rates)], ".-"
            )
        bottom.set(xlabel="step size", ylabel="error/value_average", ylim=(0, 130))
        wins += scores(runs[0]).mean() < scores(runs[1]).mean()
    r.claim("GEM-ETD evaluates the policy better than ETD", f"with {wins} of 4 feature sets", wins == 4)
    text = "Root mean squared value error, averaged over training, at the best of 20 step sizes."
    r.section("GEM-ETD against ETD on Baird", figure, "prediction.png", text, table(["", *FEATURES], rows))


def zero_torque(results: deeprl.Results) -> dict[str, float]:
    job = read_job(results.directory)
    task = building.task(job.env)
    with closing(
        Episodes.benchmark(task, behaviors.uniform(task), 50, 1, job.log.final_episodes)
    ) as episodes:
        objective = episodes.play(lambda obs, u: 0 * u, episodes.switch).discounted.mean()
        return {"objective": objective, "return": episodes.play(lambda obs, u: 0 * u).returns.mean()}


def reacher(r: Reproduction, extra_curves: bool) -> None:
    runs = {
        f"{name}, released recipe": r.run(f"reacher_{a}", "paper_reacher", 4000, algo=a)
        for name, a in (("COF-PAC", "cofpac"), ("ACE", "ace"))
    }
    if extra_curves:
        runs["TD3, published settings"] = r.run(
            "reacher_td3", "paper_reacher", 2000, algo="td3", steps=50_000
        )
        runs["COF-PAC, our default"] = r.run("reacher_default", "default_reacher", 6000)
    (figure, axes), still = panels(1, 2, 5.5), zero_torque(runs["COF-PAC, released recipe"])
    for ax, score, low in zip(axes[0], ("objective", "return"), (-16, -25)):
        bands = {name: curves.band(curve(results, f"eval/{score}")) for name, results in runs.items()}
        figures.draw(ax, bands, f"eval/{score}", {"zero torque": still[score]})
        ax.set(xlim=(0, 4000 if r.quick else 50_000), ylim=(low, 0), ylabel=score)
    objectives = [curve(results, "eval/objective") for results in runs.values()]
    rows = [
        [
            name,
            *(
                spread(c.values[:, c.steps == step]) if step in c.steps else "-"
                for step in (10_000, 25_000, 50_000)
            ),
        ]
        + [f"{results['steps']:,}", spread(scores(results, "final/objective")), spread(scores(results))]
        for (name, results), c in zip(runs.items(), objectives)
    ]
    rows.append(["zero torque", "", "", "", "", f"{still['objective']:.3g}", f"{still['return']:.3g}"])
    cofpac, ace = (c.values[:, c.steps <= 50_000].mean() for c in objectives[:2])
    r.claim(
        "COF-PAC controls Reacher better than ACE",
        f"mean objective {cofpac:.3g} against {ace:.3g}",
        cofpac > ace,
    )
    header = ["", "objective at 10,000", "at 25,000", "at 50,000", "steps", "final objective", "final return"]
    text = "The papers' curves use Reacher-v4, and our default Reacher-v5. Final scores use 100 episodes."
    r.section("Reacher", figure, "reacher.png", text, table(header, rows))


def gosavi(r: Reproduction) -> None:
    readings = {
        "explore among all actions": {},
        "explore among the others, as written": {"algo__explore__among": "others"},
        "our default": {"recipe": "default"},
    }
    runs = {
        name: r.run(f"gosavi_{k}", "paper_gosavi", 10_000, **more)
        for k, (name, more) in enumerate(readings.items())
    }
    figure, axes = panels(1, 2, 5.5)
    for state, ax in enumerate(axes[0]):
        bands = {name: curves.band(curve(results, f"value/{state + 1}")) for name, results in runs.items()}
        figures.draw(ax, bands, f"V({state + 1})", {"optimum": OPTIMUM[state]})
    values = [np.array([run["values"] for run in results["runs"]]) for results in runs.values()]
    rows = [
        ["Table 1, dynamic programming", 384.3288, 432.6622],
        ["Table 1, bounded actor-critic", 355.7634, 376.2387],
    ]
    rows += [[name, *map(spread, v.T)] for name, v in zip(runs, values)]
    optimal = np.mean(
        [run["policy"] == [1, 0] for results in list(runs.values())[:2] for run in results["runs"]]
    )
    r.claim("The bounded actor-critic finds the optimal policy", f"in {optimal:.0%} of runs", optimal >= 0.99)
    for name, v in list(zip(runs, values))[:2]:
        fits = (abs(v.mean(0) - rows[1][1:]) < 2 * v.std(0, ddof=1)).all()
        r.claim(f"Table 1's values, to two deviations ({name})", ", ".join(map(spread, v.T)), fits)
    r.section("Gosavi's Table 1 and Figures 2 and 3", figure, "gosavi.png", table(["", "V(1)", "V(2)"], rows))


def airline_rule(r: Reproduction) -> None:
    """Not from either paper: it joins the algorithm of one to the application of the other."""
    names = {"cofpac": "COF-PAC", "ace": "ACE", "offpac": "Off-PAC"}
    runs = {name: r.run(f"rule_{a}", "airline_rule", 8000, algo=a, runs=10) for a, name in names.items()}
    figure, axes = panels(1, 1, 6)
    bands = {name: curves.band(curve(results, "eval/objective")) for name, results in runs.items()}
    figures.draw(axes[0, 0], bands, "revenue")
    axes[0, 0].set(ylim=(25_000, 28_000))
    revenues = table(list(runs), [[interval(scores(results)) for results in runs.values()]])
    text = "The exact revenue of a logistic rule of fare and time, from random acceptances; 10 seeds."
    r.section("A simple rule for the airline", figure, "airline_rule.png", text, revenues)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="default: results/reproduction, or results/quick")
    parser.add_argument("--quick", action="store_true", help="two seeds and few steps, to check the pipeline")
    parser.add_argument(
        "--papers-only", action="store_true", help="leave out TD3, the default recipe and the airline"
    )
    args = parser.parse_args()
    out = args.out or Path("results", "quick" if args.quick else "reproduction")
    out = out / "quick" if args.out and args.quick else out
    r = Reproduction(out, args.quick)
    emphasis(r)
    prediction(r)
    gosavi(r)
    reacher(r, not args.papers_only)
    if not args.papers_only:
        airline_rule(r)
    size = (
        "Two seeds and few steps: too little to test a claim."
        if args.quick
        else "30 seeds; mean ± deviation."
    )
    claims = table(["claim", "our result", "holds"], r.claims)
    (out / "report.md").write_text("\n\n".join(["# Reproduction", size, claims, *r.sections]) + "\n", "utf-8")
    print(f"{size}\n{claims}\nWrote {out / 'report.md'}")


if __name__ == "__main__":
    with as_command():
        main()
