"""Runs a command in a process that is forked from one with the heavy imports done, which saves seconds."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

OURS = (
    "launch report.figures training.loop training.neural_plan training.linear training.tabular envs.reacher"
)
OURS += " nn.tape evaluation.assessment runs.exporting"
server = multiprocessing.get_context("forkserver")
server.set_forkserver_preload([*(f"deeprl.{name}" for name in OURS.split()), "torch._dynamo", "onnxscript"])


def _main(arguments, cwd, outputs):
    os.chdir(cwd)
    sys.path.insert(0, str(cwd))
    for stream, path in zip((1, 2), outputs):
        os.dup2(os.open(path, os.O_WRONLY), stream)
    multiprocessing.set_start_method("fork", force=True)  # as in a new interpreter
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def run_module(arguments, cwd):
    """As `subprocess.run([python, "-m", *arguments])`."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as errors:
        process = server.Process(target=_main, args=(arguments, cwd or Path.cwd(), [out.name, errors.name]))
        process.start()
        process.join(300)
        process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, out.read().decode(), errors.read().decode()
        )
