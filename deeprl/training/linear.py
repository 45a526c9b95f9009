"""A streaming linear rule, scored against the exact answers, as the loop's learner."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy import ndarray

from deeprl.errors import Failure
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.finite import exact
from deeprl.finite.problems import Problem
from deeprl.settings import Linear
from deeprl.streaming.linear import LinearLearner
from deeprl.training.learner import Learner, copy_into


class ScoredLinear(Learner):
    def __init__(self, settings: Linear, problem: Problem, seeds: Sequence[int]) -> None:
        self.learns, self.problem = settings.learns, problem
        self.engine = LinearLearner(settings, problem, seeds)
        self.area = np.zeros((len(seeds), 2))  # the sum of the logged value errors, and their number

    def advance(self, step: int) -> None:
        self.engine.advance(step)

    def _policy(self) -> ndarray:
        if "policy" not in self.learns:
            return np.tile(self.problem.target, (len(self.area), 1, 1))
        return exact.softmax_policy(self.engine.setting.actor_features, self._theta())

    def _theta(self) -> ndarray:
        return np.where(self.engine.progress.diverged_at[:, None, None], 0, self.engine.weights.theta)

    def _values(self, pi: ndarray) -> ndarray:
        return (
            (pi * self.engine.action_values()).sum(-1) if "q" in self.learns else self.engine.state_values()
        )

    @np.errstate(all="ignore")
    def measure(self) -> Callable[[], Metrics]:
        engine, problem, metrics = self.engine, self.problem, {}
        engine.check()
        controls = "policy" in self.learns
        pi = self._policy() if controls else problem.target
        if controls:
            features = engine.setting.actor_features
            gradient = exact.policy_gradient(
                problem.mdp, features, self._theta(), problem.d, problem.interest
            )
            metrics = {
                "eval/objective": problem.objective(pi),
                "eval/gradient_norm": np.linalg.norm(gradient, axis=(1, 2)),
            }
        if {"emphasis", "trace"} & {*self.learns}:
            total, count = engine.progress.error.T
            metrics["error/emphasis"] = (
                problem.emphasis_error(engine.emphasis(), pi) if controls else total / count
            )
            engine.progress.error[:] = 0
        if {"v", "q"} & {*self.learns}:
            metrics["error/value"] = problem.value_error(self._values(pi), pi)
            self.area += np.column_stack([metrics["error/value"], np.ones(len(self.area))])
            metrics["error/value_average"] = self.area[:, 0] / self.area[:, 1]
        return lambda: metrics

    def failures(self) -> Sequence[Failure | None]:
        steps = self.engine.progress.diverged_at.tolist()
        return [Failure(step, "the weights grew without bound") if step else None for step in steps]

    @np.errstate(all="ignore")
    def policy(self) -> dict[str, ndarray]:
        pi = self._policy()
        tables = {"table": pi.argmax(-1), "probabilities": pi}
        if {"emphasis", "trace"} & {*self.learns}:
            tables["emphasis"] = self.engine.emphasis().copy()
        if {"v", "q"} & {*self.learns}:
            tables["values"] = self._values(pi)
        return tables | ({"action values": self.engine.action_values()} if "q" in self.learns else {})

    def finish(self) -> Outcome:
        tables, problem = self.policy(), self.problem
        details = {"policy": tables["table"]}
        if "emphasis" in tables:
            details["emphasis"] = details["values"] = tables["emphasis"]
        if "values" in tables:
            details["values"] = tables["values"]
        behavior = {"behaviour policy": {"eval/objective": float(problem.objective(problem.behavior))}}
        return Outcome(details=details, references=behavior if "policy" in self.learns else {})

    def checkpoint(self) -> dict[str, ndarray]:
        return self.engine.arrays() | {"area": self.area}

    def warm_start(self, saved: Mapping[str, ndarray]) -> None:
        copy_into(self.engine.weights._asdict(), saved)

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        for name, array in self.checkpoint().items():
            array[:] = state[name]
        self.engine.step = step
