"""Run a sweep on a real one-node Slurm cluster, interrupt its jobs, and compare them with unbroken runs.

One job is pre-empted by a job of a higher partition. The other gets the signal that precedes its time limit.
Run this as root, with the `slurm` extra and Debian's slurmctld, slurmd, slurm-client and munge. The cluster
lives in a temporary folder, and ends with the script.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

SWEEP = ["-m", "algo=cofpac,offpac", "env=Pendulum", "steps=30000", "workers=1", "log.final_episodes=10"]
LAUNCHER = ["hydra/launcher=slurm", "hydra.launcher.partition=low", "hydra.launcher.cpus_per_task=1"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def configuration(folder: Path) -> str:
    """One processor for the jobs to fight over."""
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "check",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge.sock,cred_expire=5",  # a requeued job waits for this
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=2",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "KillWait": 5,
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=20000",
    }
    partitions = [
        f"PartitionName={name} Nodes=ALL PriorityTier={k}" for k, name in enumerate(("low", "high"), 1)
    ]
    return "\n".join([*(f"{key}={value}" for key, value in settings.items()), *partitions, ""])


def output(*call: str) -> str:
    return subprocess.run(call, capture_output=True, text=True).stdout.strip()


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.3)


def start(cleanup: ExitStack, *call: object) -> subprocess.Popen:
    log = cleanup.enter_context(open(f"{Path(str(call[0])).name}.log", "a"))  # noqa: SIM115
    process = cleanup.enter_context(subprocess.Popen([*map(str, call)], stdout=log, stderr=log))
    cleanup.callback(process.terminate)
    return process


def start_cluster(cleanup: ExitStack, folder: Path) -> None:
    (folder / "key").write_bytes(os.urandom(1024))
    (folder / "key").chmod(0o400)
    (folder / "slurm.conf").write_text(configuration(folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"key-file": "key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "seed"}
    start(cleanup, "munged", "-F", "-f", *(f"--{option}={folder / name}" for option, name in files.items()))
    wait_for("munge", (folder / "munge.sock").exists)
    start(cleanup, "slurmctld", "-D")
    start(cleanup, "slurmd", "-D")
    wait_for("the node", lambda: output("sinfo", "-h", "-o", "%t") == "idle")
    cleanup.callback(output, "scancel", "--user=root")


def interrupt(directory: Path, how: Callable[[str], object]) -> None:
    """Once the job has logged a point, and so is learning."""
    metrics = directory / "metrics.csv"
    wait_for(f"{directory} to learn", lambda: metrics.exists() and ",loss/critic," in metrics.read_text())
    job = output("squeue", "-h", "-p", "low", "-t", "running", "-o", "%i")
    how(job)
    wait_for(f"job {job} to be queued again", lambda: "Restarts=1" in output("scontrol", "show", "job", job))


def results(directory: Path) -> tuple[str, object]:
    return (directory / "metrics.csv").read_text(), json.loads((directory / "summary.json").read_bytes())


def main() -> None:
    train = [sys.executable, "-m", "deeprl.train", *SWEEP]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        os.chdir(folder)
        start_cluster(cleanup, Path(folder))
        sweep = start(cleanup, *train, *LAUNCHER, "hydra.sweep.dir=broken")
        interrupt(Path("broken/0"), lambda _: output("sbatch", "-p", "high", "--wrap", "sleep 1"))
        interrupt(Path("broken/1"), lambda job: output("scancel", "--signal=USR2", job))
        if sweep.wait():
            raise SystemExit(Path(f"{Path(sys.executable).name}.log").read_text())
        subprocess.run([*train, "hydra.sweep.dir=whole"], check=True, capture_output=True)
        for k, cause in enumerate(("pre-empted", "warned of its time limit")):
            starts = len(list(Path(f"broken/{k}/tensorboard/seed_00").iterdir()))
            same = results(Path(f"broken/{k}")) == results(Path(f"whole/{k}"))
            verb = "equals" if same else "differs from"
            print(f"Job {k} was {cause}, ran in {starts} parts, and {verb} its unbroken run.")
            if starts < 2 or not same:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
