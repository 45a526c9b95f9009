"""Methods compared across tasks, by their runs' last scores on a common scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from numpy import ndarray

from deeprl.errors import UserError
from deeprl.report import aggregates
from deeprl.report.groups import Methods, Part, read_summary
from deeprl.text import abridged, with_interval, with_spread

LOWER_IS_BETTER = ("error/", "loss/", "eval/regret")
Range = tuple[float, float]  # the scores that become 0 and 1


@dataclass
class Task:
    """`scores` has each method's runs, in the task's own units."""

    metric: str
    scores: dict[str, ndarray]
    range: Range

    def normalised(self, method: str) -> ndarray:
        zero, one = self.range
        return (self.scores[method] - zero) / (one - zero)


def _last_values(parts: Sequence[Part], summaries: Mapping, metric: str) -> ndarray:
    """NaN for a run that diverged."""
    values = []
    for directory, runs in parts:
        for run in (summaries[directory]["runs"][k] for k in runs):
            if run["status"] == "finished" and metric not in run["metrics"]:
                raise UserError(f"{directory} has no {metric}: give a --metric that all runs have")
            values.append(run["metrics"][metric] if run["status"] == "finished" else np.nan)
    return np.array(values)


def _task(name: str, methods: Methods, metric: str | None, given: Range | None, notes: list[str]) -> Task:
    summaries = {
        d: read_summary(d) for d in dict.fromkeys(p.directory for ps in methods.values() for p in ps)
    }
    if not (scored := [summary for summary in summaries.values() if summary["best"]]):
        raise UserError(f"every run on {name} diverged, so there is nothing to compare")
    # Format 1 does not say whether an MDP has costs, but a regret needs no sign.
    unsigned = any("costs" not in s and "eval/regret" in s["runs"][0]["metrics"] for s in scored)
    metric = metric or ("eval/regret" if unsigned else scored[0]["best"]["metric"])
    sign = -1 if metric.startswith(LOWER_IS_BETTER) or any(s.get("costs") for s in scored) else 1
    scores = {method: _last_values(parts, summaries, metric) for method, parts in methods.items()}
    every = np.concatenate([*scores.values()])
    references = [(label, x[metric]) for s in scored for label, x in s["references"].items() if metric in x]
    random = [x for label, x in references if label == "random policy"]
    random = random or [x for label, x in references if label == "behaviour policy"]
    worst = sign * np.nanmin(sign * np.append(every, given[:1] if given else random))
    if diverged := np.isnan(every).sum():
        notes.append(f"On {name}, {diverged} diverged runs count as the worst score, {worst:g}.")
    scores = {method: np.where(np.isnan(x), worst, x) for method, x in scores.items()}
    best = sign * max(sign * x.mean() for x in scores.values())
    zero = float(np.mean(random)) if random and sign * (best - np.mean(random)) > 0 else worst
    # Where all runs score the same, all are the best.
    return Task(metric, scores, given or (zero if zero != best else best - sign, best))


class Comparison:
    """Of the methods that ran on every task.

    Args:
        metric: the default is each task's own score.
        ranges: by task. By default 0 is the score of the random policy, or else of the behaviour policy or
            the worst run, and 1 is the best method's mean.
    """

    def __init__(
        self, groups: Mapping[str, Methods], metric: str | None, ranges: Mapping[str, Range]
    ) -> None:
        for name, (zero, one) in ranges.items():
            if name not in groups:
                raise UserError(f"--range names {name}, but the tasks are {abridged([*groups])}")
            if zero == one or not np.isfinite([zero, one]).all():
                raise UserError(f"--range {name} needs two finite scores that differ")
        everyone = dict.fromkeys(method for methods in groups.values() for method in methods)
        self.methods = [method for method in everyone if all(method in found for found in groups.values())]
        if not self.methods:
            each = "; ".join(f"{name} has {abridged([*methods])}" for name, methods in groups.items())
            raise UserError(f"no method ran on every task: {each}")
        partial_ones = [method for method in everyone if method not in self.methods]
        self.notes = [f"{method} is left out, since it did not run on every task." for method in partial_ones]
        self.tasks = {
            name: _task(name, {m: methods[m] for m in self.methods}, metric, ranges.get(name), self.notes)
            for name, methods in groups.items()
        }
        self.scores = {m: [task.normalised(m) for task in self.tasks.values()] for m in self.methods}
        every = np.concatenate([x for scores in self.scores.values() for x in scores])
        self.thresholds = np.linspace(min(0, every.min()) - 0.01, max(1, every.max()), 101)
        if any(len(x) == 1 for scores in self.scores.values() for x in scores):
            self.notes.append("Some scores are of one run, so the intervals are too narrow.")

    # Each of these gives a value and the two ends of its 95% interval.
    @cached_property
    def interquartile_means(self) -> dict[str, ndarray]:
        return {m: aggregates.with_interval(aggregates.interquartile_mean, x) for m, x in self.scores.items()}

    @cached_property
    def profiles(self) -> dict[str, ndarray]:
        profile = partial(aggregates.profile, thresholds=self.thresholds)
        return {method: aggregates.with_interval(profile, x) for method, x in self.scores.items()}

    @cached_property
    def improvements(self) -> dict[str, ndarray]:
        return {
            f"{a} over {b}": aggregates.with_interval(aggregates.improvement, self.scores[a], self.scores[b])
            for a, b in combinations(self.methods, 2)
        }

    def tables(self) -> list[list[list[str]]]:
        """The scores, and the probabilities of improvement if there are any; each with its header."""
        scores = [["task", "score", "0 and 1", *self.methods]]
        for name, task in self.tasks.items():
            ends = " to ".join(with_spread([end]) for end in task.range)
            scores.append([name, task.metric, ends, *map(with_spread, task.scores.values())])
        means = (with_interval(*x) for x in self.interquartile_means.values())
        scores.append(["all", "normalised IQM", "", *means])
        chances = [[pair, with_interval(*x)] for pair, x in self.improvements.items()]
        return [scores, *[[["methods", "probability of improvement"], *chances]] * bool(chances)]

    def numbers(self) -> list[list[object]]:
        """Rows of a group, a statistic, its threshold if it has one, its value and its interval."""
        rows = [[method, "iqm", "", *x.tolist()] for method, x in self.interquartile_means.items()]
        rows += [[pair, "improvement", "", *x.tolist()] for pair, x in self.improvements.items()]
        for method, x in self.profiles.items():
            rows += [[method, "profile", *row] for row in np.vstack([self.thresholds, x]).T.tolist()]
        return rows
