"""Settings to a collected log."""

from pathlib import Path
from typing import Any

from deeprl import settings
from deeprl.config import checks
from deeprl.config.conversion import convert, with_options
from deeprl.envs import building
from deeprl.errors import UserError


class Collection(settings.Base):
    env: settings.Env
    behavior: settings.Behavior
    out: str
    steps: settings.Count
    seed: settings.Index


def collect_log(data: dict[str, Any]) -> str:
    job = convert(data | {"env": with_options(data["env"])}, Collection)
    out = Path(job.out).expanduser()
    checks.check_behavior(job.behavior, job.env)
    if job.env.kind in ("log", "mdp") or job.behavior.name == "online":
        raise UserError("collect needs a Gymnasium task or a named off-policy problem, and a fixed behaviour")
    if out.suffix.lower() not in (".csv", ".parquet", ".npz"):
        raise UserError("out must end in .csv, .parquet or .npz")
    if out.exists():
        raise UserError(f"{out} exists: delete it, or choose another out")

    from deeprl.datasets import log_files
    from deeprl.datasets.logger import logged
    from deeprl.runs.behavior import fixed_behavior

    task = building.task(job.env)
    behavior = fixed_behavior(task, job.behavior)
    out.parent.mkdir(parents=True, exist_ok=True)
    log_files.write(out, arrays := logged(task, behavior, job.seed, job.steps))
    episodes = (arrays["terminated"] | arrays["truncated"]).sum()
    return f"Wrote {job.steps:,} steps in {episodes:,} episodes to {out}"
