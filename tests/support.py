"""What many tests need: the command, public data and outside programs."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from fedbeam import plugins
from fedbeam_tools.cli import main

ROOT = Path(__file__).parent.parent
FEDBEAM = [sys.executable, "-P", "-m", "fedbeam_tools"]
# Drawing a report takes longer than most runs here, so only the tests of reports ask for one.
TRAIN = "train", "--no-report"
SERVER = "server", "--listen", "127.0.0.1:0", "--no-report"
# A late answer, of a UE or of an optimizer, would rightly change the model.
PATIENT = "--min-deadline-s", 60, "--optimizer-timeout-s", 60
only_in_ci = pytest.mark.skipif(os.environ.get("CI") != "true", reason="it is long: set CI=true")
_LOGGERS = "fedbeam", "fedbeam.wire", "fedbeam_tools", "bs_server", "ue_agent", "edge_optimizer"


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


def fedbeam(*arguments, status=0, cwd=".", **options):
    """Run the command, and check its exit status and that it shows no traceback.

    It runs in this process, unless there are options for `subprocess.run`, such as `env`.
    """
    words = list(map(str, arguments))
    if options:
        done = subprocess.run(
            [*FEDBEAM, *words], capture_output=True, text=True, timeout=600, cwd=cwd, **options
        )
    else:
        done = _run_here(words, cwd)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _run_here(words, cwd):
    """Give the command the logging and the plug-ins of a new process, and undo what it sets."""
    with chdir(cwd), mock.patch.object(logging.root, "handlers", []), ExitStack() as undo:
        undo.enter_context(mock.patch.dict(plugins._registered, clear=True))
        undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        for name in _LOGGERS:
            undo.callback(logging.getLogger(name).setLevel, logging.NOTSET)
        done = CliRunner().invoke(main, words, prog_name="fedbeam", catch_exceptions=False)
    return subprocess.CompletedProcess(words, done.exit_code, done.stdout, done.stderr)


def fedbeam_json(*arguments, **options):
    return json.loads(fedbeam(*arguments, "--json", **options).stdout)
