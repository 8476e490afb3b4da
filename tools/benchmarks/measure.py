"""Starts groups of processes, and measures wall and CPU time over all of them."""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import psutil

Command = Sequence[object]
_RESERVED: list[socket.socket] = []
FEDBEAM = (sys.executable, "-P", "-m", "fedbeam_tools")
ROLE = (sys.executable, "-P", "-m", "benchmarks.roles")
MARK = "round done"
"""A server under test prints this after each round."""


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float


def free_address() -> str:
    """Return a port on which nothing listens, and which no request for any free port is given."""
    _RESERVED.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def cpu_s() -> float:
    """Return the CPU time of all descendants, living or ended. This process's own is left out."""
    me = psutil.Process()
    total = me.cpu_times().children_user + me.cpu_times().children_system
    for child in me.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return float(total)


def status_mb(process: psutil.Process, *keys: str) -> float:
    """Return the sum of some sizes in /proc/PID/status."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(int(re.findall(rf"{key}:\s*(\d+)", status)[0]) for key in keys) * 1024 / 1e6


def start(command: Command, piped: bool = False) -> psutil.Popen:
    stdout = subprocess.PIPE if piped else subprocess.DEVNULL
    return psutil.Popen(
        list(map(str, command)), stdout=stdout, stderr=subprocess.DEVNULL, text=True
    )


@contextmanager
def running(*commands: Command) -> Iterator[list[psutil.Popen]]:
    """Yield the processes, of which the first has its output piped. End them all on the way out."""
    processes = [start(command, piped=index == 0) for index, command in enumerate(commands)]
    try:
        yield processes
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


def per_round(
    server: psutil.Popen, window_s: float, num_warm_up: int = 5, cpu_s: Callable[[], float] = cpu_s
) -> Usage:
    """Return the steady cost of a round: over a window, after a few rounds of warming up."""
    marks = (line for line in cast(IO[str], server.stdout) if line.startswith(MARK))
    for count, _ in enumerate(marks, start=1 - num_warm_up):
        if count == 0:
            begun = Usage(time.perf_counter(), cpu_s())
        elif count >= 3 and (wall_s := time.perf_counter() - begun.wall_s) > window_s:
            return Usage(wall_s / count, (cpu_s() - begun.cpu_s) / count)
    raise RuntimeError(f"{server.args} ended before it could be measured; run it to see why.")


def fedbeam(*arguments: object) -> dict[str, Any]:
    """Run a command to its end, and return its result."""
    result: dict[str, Any] = json.loads(whole([*FEDBEAM, *arguments, "--json"])[1])
    return result


def median_usage(usages: Sequence[Usage]) -> Usage:
    return Usage(
        *(statistics.median(getattr(u, key) for u in usages) for key in ("wall_s", "cpu_s"))
    )


def whole(*commands: Command) -> tuple[Usage, str]:
    """Return what it takes until the first command ends, and what that printed."""
    begun = Usage(time.perf_counter(), cpu_s())
    with running(*commands) as (first, *_):
        output, _ = first.communicate()
        usage = Usage(time.perf_counter() - begun.wall_s, cpu_s() - begun.cpu_s)
    if first.returncode:
        raise RuntimeError(f"{first.args} failed; run it to see why.")
    return usage, output


def last_round(folder: Path) -> int:
    """Return the number of the last whole line in a run's log, or 0."""
    with suppress(FileNotFoundError, IndexError), (folder / "rounds.jsonl").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
        return int(json.loads(log.read().split(b"\n")[-2])["round"])
    return 0


def wait_for_round(folder: Path, number: int, patience_s: float = 120) -> None:
    """Raises TimeoutError if the run stands still for `patience_s` before it gets there."""
    seen, seen_at = -1, 0.0
    while (now := last_round(folder)) < number:
        if now != seen:
            seen, seen_at = now, time.monotonic()
        elif time.monotonic() > seen_at + patience_s:
            raise TimeoutError(f"{folder} has hung after round {now}.")
        time.sleep(0.01)
