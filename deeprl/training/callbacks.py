"""What a callback is given."""

from collections.abc import Callable

import numpy as np

from deeprl.evaluation.outcome import Metrics


class Point(dict[str, float]):
    """One logged point: `point["step"]`, and each metric's mean over the runs that are still learning.

    Attributes:
        step: the number of transitions that each run has used.
        metrics: each metric's values by run, which are NaN for a run that has diverged.
    """

    def __init__(self, step: int, metrics: Metrics) -> None:
        finite = {name: values[np.isfinite(values)] for name, values in metrics.items()}
        super().__init__(
            {name: float(x.mean()) if x.size else np.nan for name, x in finite.items()}, step=step
        )
        self.step, self.metrics = step, metrics


Callback = Callable[[Point], object]
