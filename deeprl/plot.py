"""Draw learning curves with a panel for each task, or compare methods across tasks."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from deeprl.command import as_command
from deeprl.errors import UserError
from deeprl.text import write_csv

if TYPE_CHECKING:
    from deeprl.report.groups import Methods

CURVE_COLUMNS = ["group", "step", "centre", "low", "high", "runs", "task", "seconds"]
COMPARISON_COLUMNS = ["group", "statistic", "threshold", "value", "low", "high"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m deeprl.plot", description=__doc__)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="runs, or folders of runs")
    add("--metric", help="default: each task's own curve, or with --compare its own score")
    add(
        "--out",
        type=Path,
        default=Path("plot.png"),
        help=".png, .pdf or .svg; the numbers go beside it, as .csv",
    )
    add = parser.add_argument_group("curves").add_argument
    add(
        "--stat",
        choices=("mean", "iqm"),
        help="mean and deviation (the default), or interquartile mean and 95%% interval",
    )
    add("--x", choices=("steps", "seconds"), help="the horizontal axis (default: steps)")
    add = parser.add_argument_group("a comparison").add_argument
    add("--compare", action="store_true", help="compare the last scores across tasks, in place of curves")
    add(
        "--range",
        nargs=3,
        action="append",
        default=[],
        metavar=("TASK", "ZERO", "ONE"),
        help="the scores that count as 0 and 1",
    )
    add("--table", type=Path, help="also save the table, as .md or .tex")
    args = parser.parse_args()
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError("--out must end in .png, .pdf or .svg")
    if args.table and args.table.suffix.lower() not in (".md", ".tex"):
        raise UserError("--table must end in .md or .tex")
    if (args.stat or args.x) if args.compare else (args.range or args.table):
        raise UserError("--range and --table go with --compare, and --stat and --x without it")
    for path, starts in (
        (args.out.with_suffix(".csv"), (b"group,step,", b"group,statistic,")),
        (args.table, (b"| task | score |", rb"\begin{tabular}")),
    ):
        if path and path.exists() and not path.read_bytes().startswith(starts):
            raise UserError(f"{path} exists and was not written by this command: choose another name")
    return args


def _curves(tasks: dict[str, "Methods"], args: argparse.Namespace) -> None:
    from deeprl.report import curves, figures, groups

    panels, rows = [], []
    for task, methods in tasks.items():
        metric = args.metric or groups.read_summary(next(iter(methods.values()))[0].directory)["curve"]
        bands = {}
        for method, curve in curves.pooled(methods, metric).items():
            band = curves.band(curve, args.stat or "mean")
            seconds = curves.seconds(methods[method], curve.steps) if args.x == "seconds" else None
            bands[method] = band if seconds is None else band._replace(x=seconds)
            times = [""] * len(band.x) if seconds is None else seconds.tolist()
            rows += [[method, *row, task, time] for *row, time in zip(*(x.tolist() for x in band), times)]
        panels += [figures.Panel(task, metric, bands)] * bool(bands)
    if not panels:
        raise UserError(f"no run has the metric {metric}; the metric column of metrics.csv lists them")
    shown = "interquartile mean, 95% interval" if args.stat == "iqm" else "mean ± deviation"
    figures.save(figures.of_curves(panels, shown, args.x or "steps"), args.out)
    write_csv(args.out.with_suffix(".csv"), CURVE_COLUMNS, rows)


def _comparison(tasks: dict[str, "Methods"], args: argparse.Namespace) -> None:
    from deeprl.report import figures, markup
    from deeprl.report.comparison import Comparison

    try:
        ranges = {task: (float(zero), float(one)) for task, zero, one in args.range}
    except ValueError:
        raise UserError("--range takes a task and two numbers") from None
    comparison = Comparison(tasks, args.metric, ranges)
    print(*map(markup.markdown, comparison.tables()), *comparison.notes, sep="\n\n", end="\n\n")
    figures.save(figures.of_comparison(comparison), args.out)
    write_csv(args.out.with_suffix(".csv"), COMPARISON_COLUMNS, comparison.numbers())
    if args.table:
        write = markup.latex if args.table.suffix.lower() == ".tex" else markup.markdown
        args.table.parent.mkdir(parents=True, exist_ok=True)
        args.table.write_text("\n\n".join(map(write, comparison.tables())) + "\n", "utf-8")


def main() -> None:
    args = _arguments()
    from deeprl.report import groups

    (_comparison if args.compare else _curves)(groups.grouped(groups.run_directories(args.directories)), args)
    print(
        f"Wrote {args.out} and {args.out.with_suffix('.csv')}" + (f", and {args.table}" if args.table else "")
    )


if __name__ == "__main__":
    with as_command():
        main()
