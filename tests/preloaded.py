"""Runs a program in a process that is forked from one with the heavy imports done, which saves seconds."""

import gc
import multiprocessing
import os
import pkgutil
import runpy
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

OURS = (
    "launch report.figures training.loop training.neural_plan training.linear training.tabular envs.reacher"
)
OURS += " nn.tape evaluation.assessment runs.exporting"
SERVER = "DEEPRL_TEST_SERVER"


def context():
    """Its server imports this module, and so runs the lines at its end."""
    multiprocessing.set_forkserver_preload([__name__])
    with mock.patch.dict(os.environ, {SERVER: "1", "PYTHONPATH": os.pathsep.join(sys.path)}):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _main(arguments, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.update(environment)
    sys.path.insert(0, str(cwd))
    for stream, path in zip((1, 2), outputs):
        os.dup2(os.open(path, os.O_WRONLY), stream)
    multiprocessing.set_start_method("fork", force=True)  # as in a new interpreter
    sys.argv = arguments
    if arguments[0].endswith(".py"):
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def run(arguments, cwd, environment, timeout):
    """As `subprocess.run`, of Python with a script or a module."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as errors:
        given = (arguments, cwd or Path.cwd(), environment, [out.name, errors.name])
        (process := context().Process(target=_main, args=given)).start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(
            arguments, process.exitcode, out.read().decode(), errors.read().decode()
        )


if os.environ.pop(SERVER, None):
    gc.disable()
    for name in (*(f"deeprl.{name}" for name in OURS.split()), "torch._dynamo", "onnxscript"):
        pkgutil.resolve_name(name)
    pkgutil.resolve_name("deeprl.nn.lowering:Program")([])()  # Numba starts up at its first call
    gc.freeze()
    gc.enable()
