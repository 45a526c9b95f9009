"""`summary.json`, and the table that ends a run."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from deeprl.evaluation.outcome import Outcome
from deeprl.runs import grid, storage
from deeprl.settings import Job
from deeprl.text import aligned, with_spread
from deeprl.training.learner import Plan
from deeprl.training.logbook import Logbook

SHOWN_SETTINGS, SHOWN_FAILURES = 20, 5


def _groups(runs: Sequence[dict[str, Any]], seeds: int) -> list[Sequence[dict[str, Any]]]:
    return [runs[k : k + seeds] for k in range(0, len(runs), seeds)]


def _finished(group: Sequence[dict[str, Any]], metric: str) -> list[float]:
    return [
        run["metrics"][metric] for run in group if run["status"] == "finished" and metric in run["metrics"]
    ]


def best_runs(job: Job, plan: Plan, logbook: Logbook) -> list[int]:
    """The surviving runs of the setting with the fewest diverged runs, and then the best `plan.chosen_by`."""
    values = logbook.last.get(plan.chosen_by, np.zeros(len(logbook.runs))) * (1 if plan.maximize else -1)
    alive = [k for k, failure in enumerate(logbook.failures) if failure is None and math.isfinite(values[k])]
    groups = [list(group) for _, group in groupby(alive, lambda k: k // job.runs)]
    return max(groups, key=lambda group: (len(group), values[group].mean()), default=[])


def summarize(job: Job, plan: Plan, logbook: Logbook, outcome: Outcome, step: int) -> dict[str, Any]:
    runs: list[dict[str, Any]] = []
    for k, (run, failure) in enumerate(zip(logbook.runs, logbook.failures)):
        metrics = {
            name: float(values[k]) for name, values in logbook.last.items() if math.isfinite(values[k])
        }
        runs.append({"seed": run.seed, "params": run.params, "status": "finished", "metrics": metrics})
        if failure is None:
            runs[-1] |= {name: values[k].tolist() for name, values in outcome.details.items()}
        else:
            runs[-1] |= {"status": "diverged", "failure": failure._asdict()}
    best, chosen = None, best_runs(job, plan, logbook)
    if scores := _finished([runs[k] for k in chosen], plan.score):
        best = {"params": runs[chosen[0]]["params"], "metric": plan.score, "value": float(np.mean(scores))}
        best |= {"run": chosen[0], "chosen_by": plan.chosen_by}
    metadata = {"format": storage.FORMAT, "steps": step, "curve": plan.curve, "best": best}
    metadata["costs"] = plan.controls and not plan.maximize
    return metadata | {"references": outcome.references, "notes": plan.notes, **plan.metadata, "runs": runs}


def _cell(values: Sequence[float]) -> str:
    return with_spread(values) if values else "-"


def table(job: Job, plan: Plan, summary: dict[str, Any], directory: Path) -> str:
    groups, best = _groups(summary["runs"], job.runs), summary["best"]
    seeds = f"{job.runs} seeds, mean ± deviation" if job.runs > 1 else f"seed {job.seed}"
    rows = [[f"{job.env.title}, {summary['steps']:,} steps, {seeds}", *plan.columns]]
    for k, group in enumerate(groups):
        chosen = len(groups) > 1 and best is not None and group[0]["params"] == best["params"]
        if k < SHOWN_SETTINGS or chosen:
            name = f"{job.algo.name} {grid.label(group[0]['params'])}{' (best)' * chosen}"
            rows.append([name, *(_cell(_finished(group, column)) for column in plan.columns)])
    for name, scores in summary["references"].items():
        rows.append([name, *(_cell([scores[column]] if column in scores else []) for column in plan.columns)])
    lines = [aligned(rows), *plan.notes]
    if len(groups) > 1 and best is not None and plan.chosen_by != plan.score:
        lines.append(
            f"The best setting was chosen by its last {plan.chosen_by}, on other episodes than these."
        )
    if summary["steps"] < job.steps and best is not None:
        lines.append(f"The callback stopped this run. Continue it with resume={directory}")
    failed = [(k, run) for k, run in enumerate(summary["runs"]) if run["status"] != "finished"]
    if failed:
        lines.append(f"{len(failed)} of {len(summary['runs'])} runs diverged, and are left out of the table:")
    for k, run in failed[:SHOWN_FAILURES]:
        lines.append(
            f"  run {k} (seed {run['seed']}), by step {run['failure']['step']:,}: {run['failure']['reason']}"
        )
    if plan.describe is not None and best is not None:
        more = plan.describe(best["run"], summary["runs"][best["run"]], directory)
        lines += ["", more] * bool(more)
    return "\n".join([*lines, f"Run directory: {directory}"])
