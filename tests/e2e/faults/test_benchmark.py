"""The one fault benchmark whose result does not depend on the machine's speed."""

import subprocess
import sys

from support import absent, only_in_ci, program

pytestmark = only_in_ci


def test_every_kind_of_process_can_be_killed_and_started_again():
    program("ip")
    if subprocess.run([program("unshare"), "--net", "--map-root-user", "true"]).returncode:
        absent("network namespaces are not allowed here")

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "kills", "--quick"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "| met |" in done.stdout
