import csv

import numpy as np
import pytest
from helpers import last, output

from deeprl.report import curves


def test_runs_are_grouped_by_what_differs(train, tmp_path):
    short = {"steps": 2000, "runs": 2}
    a, b = (train("gem", "Baird", seed=seed, algo__lr=0.01, **short) for seed in (0, 2))
    train("gem", "Baird", algo__lr=[0.02, 0.03], **short)
    train("followon", "Baird", **short)
    output("plot", tmp_path, "--out", tmp_path / "all.svg")
    with (tmp_path / "all.csv").open() as file:
        final = {row["group"]: row for row in csv.DictReader(file) if row["step"] == "2000"}
    assert set(final) == {"gem lr=0.01", "gem lr=0.02", "gem lr=0.03", "followon"}
    errors = np.concatenate([last(a, "error/emphasis"), last(b, "error/emphasis")])
    row = [float(final["gem lr=0.01"][key]) for key in ("centre", "high", "runs")]
    assert row == pytest.approx([errors.mean(), errors.mean() + errors.std(ddof=1), 4])
    assert "<svg" in (tmp_path / "all.svg").read_text()


def test_the_interquartile_mean_ignores_outliers_and_missing_runs():
    values = np.array([[-1000, 1, 2, 3, 4, 5, 6, 1000, np.nan]]).T
    band = curves.band(curves.Curve(np.array([1]), values), "iqm")
    assert (band.centre[0], band.runs[0]) == (3.5, 8) and band.low[0] < 3.5 < band.high[0]
