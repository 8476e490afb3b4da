"""What many tests need: the command, public data and outside programs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FEDBEAM = [sys.executable, "-P", "-m", "fedbeam_tools"]


def absent(reason):
    """Skip the test; in CI, where nothing may be absent, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared(relative):
    path = Path(os.environ.get("FEDBEAM_SHARED", ROOT.parent / "shared")) / relative
    if not path.exists():
        absent(f"{path} is absent: point FEDBEAM_SHARED at the test data")
    return path.resolve()


def program(name):
    return shutil.which(name) or absent(f"{name} is not installed")


def fedbeam(*arguments, status=0, **options):
    """Run the command as a user would, and check its exit status and that it shows no traceback."""
    done = subprocess.run(
        [*FEDBEAM, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def fedbeam_json(*arguments, **options):
    return json.loads(fedbeam(*arguments, "--json", **options).stdout)
