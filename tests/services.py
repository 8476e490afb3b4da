"""Commands that run in the background of a test, and are ended with it."""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil
from support import FEDBEAM, ROOT

from benchmarks.measure import free_address as free_address

# Long enough for a cold compile on a busy machine. No test measures time with it.
PATIENCE_S = 120


def until(condition, what="a condition", every_s=0.02):
    give_up_at = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(every_s)
    return value


def logged_rounds(folder):
    """The whole lines of a run's log so far."""
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().split("\n")[:-1]]
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Hold:
    """Keeps a run from going past a round, so that a test can stop it midway at any speed."""

    def __init__(self, file):
        self._file = file

    def env(self, others=os.environ):
        """Return the environment for a command whose server is to be held."""
        path = filter(None, [str(ROOT / "tests/holding"), others.get("PYTHONPATH")])
        return others | {"PYTHONPATH": os.pathsep.join(path), "HOLD_FILE": str(self._file)}

    def after_round(self, number):
        self._file.write_text(str(number))

    def release(self):
        self._file.unlink()


class Service:
    def __init__(self, arguments, command=FEDBEAM, **options):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        self.process = psutil.Popen(
            [*command, *map(str, arguments)], stdout=subprocess.PIPE, stderr=self._log, **options
        )

    @property
    def log(self):
        with open(self._log.name) as log:  # noqa: PTH123
            return log.read()

    def says(self, pattern):
        """Wait for a line on stderr, and return the pattern's last group."""

        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not has_ended, f"ended without saying {pattern!r}:\n{self.log}"
            return match

        match = until(found, pattern)
        return match[match.lastindex or 0]

    @property
    def address(self):
        return self.says(r"Listening (?:on|at) (\S+)\n")

    def child(self, name):
        def find():
            with suppress(psutil.Error):
                family = self.process.children(recursive=True)
                return next((c for c in family if name in (c.name(), *c.cmdline()[-1:])), None)

        return until(find, name)

    def result(self, status=0):
        """Wait for the end, and return what `--json` printed."""
        output, _ = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == status, self.log
        assert "Traceback" not in self.log, self.log
        return json.loads(output) if output else None

    def end(self):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self._log.close()
