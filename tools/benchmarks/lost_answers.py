"""The default run under masks when a tenth of all updates are lost, each at the cost of a team."""

import json
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, ROLE, free_address, whole

_PAPER = "--codebook", "angle", "--beams", 360, "--snr-db", 5, "--train-snr-db", "15,20,25"


def rows(bench: Bench) -> Iterator[Row]:
    runs = [_train(bench, seed) for seed in bench.repeats]
    gain = statistics.mean(run["test"]["gain"] for run in runs)
    num_lost = statistics.mean(run["rejected"] for run in runs)
    measured = f"gain {gain:.4f}; {num_lost:.0f} teams' sums lost in {runs[0]['rounds']} rounds"
    yield Row("a tenth of the updates lost at random", measured, "0.99", gain >= 0.99)


def _train(bench: Bench, seed: int) -> dict[str, Any]:
    address = free_address()
    server = [*FEDBEAM, "server", "--listen", address, "--seed", seed, "--no-report", *_PAPER]
    agents = ([*ROLE, "lossy_agent", address, data, seed] for data in bench.paper_ues)
    summary: dict[str, Any] = json.loads(
        whole([*server, "--out", bench.fresh(), "--json"], *agents)[1]
    )
    return summary
