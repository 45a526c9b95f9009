"""Score a run's policies in their simulator, film them, or estimate their value from a log."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from deeprl.command import as_command
from deeprl.errors import UserError
from deeprl.text import aligned


def _interval(value: float, low: float, high: float, **_: float) -> str:
    return f"{value:.5g}  [{low:.5g}, {high:.5g}]"


def _offline_table(result: dict[str, Any]) -> str:
    estimates = result["estimates"] | {"doubly robust - logging policy": result["difference"]}
    rows = [[name, _interval(**e), f"{e['effective_rows']:,.0f}"] for name, e in estimates.items()]
    return "\n".join(
        [
            *result["columns"],
            f"The objective at a discount of {result['discount']:g}, to the episode's end (at most "
            f"{result['horizon']} steps), on {result['episodes']:,} held-out episodes:",
            aligned([["estimate", "value  [95% interval]", "effective sample size"], *rows]),
            *result["notes"],
            f"Why: {result['reason']}.",
            f"Verdict: {result['verdict']}",
        ]
    )


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m deeprl.evaluate", description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument(
        "--run",
        type=int,
        help="index in the stack (default: all; with --data or --video, the best setting's first)",
    )
    parser.add_argument(
        "--best", action="store_true", help="the policy at the best point of the curve, not the last"
    )
    parser.add_argument("--episodes", type=int, help="default: 100, or 3 with --video")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--video", type=Path, nargs="?", const=Path(), help=".mp4 or .gif (default: DIR/video.mp4)"
    )
    mode.add_argument("--data", type=Path, metavar="FILE", help="a log to estimate from, with no simulator")
    parser.add_argument("--discount", type=float, default=0.99, help="of the objective that --data estimates")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_args()
    if args.video == Path():
        args.video = args.directory / "video.mp4"
    if args.video and args.video.suffix.lower() not in (".mp4", ".gif"):
        raise UserError("--video must end in .mp4 or .gif")
    if (args.episodes is not None and args.episodes < 1) or not 0 <= args.discount <= 1:
        raise UserError("--episodes must be at least 1, and --discount between 0 and 1")
    return args


def main() -> None:
    args = _arguments()
    if args.video and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")  # read when MuJoCo is first imported

    from deeprl.runs.directory import read_job
    from deeprl.runs.saved import load

    job = read_job(args.directory)
    if args.data:
        from deeprl.evaluation.assessment import assess_on_log

        result = assess_on_log(job, load(args.directory, args.run, args.best), args.data, args.discount)
        print(json.dumps(result) if args.json else _offline_table(result))
        return

    if args.video:
        from deeprl.evaluation import video

        video.record(job, load(args.directory, args.run, args.best), args.video, args.episodes or 3)
        print(f"Wrote {args.video}")
        return

    from deeprl.evaluation import scoring

    results = scoring.scores(job, args.directory, args.run, args.best, args.episodes or 100)
    names = list(next(iter(results.values())))
    rows = [[label, *(_interval(**scores[name]) for name in names)] for label, scores in results.items()]
    print(
        json.dumps(results)
        if args.json
        else aligned([["", *(f"{name}  [95% interval]" for name in names)], *rows])
    )


if __name__ == "__main__":
    with as_command():
        main()
