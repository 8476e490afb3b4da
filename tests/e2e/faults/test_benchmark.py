"""The fault benchmark at its quick size. Its timed part, the stragglers, is not a test."""

import subprocess
import sys

import pytest
from support import absent, program


@pytest.mark.parametrize("name", ["kills", "bad_network", "leaks"])
def test_the_quick_fault_benchmark_meets_its_targets(name):
    program("ip")
    if subprocess.run([program("unshare"), "--net", "--map-root-user", "true"]).returncode:
        absent("network namespaces are not allowed here")

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", name, "--quick"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "| met |" in done.stdout
