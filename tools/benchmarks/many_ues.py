"""How one server's work grows from 500 UEs to 5,000, each on its own link and with masks."""

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.bench import Bench, Row
from benchmarks.echo import SMALL
from benchmarks.measure import ROLE, free_address, per_round, running, status_mb
from fedbeam.wire.limits import HEARTBEAT_S

_MOST_GROWTH = 12


class _Load(NamedTuple):
    """What a server spends. Heartbeats cost it `idle_share` of a core, all the time."""

    joining_cpu_s: float
    idle_share: float
    round_cpu_s: float
    round_s: float
    peak_mb: float

    @property
    def work_s(self) -> float:
        return self.round_cpu_s - self.idle_share * self.round_s


def rows(bench: Bench) -> Iterator[Row]:
    count = 1000 if bench.quick else 5000
    few, many = _load(bench, count // 10), _load(bench, count)
    yield Row(
        f"a server's CPU time a round, less heartbeats, with {count // 10:,} and {count:,} UEs",
        f"{few.work_s:.3f} and {many.work_s:.2f} s: {many.work_s / few.work_s:.1f} times",
        "10 times, within a fifth",
        many.work_s <= _MOST_GROWTH * few.work_s,
    )
    for case, key, form in (
        ("its share of a core for heartbeats", "idle_share", "{:.1%}"),
        ("its CPU time until all have joined", "joining_cpu_s", "{:.1f} s"),
        ("its peak memory", "peak_mb", "{:.0f} MB"),
        ("the round time, with all agents on one other core", "round_s", "{:.2f} s"),
    ):
        yield Row(case, " and ".join(form.format(getattr(each, key)) for each in (few, many)))


def _load(bench: Bench, count: int) -> _Load:
    """The last UE comes late, so that the server can first be measured with no rounds."""
    address = free_address()
    with (
        running([*ROLE, "echo_server", address, count, SMALL, 4, "masked"]) as (server,),
        running([*ROLE, "echo_crowd", address, 1, count - 1]) as (crowd,),
    ):

        def cpu_s() -> float:
            return float(sum(server.cpu_times()[:2]))

        if not crowd.stdout.readline():
            raise RuntimeError(f"{crowd.args} has failed; run it to see why.")
        joining_cpu_s = cpu_s()
        time.sleep(HEARTBEAT_S)
        idle_share = (cpu_s() - joining_cpu_s) / HEARTBEAT_S
        with running([*ROLE, "echo_crowd", address, 0, 1]):
            usages = [per_round(server, bench.window_s, 1, cpu_s) for _ in bench.repeats]
            if (num_ues := int(server.stdout.readline().split()[-2])) != count:
                raise RuntimeError(f"Only {num_ues} of {count} UEs have taken part in a round.")
        return _Load(
            joining_cpu_s,
            idle_share,
            statistics.median(usage.cpu_s for usage in usages),
            statistics.median(usage.wall_s for usage in usages),
            status_mb(server, "VmHWM"),
        )
