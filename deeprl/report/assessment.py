"""An assessment of a policy on a log, as text and as a figure."""

import textwrap
from pathlib import Path
from typing import Any

from deeprl.text import aligned, with_interval

_OUTCOMES = {True: "passed", False: "FAILED", None: "not made"}


class Assessment(dict[str, Any]):
    """What `deeprl.evaluate --data --json` prints. As a string, it is that command's table."""

    def _quantity(self) -> str:
        if self["horizon"] == 1:
            return "The mean reward"
        until = f"to the episode's end (at most {self['horizon']} steps)"
        return f"The objective at a discount of {self['discount']:g}, {until}"

    def __str__(self) -> str:
        estimates = self["estimates"] | {"doubly robust - logging policy": self["difference"]}
        rows = [[name, with_interval(**e), f"{e['effective_rows']:,.0f}"] for name, e in estimates.items()]
        checks = [[c["name"], _OUTCOMES[c["passed"]], c["detail"].partition(". ")[0]] for c in self["checks"]]
        return "\n".join(
            [
                *self["columns"],
                f"Assessed: {self['policy']}.",
                *self["notes"],
                f"\n{self._quantity()}, on {self['episodes']:,} held-out episodes:",
                aligned([["estimate", "value  [95% interval]", "effective sample size"], *rows]),
                "",
                aligned([["check", "", ""], *checks]),
                f"\nWhy: {self['reason']}.",
                f"Verdict: {self['verdict']}",
            ]
        )

    def draw(self, path: str | Path) -> None:
        """Save the estimates and their intervals beside the logger's, in the format that the suffix names."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7.5, 3.8), layout="constrained")
        axes, (*others, logger) = figure.subplots(), self["estimates"].values()
        axes.axvspan(logger["low"], logger["high"], color="0.9")
        axes.axvline(logger["value"], color="0.4", linewidth=1)
        labels = []
        for k, (name, e) in enumerate(self["estimates"].items()):
            color, has_interval = "C0" if k < len(others) else "0.25", e["low"] is not None
            labels.append(textwrap.fill(name, 22) + "\n(no interval)" * (not has_interval))
            if has_interval:
                axes.hlines(k, e["low"], e["high"], color=color, linewidth=2)
            if e["value"] is not None:
                axes.plot(e["value"], k, "o", color=color, markerfacecolor=color if has_interval else "white")
        axes.set_yticks(range(len(labels)), labels)
        axes.set(
            ylim=(len(labels) - 0.5, -0.5),
            xlabel=textwrap.fill(f"{self._quantity()}, with 95% intervals", 70),
        )
        axes.spines[["top", "right"]].set_visible(False)
        failed = ", ".join(check["name"] for check in self["checks"] if check["passed"] is False)
        axes.set_title(f"Verdict: {self['verdict']}" + f"\nFailed checks: {failed}" * bool(failed))
        figure.savefig(path, dpi=110)
