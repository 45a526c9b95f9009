"""Every PyTorch agent on an emulated GPU.

The first CPU job there follows a backward pass on a machine with a second device, after which PyTorch forbids
autograd in a fork. Its two runs must then train all the same.
"""

import json
import subprocess
import sys

import pytest
from helpers import ENVIRONMENT, ROOT
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this PyTorch cannot define a device in Python",
)
def test_whole_jobs_match_the_cpu_and_faults_are_caught(tmp_path):
    call = [sys.executable, ROOT / "tests" / "second_device_jobs.py"]
    done = subprocess.run(call, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert len(outcomes) == 15
    assert not (failed := [f"{name}: {text}" for name, text in outcomes.items() if text != "passed"]), (
        "\n".join(failed)
    )
