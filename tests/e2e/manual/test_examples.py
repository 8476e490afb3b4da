"""Runs each page's examples as typed, in an empty folder and on a loopback of their own."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import sysconfig
from contextlib import suppress

import pytest
from manual_pages import PAGES, Page
from support import ROOT, absent, only_in_ci, program, shared

# Long enough for a page's cold compiles on a busy machine.
PATIENCE_S = 600

pytestmark = only_in_ci


def script_of(page):
    """Return a page as one shell script. Python blocks in a row make one program."""
    blocks = [block for block in page.blocks if not block.excuse]
    steps = []
    for kind, group in itertools.groupby(blocks, lambda block: block.file_name or block.language):
        text = "".join(block.text for block in group)
        if kind == "sh":
            steps.append(text)
        elif kind == "python":
            steps.append(f"python -c {shlex.quote(text)}\n")
        elif "." in kind:
            steps.append(f"printf %s {shlex.quote(text)} > {kind}\n")
    return "".join(steps)


def isolated():
    """Return a command that runs another on a network of only loopback, with all ports free."""
    unshare = [program("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        absent("network namespaces cannot be made")
    return [*unshare, "sh", "-c", '"$0" link set lo up && exec "$@"', program("ip")]


def run(script, folder, log):
    env = {name: text for name, text in os.environ.items() if "proxy" not in name.lower()}
    env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
    with log.open("w") as output:
        shell = subprocess.Popen(
            [*isolated(), "bash", "-evo", "pipefail", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    with suppress(subprocess.TimeoutExpired):
        shell.wait(PATIENCE_S)
    with suppress(ProcessLookupError):  # Whatever the page has left in the background.
        os.killpg(shell.pid, signal.SIGKILL)
    return shell.wait()


@pytest.mark.parametrize("name", [name for name in PAGES if script_of(Page(name))])
def test_the_examples_run(name, tmp_path):
    page, folder, log = Page(name), tmp_path / "empty", tmp_path / "log"
    folder.mkdir()
    for source, alias in page.givens:
        (folder / alias).symlink_to(ROOT / source if (ROOT / source).exists() else shared(source))

    status = run(script_of(page), folder, log)

    assert status == 0, log.read_text()
    # The shell does not pass on the status of a command in the background.
    assert not re.search("^(Error: |Traceback )", log.read_text(), re.M), log.read_text()
