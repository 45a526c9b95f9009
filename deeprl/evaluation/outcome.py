"""What scoring a stack of runs gives."""

from dataclasses import dataclass, field

from numpy import ndarray

Metrics = dict[str, ndarray]  # one value for each run; a non-finite one is left out of the logs


@dataclass
class Outcome:
    """Final metrics, further fields of each run's summary, and reference scores by label."""

    metrics: Metrics = field(default_factory=dict)
    details: dict[str, ndarray] = field(default_factory=dict)
    references: dict[str, dict[str, float]] = field(default_factory=dict)
