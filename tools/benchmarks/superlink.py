"""An echo round in Flower's SuperLink mode, which starts a process for each message."""

import os
import time
from collections.abc import Iterator
from unittest import mock

from benchmarks.bench import PEER_SCRIPTS, Bench, Row
from benchmarks.measure import free_address, per_round, running

_NUM_NODES = 8


def rows(bench: Bench) -> Iterator[Row]:
    home, tools, address = bench.fresh("flower"), bench.peers / "bin", free_address()
    home.mkdir()
    (home / "config.toml").write_text(f'[superlink.here]\naddress = "{address}"\ninsecure = true\n')
    link = [tools / "flower-superlink", "--insecure", "--port", _port(address)]
    node = [tools / "flower-supernode", "--insecure", "--superlink", address, "--port"]
    with (
        mock.patch.dict(
            os.environ,
            FLWR_HOME=str(home),
            PATH=f"{tools}:{os.environ['PATH']}",
            PYTHONUNBUFFERED="1",
        ),
        running(
            [*link, "--disable-runtime-dependency-installation"],
            *([*node, _port(free_address())] for _ in range(_NUM_NODES)),
        ),
    ):
        time.sleep(20)  # `flwr run` does not wait for a SuperLink that is still starting.
        with running([tools / "flwr", "run", PEER_SCRIPTS / "echo_app", "here", "--stream"]) as (
            run,
        ):
            usage = per_round(run, bench.window_s, num_warm_up=1)
    yield Row(
        f"{_NUM_NODES} SuperNodes, 514 parameters",
        f"{usage.wall_s:.1f} s wall, {usage.cpu_s:.1f} s CPU",
    )


def _port(address: str) -> str:
    return address.rpartition(":")[2]
