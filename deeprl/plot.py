"""Draw learning curves, grouping runs by what differs in their configs."""

import argparse
from pathlib import Path

from deeprl.command import as_command
from deeprl.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser("python -m deeprl.plot", description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR", help="runs, or folders of runs")
    parser.add_argument("--metric", help="default: the first run's own curve")
    parser.add_argument(
        "--stat",
        choices=("mean", "iqm"),
        default="mean",
        help="mean and deviation, or interquartile mean and 95%% interval",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("plot.png"),
        help=".png, .pdf or .svg; the numbers go beside it, as .csv",
    )
    args = parser.parse_args()
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UserError("--out must end in .png, .pdf or .svg")

    from deeprl.report import curves, figures

    directories = curves.run_directories(args.directories)
    metric = args.metric or curves.read_summary(directories[0])["curve"]
    bands = {
        label: curves.band(curve, args.stat) for label, curve in curves.grouped(directories, metric).items()
    }
    if not bands:
        raise UserError(f"no run has the metric {metric}; the metric column of metrics.csv lists them")
    numbers = args.out.with_suffix(".csv")
    if numbers.exists() and not numbers.read_bytes().startswith(b"group,step,"):
        raise UserError(f"{numbers} exists and is not a plot's numbers: choose another --out")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    title = "mean ± deviation" if args.stat == "mean" else "interquartile mean, 95% interval"
    figures.save(args.out, bands, metric, title)
    figures.save_numbers(numbers, bands)
    print(f"Wrote {args.out} and {numbers}")


if __name__ == "__main__":
    with as_command():
        main()
