"""Starts groups of processes, and measures wall and CPU time over all of them."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, cast

import psutil

Command = Sequence[object]
MARK = "round done"
"""A server under test prints this after each round."""


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def cpu_s() -> float:
    """Return the CPU time of all descendants, living or ended. This process's own is left out."""
    me = psutil.Process()
    total = me.cpu_times().children_user + me.cpu_times().children_system
    for child in me.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return float(total)


@contextmanager
def running(*commands: Command) -> Iterator[list[psutil.Popen]]:
    """Yield the processes, of which the first has its output piped. End them all on the way out."""
    processes = [
        psutil.Popen(
            list(map(str, command)),
            stdout=subprocess.DEVNULL if index else subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for index, command in enumerate(commands)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


def per_round(server: psutil.Popen, window_s: float, num_warm_up: int = 5) -> Usage:
    """Return the steady cost of a round: over a window, after a few rounds of warming up."""
    marks = (line for line in cast(IO[str], server.stdout) if line.startswith(MARK))
    for count, _ in enumerate(marks, start=1 - num_warm_up):
        if count == 0:
            start = Usage(time.perf_counter(), cpu_s())
        elif count >= 3 and (wall_s := time.perf_counter() - start.wall_s) > window_s:
            return Usage(wall_s / count, (cpu_s() - start.cpu_s) / count)
    raise RuntimeError(f"{server.args} ended before it could be measured; run it to see why.")


def whole(*commands: Command) -> tuple[Usage, str]:
    """Return what it takes until the first command ends, and what that printed."""
    start = Usage(time.perf_counter(), cpu_s())
    with running(*commands) as (first, *_):
        output, _ = first.communicate()
        usage = Usage(time.perf_counter() - start.wall_s, cpu_s() - start.cpu_s)
    if first.returncode:
        raise RuntimeError(f"{first.args} failed; run it to see why.")
    return usage, output
