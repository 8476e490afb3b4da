"""Memory and start-up of an agent, and a server with up to a thousand of them."""

import sys
from collections.abc import Iterator
from pathlib import Path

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
    yield from _agent(bench, "beamspace", bench.paper_ues[0], *paper)
    yield from _agent(bench, "probe", bench.dealt(SAMPLE)[0], "--probes", 8)
    with running(
        [sys.executable, "-c", f"import fedbeam; {_LIBRARIES}; print(flush=True); time.sleep(9)"]
    ) as (bare,):
        bare.stdout.readline()
        yield Row(
            "Python with numpy, gRPC and onnxruntime only imported",
            f"{status_mb(bare, 'VmHWM'):.0f} MB",
        )
    round_s = {}
    for count in (100, 1000):
        address = free_address()
        groups = (
            [*ROLE, "echo_agents", address, n, _AGENTS_PER_PROCESS]
            for n in range(0, count, _AGENTS_PER_PROCESS)
        )
        with running([*ROLE, "echo_server", address, count, 514, 4], *groups) as (server, *_):
            round_s[count], memory = (
                per_round(server, bench.window_s).wall_s,
                status_mb(server, "VmHWM"),
            )
        measured = f"{memory:.0f} MB, {round_s[count] * 1e3:.0f} ms a round"
        yield Row(f"server of {count:,} echo agents", measured, "500 MB", memory <= 500)
    growth = round_s[1000] / round_s[100]
    yield Row(
        "round time from 100 to 1,000 agents", f"{growth:.1f}x", "linear: 10x, +20%", growth <= 12
    )


def _agent(bench: Bench, model: str, data: Path, *flags: object) -> Iterator[Row]:
    address, out = free_address(), bench.fresh()
    server = [*FEDBEAM, "server", "--listen", address, "--ues", 1, "--rounds", 10**8, "--out", out]
    with running([*server, *flags], [*FEDBEAM, "agent", "--server", address, "--data", data]) as (
        _,
        agent,
    ):
        wait_for_round(out, 1)
        cpu_s = sum(agent.cpu_times()[:2])
        wait_for_round(out, 200)
        memory, private = status_mb(agent, "VmHWM"), status_mb(agent, "RssAnon")
    yield Row(f"{model} agent: first gradient", f"{cpu_s:.2f} s of CPU", "1 s", cpu_s <= 1)
    measured = f"{memory:.0f} MB, of which {private:.0f} are not libraries' shared code"
    yield Row(f"{model} agent: peak resident memory", measured, "100 MB", memory <= 100)
