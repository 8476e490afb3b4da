"""How one server's work grows from 500 UEs to 5,000, each on its own link and with masks."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.bench import Bench, Row
from benchmarks.echo import SMALL
from benchmarks.measure import ROLE, free_address, per_round, running, status_mb

_AGENTS_PER_PROCESS = 500
_MOST_GROWTH = 12


class _Load(NamedTuple):
    """The server's processor time until its first round has ended, and then in each round."""

    start_cpu_s: float
    round_cpu_s: float
    round_s: float
    peak_mb: float


def rows(bench: Bench) -> Iterator[Row]:
    count = 1000 if bench.quick else 5000
    few, many = _load(bench, count // 10), _load(bench, count)
    growth = many.round_cpu_s / few.round_cpu_s
    yield Row(
        f"a server's CPU time a round, with {count // 10:,} and {count:,} UEs",
        f"{few.round_cpu_s:.3f} and {many.round_cpu_s:.2f} s: {growth:.1f} times",
        "linear: 10 times, within a fifth",
        growth <= _MOST_GROWTH,
    )
    yield Row(
        "the same: CPU time to start; a round, with the agents on the same cores; memory",
        f"{few.start_cpu_s:.1f} and {many.start_cpu_s:.1f} s; {few.round_s:.2f} and "
        f"{many.round_s:.2f} s; {few.peak_mb:.0f} and {many.peak_mb:.0f} MB",
    )


def _load(bench: Bench, count: int) -> _Load:
    address, size = free_address(), min(count, _AGENTS_PER_PROCESS)
    groups = ([*ROLE, "echo_agents", address, first, size] for first in range(0, count, size))
    with running([*ROLE, "echo_server", address, count, SMALL, 4, "masked"], *groups) as started:
        server = started[0]

        def cpu_s() -> float:
            return float(sum(server.cpu_times()[:2]))

        server.stdout.readline()
        start_cpu_s = cpu_s()
        usages = [per_round(server, bench.window_s, 1, cpu_s) for _ in bench.repeats]
        if (num_ues := int(server.stdout.readline().split()[-2])) != count:
            raise RuntimeError(f"Only {num_ues} of {count} UEs have taken part in a round.")
        return _Load(
            start_cpu_s,
            statistics.median(usage.cpu_s for usage in usages),
            statistics.median(usage.wall_s for usage in usages),
            status_mb(server, "VmHWM"),
        )
