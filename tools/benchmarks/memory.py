"""An agent's memory, and the processor time until its first gradient."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import SAMPLE, Bench, Row
from benchmarks.measure import FEDBEAM, free_address, running, status_mb, wait_for_round

_MOST_MB = 110


def rows(bench: Bench) -> Iterator[Row]:
    paper, team = ("--codebook", "angle", "--beams", 360), bench.paper_ues[:3]
    peak_mb, measured = _agent(bench, team, *paper)
    yield Row("an agent's peak memory, with masks", measured, f"{_MOST_MB} MB", peak_mb <= _MOST_MB)
    yield Row("the same with no masks", _agent(bench, team, *paper, "--plain-updates")[1])
    probes = _agent(bench, bench.dealt(SAMPLE)[:3], "--probes", 8)
    yield Row("the same with masks and 8 learned probes", probes[1])


def _agent(bench: Bench, team: list[Path], *flags: object) -> tuple[float, str]:
    address, out = free_address(), bench.fresh()
    server = [*FEDBEAM, "server", "--listen", address, "--ues", 3, "--rounds", 10**8, "--out", out]
    agents = ([*FEDBEAM, "agent", "--server", address, "--data", data] for data in team)
    with running([*server, *flags], *agents) as (_, agent, *_):
        wait_for_round(out, 1)
        cpu_s = sum(agent.cpu_times()[:2])
        wait_for_round(out, 200)
        peak_mb, private_mb = status_mb(agent, "VmHWM"), status_mb(agent, "RssAnon")
    return peak_mb, (
        f"{peak_mb:.0f} MB, of which {private_mb:.0f} are not libraries' shared code; "
        f"first gradient after {cpu_s:.1f} s of CPU"
    )
