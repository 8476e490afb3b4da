"""Growth of every process's memory over a long run.

It counts private memory: the system may drop libraries' pages at any time, which would hide a leak.
"""

from collections.abc import Iterator

from benchmarks.bench import Bench, Row
from benchmarks.deployment import three_tiers
from benchmarks.measure import running, status_mb, wait_for_round


def rows(bench: Bench) -> Iterator[Row]:
    deployment, resident = three_tiers(bench), []
    first, last = (500, 1500) if bench.quick else (1000, 20_000)
    with running(*deployment.commands.values()) as processes:
        for number in (first, last):
            wait_for_round(deployment.out, number)
            resident.append([status_mb(process, "RssAnon", "VmSwap") for process in processes])
    pairs = zip(deployment.commands, *resident, strict=True)
    growth = {name: after / before - 1 for name, before, after in pairs}
    worst = max(growth, key=lambda name: growth[name])
    measured = f"at most {growth[worst]:.1%} ({worst}); cloud {growth['cloud']:.1%}"
    yield Row(
        f"memory from round {first:,} to {last:,}", measured, "under 5%", growth[worst] < 0.05
    )
