"""A run directory's metrics as a data frame."""

from pathlib import Path

import polars as pl

from deeprl.errors import UserError

SCHEMA = pl.Schema(
    {"run": pl.Int64, "seed": pl.Int64, "step": pl.Int64, "metric": pl.String, "value": pl.Float64}
)


def metrics_table(directory: Path) -> pl.DataFrame:
    if not (directory / "metrics.csv").is_file():
        raise UserError(f"{directory} is not a run directory: it has no metrics.csv")
    text = (directory / "metrics.csv").read_bytes()
    rows = pl.read_csv(text[: text.rfind(b"\n") + 1], schema=SCHEMA)  # a job may be writing the last line
    return rows.pivot("metric", index=["run", "seed", "step"], values="value").sort("run", "step")
