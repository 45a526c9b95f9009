"""The results on simple rules in docs/emphasis.md, as Markdown. Finished runs are kept and reused."""

import argparse
from pathlib import Path
from typing import Any

import operations
from common import finished, interval, scores, table

ALGOS = {"cofpac": "COF-PAC", "ace": "ACE", "offpac": "Off-PAC"}
TUNING = {"seed": 1000, "runs": 2, "algo__actor__lr": [0.01, 0.05]}
SEATS = {"algo__actor__columns": ["fare", "fare*time", "fare*seats"]}


def problems(out: Path) -> dict[str, dict[str, Any]]:
    short = {"steps": 100_000}
    inventory = operations.inventory(out) | short | {"algo__actor__columns": ["stock"]}
    return {
        "airline": {},
        "seats": SEATS,
        "inventory": inventory,
        "entropy": inventory | {"algo__actor__entropy": 0.02},
        "queue": operations.queue(out) | short | {"algo__actor__columns": ["job", "length"]},
    }


def tuned(out: Path, algo: str, given: dict[str, Any]) -> dict[str, Any]:
    """Each algorithm picks its interest and its actor's step size on seeds that are not reported."""
    given, tried = {"algo": algo, "experiment": "airline_rule", "log__points": 1, **given}, {}
    for interest in (None, "start"):
        tried[interest] = finished(
            out / f"{algo}_{interest}_tuning", env__interest=interest, **given, **TUNING
        )
    interest = max(tried, key=lambda name: tried[name]["best"]["value"])
    return given | {
        "env__interest": interest,
        "algo__actor__lr": tried[interest]["best"]["params"]["algo.actor.lr"],
    }


def compared(out: Path, name: str) -> list[Any]:
    """A variant of a problem takes the settings that were chosen on the problem itself."""
    cells, settings = [], problems(out)
    for algo in ALGOS:
        like = {"seats": "airline", "entropy": "inventory"}.get(name, name)
        chosen = tuned(out / like, algo, settings[like]) | settings[name]
        results = finished(out / name / algo, runs=10, **chosen)
        cells.append(f"{interval(scores(results))}, {chosen['env__interest'] or 'everywhere'}")
    known = (results["references"][policy]["eval/objective"] for policy in ("random policy", "optimum"))
    return [name, *cells, *(f"{x:.5g}" for x in known)]


def skewed(out: Path, share: float) -> list[Any]:
    """The airline, from a behaviour that accepts this share of the requests."""
    behavior = {"behavior": "weighted", "behavior__weights": [1 - share, share], "runs": 3}
    found = (
        finished(out / f"accepts_{share}" / algo, **tuned(out / "airline", algo, {}), **behavior)
        for algo in ALGOS
    )
    return [f"accepts {share:.0%}", *(interval(scores(results)) for results in found), "", ""]


if __name__ == "__main__":
    names = ["airline", "seats", "inventory", "entropy", "queue", "0.7", "0.25"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("results", "rules"))
    args = parser.parse_args()
    rows = [
        compared(args.out, name) if name.isalpha() else skewed(args.out, float(name))
        for name in args.rows or names
    ]
    print(table(["problem", *ALGOS.values(), "random policy", "optimum"], rows))
