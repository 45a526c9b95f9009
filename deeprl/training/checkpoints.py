"""A job's checkpoint and saved policies, and the check that a resumed job has the same inputs."""

from pathlib import Path
from typing import Any

from deeprl.errors import UserError
from deeprl.runs import storage
from deeprl.runs.storage import Arrays
from deeprl.settings import Job
from deeprl.training import summary
from deeprl.training.learner import Plan
from deeprl.training.logbook import Logbook


def latest(directory: Path, job: Job, plan: Plan) -> tuple[Arrays, dict[str, Any]]:
    """The state to continue from, which is empty at step 0."""
    state, metadata = storage.latest_checkpoint(directory) or ({}, {"step": 0})
    if metadata["step"] > job.steps:
        raise UserError(f"steps={job.steps} is fewer than the {metadata['step']} that this run has done")
    changed = [key for key, digest in metadata.get("digests", {}).items() if plan.inputs.get(key) != digest]
    if metadata.get("format") == 1 and metadata["inputs"] != plan.metadata.get("inputs"):
        changed = ["env.path"]
    for key in changed:
        raise UserError(
            f"what {key} holds has changed since {directory} learned from it: name the original with "
            f"{key}=…, or start a new run with init={directory}"
        )
    if metadata.get("spaces", plan.policy["spaces"]) != plan.policy["spaces"]:
        raise UserError(f"the environment has other spaces than it had when {directory} was trained on it")
    return state, metadata


def save(directory: Path, job: Job, plan: Plan, state: Arrays, logbook: Logbook, progress: dict) -> None:
    """`state` is the stack's, and `progress` holds the step and the number of shards."""
    metadata = logbook.mark() | progress | {"digests": plan.inputs, "spaces": plan.policy["spaces"]}
    kept = {name: array for name, array in state.items() if not name.startswith("policy/")}
    kept |= storage.prefixed(logbook.last, "last/")
    storage.save(directory / storage.CHECKPOINT, kept, metadata, directory / storage.PREVIOUS)
    best = summary.best_runs(job, plan, logbook)
    about = plan.policy | {"failures": logbook.failures, "best_run": best[0] if best else 0}
    storage.save(directory / storage.POLICY, storage.section(state, "policy/"), about)
    if policies := storage.section(state, "best/policy/"):
        steps = state["best/step"].tolist()
        failures = [None if step else failure for step, failure in zip(steps, logbook.failures)]
        storage.save(
            directory / storage.BEST_POLICY, policies, about | {"failures": failures, "steps": steps}
        )
