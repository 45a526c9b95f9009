"""A tabular rule on a known model, scored exactly, as the loop's learner."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy import ndarray

from deeprl.errors import Failure, UserError
from deeprl.evaluation.outcome import Metrics, Outcome
from deeprl.finite.scores import Scores
from deeprl.settings import Tabular
from deeprl.streaming.tabular import TabularLearner
from deeprl.streaming.world import World
from deeprl.training.learner import Learner, copy_into

CURVES_UP_TO = 4  # states: each one's value is then logged


class TabularRuns(Learner):
    """What learning from a model and from a simulator share."""

    def __init__(self, engine: TabularLearner, rule: object, sign: float = 1.0) -> None:
        self.engine, self.rule, self.sign, self.step = engine, str(rule), sign, 0
        self.diverged_at = np.zeros(len(engine.streams), np.int64)
        self.reason = "the values became non-finite"

    def _table_metrics(self) -> Metrics:
        P, V = self.engine.tables.P, self.engine.tables.V
        largest = abs(np.where(self.engine.available, P, 0)).max((1, 2))
        self.diverged_at[(self.diverged_at == 0) & ~np.isfinite(largest + V.sum(1))] = self.step
        return {"actor/max_preference": largest}

    def failures(self) -> Sequence[Failure | None]:
        return [Failure(step, self.reason) if step else None for step in self.diverged_at.tolist()]

    def policy(self) -> dict[str, ndarray]:
        tables, values = self.engine.tables, self._values()
        saved = {"table": self.engine.policy(), "values": self.sign * values + 0.0}
        if self.rule.endswith(":q_learning"):
            saved["action values"] = self.sign * tables.P
        elif self.rule.endswith(":bounded_ac"):  # its preferences track q − v
            saved["action values"] = self.sign * (values[..., None] + tables.P)
        return saved

    def _values(self) -> ndarray:
        return self.engine.tables.mean_V

    def checkpoint(self) -> dict[str, ndarray]:
        return self.engine.arrays() | {"diverged_at": self.diverged_at}

    def warm_start(self, saved: Mapping[str, ndarray]) -> None:
        if "P" in saved and not np.array_equal(saved["P"][0] > -np.inf, self.engine.available):
            raise UserError("init must name a run on a problem with the same states and actions")
        copy_into(self.engine.tables._asdict(), saved)

    def restore(self, state: Mapping[str, ndarray], step: int) -> None:
        for name, array in self.checkpoint().items():
            array[:] = state[name]
        self.step = step


class OnModel(TabularRuns):
    """Scores and values are in the user's sign: costs stay costs."""

    def __init__(
        self, settings: Tabular, scores: Scores, world: World, restart: int | None, seeds: Sequence[int]
    ) -> None:
        self.scores, self.world, self.mdp = scores, world, (mdp := scores.mdp)
        discount = None if mdp.average else float(mdp.mean(mdp.discount).max())
        super().__init__(
            TabularLearner(settings, mdp.available, discount, seeds, restart), settings.rule, mdp.sign
        )

    def advance(self, step: int) -> None:
        self.engine.simulate(self.world, self.step, step)
        self.step = step

    def _values(self) -> ndarray:
        V = self.engine.tables.mean_V
        return V - V[:, :1] if self.mdp.average else V

    @np.errstate(all="ignore")
    def measure(self) -> Callable[[], Metrics]:
        metrics = self.scores.of(self.engine.policy()) | self._table_metrics()
        metrics["error/value"] = abs(self._values() - self.scores.best.values).max(1)
        if self.mdp.states <= CURVES_UP_TO:
            metrics |= {
                f"value/{s + 1}": self.mdp.sign * self.engine.tables.V[:, s] for s in range(self.mdp.states)
            }
        return lambda: metrics

    def finish(self) -> Outcome:
        return Outcome(
            details={
                "policy": self.engine.policy(),
                "values": self.mdp.sign * self._values() + 0.0,
                "visits": self.engine.tables.visits,
            },
            references=self.scores.references(),
        )
