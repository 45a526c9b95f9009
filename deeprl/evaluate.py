"""Score a run's policies in their simulator, film them, or estimate any policy's value from a log."""

import argparse
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from deeprl.command import as_command
from deeprl.errors import UserError
from deeprl.text import aligned, with_interval

COLUMNS = {
    "action": "the candidate's action",
    "probabilities": "the candidate's probability of each discrete action, in the actions' order",
    "propensity": "the candidate's probability of the logged action, for one-step episodes",
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m deeprl.evaluate", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="POLICY [env.KEY=VALUE ...]",
        help="a run directory; with --data also a module:function or an .onnx file, and settings of env=Log",
    )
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
    for kind, meaning in COLUMNS.items():
        parser.add_argument(f"--{kind}", metavar="A,B,…", help=f"in place of POLICY, columns with {meaning}")
    parser.add_argument(
        "--stochastic", action="store_true", help="--data assesses a run's policy with its noise"
    )
    parser.add_argument(
        "--figure", type=Path, help="of --data (default: assessment.png, in the run directory or here)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_intermixed_args()
    args.overrides = [word for word in args.words if re.match(r"\+*\w+\.[\w.]+=", word)]
    args.policy, *more = [word for word in args.words if word not in args.overrides] or [None]
    if more:
        raise UserError(f"give one policy, not also {more[0]}; a list of columns takes commas")
    if not args.data:
        if args.overrides or args.stochastic or args.figure or any(vars(args)[kind] for kind in COLUMNS):
            raise UserError(
                "settings, columns, --stochastic and --figure are for an assessment: add --data FILE"
            )
        if args.policy is None or not Path(args.policy).is_dir():
            raise UserError(
                f"{args.policy or 'the policy'} is not a run directory: give one, or add --data FILE"
            )
        args.directory = Path(args.policy)
    if args.figure and args.figure.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError("--figure must end in .png, .svg or .pdf")
    if args.video == Path():
        args.video = args.directory / "video.mp4"
    if args.video and args.video.suffix.lower() not in (".mp4", ".gif"):
        raise UserError("--video must end in .mp4 or .gif")
    if args.episodes is not None and args.episodes < 1:
        raise UserError("--episodes must be at least 1")
    return args


def _assess(args: argparse.Namespace) -> None:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    from deeprl.config.compose import plain_errors
    from deeprl.evaluation.assessment import assess

    with plain_errors(args.overrides):
        parsed = OverridesParser.create().parse_overrides(args.overrides)
    options: dict[str, Any] = {kind: names.split(",") for kind in COLUMNS if (names := vars(args)[kind])}
    options |= {name: vars(args)[name] for name in ("run", "best", "stochastic", "discount")}
    options |= {override.key_or_group: override.value() for override in parsed}
    result = assess(args.policy, args.data, **options)
    print(json.dumps(result) if args.json else result)
    folder = Path(args.policy) if args.policy and Path(args.policy).is_dir() else Path()
    with suppress(*[] if args.figure else [OSError]):  # a run directory may be read-only
        result.draw(figure := args.figure or folder / "assessment.png")
        print(f"Wrote {figure}", file=sys.stderr)


def main() -> None:
    args = _arguments()
    if args.data:
        _assess(args)
        return
    if args.video and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")  # read when MuJoCo is first imported

    from deeprl.runs.directory import read_job
    from deeprl.runs.saved import load

    job = read_job(args.directory)
    if args.video:
        from deeprl.evaluation import video

        video.record(job, load(args.directory, args.run, args.best), args.video, args.episodes or 3)
        print(f"Wrote {args.video}")
        return

    from deeprl.evaluation import scoring

    results = scoring.scores(job, args.directory, args.run, args.best, args.episodes or 100)
    names = list(next(iter(results.values())))
    rows = [[label, *(with_interval(**scores[name]) for name in names)] for label, scores in results.items()]
    print(
        json.dumps(results)
        if args.json
        else aligned([["", *(f"{name}  [95% interval]" for name in names)], *rows])
    )


if __name__ == "__main__":
    with as_command():
        main()
