"""The fields of a transition, as one row of numbers."""

from itertools import accumulate
from typing import Any


class Layout:
    """Where each field lies in a row. `first` and `last` mark an episode's ends, however it ends."""

    def __init__(self, observations: int, action_columns: int, support: int = 0) -> None:
        scalars = dict.fromkeys(("log_mu", "reward", "terminated", "first", "last", "interest"), 1)
        sizes = {"obs": observations, "action": action_columns, **scalars, "next_obs": observations}
        self.sizes = sizes | {"support": support}
        self.width = sum(self.sizes.values())
        self.slices = {
            name: slice(end - size, end)
            for (name, size), end in zip(self.sizes.items(), accumulate(self.sizes.values()))
        }

    def fields(self, rows: Any) -> dict[str, Any]:
        """Views of an array or tensor of rows."""
        return {name: rows[..., where] for name, where in self.slices.items()}
