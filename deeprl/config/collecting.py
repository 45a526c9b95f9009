"""Settings to a collected log."""

from pathlib import Path
from typing import Any

import numpy as np

from deeprl import settings
from deeprl.config import checks, objects
from deeprl.errors import UserError

BLOCK = 1000


class Collection(settings.Base):
    env: settings.Env
    behavior: settings.Behavior
    out: str
    steps: settings.Count
    seed: settings.Index


def collect_log(data: dict[str, Any]) -> str:
    job = checks.convert(data | {"env": checks.with_options(data["env"])}, Collection)
    out = Path(job.out).expanduser()
    checks.check_behavior(job.behavior, job.env)
    if job.env.kind in ("log", "mdp") or job.behavior.name == "online":
        raise UserError("collect needs a Gymnasium task or a named off-policy problem, and a fixed behaviour")
    if out.suffix.lower() not in (".csv", ".parquet", ".npz"):
        raise UserError("out must end in .csv, .parquet or .npz")
    if out.exists():
        raise UserError(f"{out} exists: delete it, or choose another out")

    from threadpoolctl import threadpool_limits

    from deeprl.data import log_files
    from deeprl.data.collector import Collector
    from deeprl.memory import require_memory

    task = objects.task(job.env, objects.Functions())
    # Rows are written one environment after another, so each should cover many episodes.
    envs = int(np.clip(job.steps // (5 * (task.time_limit or BLOCK)), 1, 10))
    behavior, codec = objects.behavior(task, job.behavior), task.codec
    collector = Collector(task, [job.seed], envs)
    require_memory(16 * collector.layout.width * job.steps, f"{job.steps:,} steps")
    out.parent.mkdir(parents=True, exist_ok=True)
    length, blocks = -(-job.steps // envs), []
    with threadpool_limits(1):
        for start in range(0, length, BLOCK):
            blocks.append(collector.collect(min(BLOCK, length - start), behavior)[0, :-envs])
            if collector.failures[0] is not None:
                raise UserError(collector.failures[0].reason)
    collector.simulators.close()
    by_env = np.concatenate(blocks).reshape(length, envs, -1).swapaxes(0, 1)
    collector.layout.fields(by_env)["last"][:, -1] = 1
    fields = collector.layout.fields(by_env.reshape(length * envs, -1)[: job.steps])
    terminated, last = fields["terminated"][:, 0] > 0, fields["last"][:, 0] > 0
    last[-1] = True
    arrays = {
        "obs": codec.to_log(fields["obs"]),
        "action": codec.to_env(fields["action"]).reshape(job.steps, -1),
        "reward": fields["reward"][:, 0],
        "next_obs": codec.to_log(fields["next_obs"]),
        "terminated": terminated.astype(np.int8),
        "truncated": (last & ~terminated).astype(np.int8),
        "log_prob": fields["log_mu"][:, 0] - np.float32(codec.log_volume),
    }
    log_files.write(out, arrays)
    return f"Wrote {job.steps:,} steps in {last.sum():,} episodes to {out}"
