"""A two-node Ray cluster that can reach no network, and cannot see the driver's files."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from services import Service, until
from support import FEDBEAM, program

_ISOLATE = 'ip link set lo up && mount -t tmpfs none "$0" && exec "$@"'


class Cluster:
    """`private` is a folder that only drivers see."""

    def __init__(self, home, private):
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or the head probes for a cloud.
        self.private = private
        self._env = os.environ | {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        program("ip")
        self._holder = subprocess.Popen(
            [
                *(program("unshare"), "--map-root-user", "--net", "--mount", "sh", "-c", _ISOLATE),
                *(private, sys.executable, Path(__file__).with_name("two_nodes.py")),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self._env | {"TMPDIR": str(home), "FEDBEAM_CACHE": str(private)},
        )
        self._await_node()

    @contextmanager
    def start(self, *arguments, hold=None):
        """Start `fedbeam ARGUMENTS --ray ADDRESS --json` in the cluster's network."""
        service = Service(
            [*arguments, "--ray", self._address, "--json"],
            command=[*self._enter(), *FEDBEAM],
            env=hold.env(self._env) if hold else self._env,
        )
        try:
            yield service
        finally:
            service.end()

    def python(self, *arguments):
        """Run `python ARGUMENTS ray=ADDRESS` in the cluster's network, and return its output."""
        command = [*self._enter(), sys.executable, *arguments, f"ray={self._address}"]
        return subprocess.check_output(command, env=self._env, text=True)

    def workers(self, title):
        """Return the second node's workers whose title holds this text."""
        workers = psutil.Process(self._raylet).children(recursive=True)
        return [w for w in workers if title in str(w.as_dict(["cmdline"])["cmdline"])]

    def await_worker(self, title):
        return until(lambda: self.workers(title), title)[0]

    def lose_node_with(self, title):
        """Once the second node has such a worker, kill that node, and start another."""
        worker = self.await_worker(title)
        worker.suspend()  # So that it cannot finish first.
        print(file=self._holder.stdin, flush=True)
        self._await_node()
        with suppress(psutil.NoSuchProcess):
            worker.kill()

    def close(self):
        self._holder.communicate(timeout=60)

    def _enter(self):
        target = f"--target={self._holder.pid}"
        return program("nsenter"), target, "--user", "--net", "--preserve-credentials"

    def _await_node(self):
        self._address, raylet = self._holder.stdout.readline().split()
        self._raylet = int(raylet)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with tempfile.TemporaryDirectory() as home:  # Short, for the paths of Ray's sockets.
        cluster = Cluster(Path(home), tmp_path_factory.mktemp("private"))
        yield cluster
        cluster.close()
