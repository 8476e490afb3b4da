"""Time to a target when two of eight UEs, in one team, are ten times slower than the rest."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, ROLE, free_address, whole
from fedbeam.federation.teams import deal

_STEP_S = 0.03


def rows(bench: Bench) -> Iterator[Row]:
    ues, target = bench.dealt(bench.sites[0]), "gain=0.75" if bench.quick else "gain=0.9"
    runs = {
        mode: [_train(bench, ues, seed, "--target", target, *flags) for seed in bench.repeats]
        for mode, flags in (("synchronous", ()), ("asynchronous", ("--asynchronous",)))
    }
    seconds = {mode: statistics.mean(run["train_seconds"] for run in runs[mode]) for mode in runs}
    gains = {mode: statistics.mean(run["test"]["gain"] for run in runs[mode]) for mode in runs}
    all_reached = all(run["reached_target"] for mode in runs for run in runs[mode])
    yield Row(
        f"8 probes to {target}" + ("" if all_reached else ", NOT always reached"),
        "; ".join(f"{mode} {seconds[mode]:.1f} s (test gain {gains[mode]:.3f})" for mode in runs),
        "half the time",
        all_reached and seconds["asynchronous"] <= seconds["synchronous"] / 2,
    )


def _train(bench: Bench, ues: list[Path], seed: int, *flags: object) -> dict[str, Any]:
    """The slow UEs differ from seed to seed. Each is the only one to know its area.

    They are teammates. A slow UE slows its team, so with one in each no order of rounds could help.
    """
    slow = deal([data.stem for data in ues], 4)[seed % 2][seed // 2 * 2 :][:2]
    address = free_address()
    server = [*FEDBEAM, "server", "--listen", address, "--probes", 8, "--seed", seed, *flags]
    agents = (
        [*ROLE, "paced_agent", address, data, _STEP_S * (10 if data.stem in slow else 1)]
        for data in ues
    )
    summary: dict[str, Any] = json.loads(
        whole([*server, "--out", bench.fresh(), "--json"], *agents)[1]
    )
    return summary
