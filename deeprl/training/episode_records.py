"""What the training episodes have been like, from the rows of each block as it arrives."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from deeprl.evaluation.outcome import Metrics

LATEST = ("return", "length", "success")


class EpisodeRecords:
    """`arrays` holds (runs, envs) values, and is all of the state.

    Of the episode under way: its `total` reward and its `age`. Of the last to end: what `LATEST` names.
    Of them all: the number of `episodes`, and of `signals`, which are the steps that show the state to
    matter: an episode terminates, or the same action as before earns another reward.
    """

    def __init__(self, runs: int, envs: int) -> None:
        self.arrays = {name: np.zeros((runs, envs), int) for name in ("age", "episodes", "signals")}
        self.arrays |= {name: np.full((runs, envs), np.nan) for name in LATEST}
        self.arrays["total"] = np.zeros((runs, envs))

    def add(self, fields: Mapping[str, ndarray], success: ndarray) -> None:
        """`fields` are (runs, steps, envs, ·). `success` is NaN where an environment has reported none."""
        own, action = self.arrays, fields["action"]
        reward, last, terminated = (fields[name][..., 0] for name in ("reward", "last", "terminated"))
        repeated = (action[:, 1:] == action[:, :-1]).all(-1) & (terminated[:, :-1] == 0)
        signals = terminated > 0
        signals[:, 1:] |= repeated & (reward[:, 1:] != reward[:, :-1])
        own["signals"] += signals.sum(1)
        for earned, ends in zip(reward.swapaxes(0, 1), last.swapaxes(0, 1) > 0):
            own["total"] += earned
            own["age"] += 1
            if ends.any():
                own["return"][ends], own["length"][ends] = own["total"][ends], own["age"][ends]
                own["episodes"] += ends
                self.cut(ends)
        np.copyto(own["success"], success, where=success == success)

    def cut(self, which: ndarray | slice = slice(None)) -> None:
        self.arrays["total"][which] = self.arrays["age"][which] = 0

    def metrics(self) -> Metrics:
        """Means over each environment's last episode; NaN, and so not logged, while there is none."""
        latest = {f"train/{name}": np.ma.masked_invalid(self.arrays[name]) for name in LATEST}
        return {name: values.mean(1).filled(np.nan) for name, values in latest.items()}
