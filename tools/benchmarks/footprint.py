"""Memory and start-up of an agent, and a server with up to a thousand of them."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import SAMPLE, Bench, Row
from benchmarks.measure import (
    FEDBEAM,
    ROLE,
    free_address,
    per_round,
    running,
    status_mb,
    wait_for_round,
)

_AGENTS_PER_PROCESS = 100
_LIBRARIES = "import numpy.random, grpc, onnxruntime, google.protobuf.descriptor_pb2, time"


def rows(bench: Bench) -> Iterator[Row]:
    paper = "--codebook", "angle", "--beams", 360
    yield from _agent(bench, "beamspace", bench.paper_ues[:3], *paper)
    yield from _agent(bench, "probe", bench.dealt(SAMPLE)[:3], "--probes", 8)
    with running(
        [sys.executable, "-c", f"import fedbeam; {_LIBRARIES}; print(flush=True); time.sleep(9)"]
    ) as (bare,):
        bare.stdout.readline()
        yield Row(
            "Python with numpy, gRPC and onnxruntime only imported",
            f"{status_mb(bare, 'VmHWM'):.0f} MB",
        )
    few, many = (_many_agents(count, bench.window_s) for count in (100, 1000))
    measured = f"{few.peak_mb:.0f} MB with 100, {many.peak_mb:.0f} MB with 1,000"
    yield Row("server's memory, with echo agents", measured, "500 MB", many.peak_mb <= 500)
    for case, short_s, long_s in (
        ("server's CPU time a round", few.server_cpu_s, many.server_cpu_s),
        ("round time, with the agents on the same cores", few.round_s, many.round_s),
    ):
        measured = f"{short_s * 1e3:.0f} to {long_s * 1e3:.0f} ms ({long_s / short_s:.1f}x)"
        yield Row(f"{case}, 100 to 1,000 agents", measured, "10x, +20%", long_s <= 12 * short_s)


class _Load(NamedTuple):
    round_s: float
    server_cpu_s: float
    peak_mb: float


def _many_agents(count: int, window_s: float) -> _Load:
    address, firsts = free_address(), range(0, count, _AGENTS_PER_PROCESS)
    groups = ([*ROLE, "echo_agents", address, first, _AGENTS_PER_PROCESS] for first in firsts)
    with running([*ROLE, "echo_server", address, count, 514, 4], *groups) as (server, *_):
        usage = per_round(server, window_s, cpu_s=lambda: sum(server.cpu_times()[:2]))
        return _Load(usage.wall_s, usage.cpu_s, status_mb(server, "VmHWM"))


def _agent(bench: Bench, model: str, team: list[Path], *flags: object) -> Iterator[Row]:
    address, out = free_address(), bench.fresh()
    server = [*FEDBEAM, "server", "--listen", address, "--ues", 3, "--rounds", 10**8, "--out", out]
    agents = ([*FEDBEAM, "agent", "--server", address, "--data", data] for data in team)
    with running([*server, *flags], *agents) as (_, agent, *_):
        wait_for_round(out, 1)
        cpu_s = sum(agent.cpu_times()[:2])
        wait_for_round(out, 200)
        memory, private = status_mb(agent, "VmHWM"), status_mb(agent, "RssAnon")
    yield Row(f"{model} agent: first gradient", f"{cpu_s:.2f} s of CPU", "1 s", cpu_s <= 1)
    measured = f"{memory:.0f} MB, of which {private:.0f} are not libraries' shared code"
    yield Row(f"{model} agent: peak resident memory", measured, "100 MB", memory <= 100)
