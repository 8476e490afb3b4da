"""The share of a sweep of short runs that is spent outside the runs themselves."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, whole
from fedbeam.run.sweep.grid import make_grid
from fedbeam.run.train import train
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.sweep import SweepSettings

_GRID = {"vary": "bits=2,4,8", "folds": 5, "seeds": 3, "rounds": 30}
_MAX_SHARE = 0.1


def rows(bench: Bench) -> Iterator[Row]:
    share = startup_share(bench)
    case = "a sweep of 45 runs of 30 rounds"
    measured = f"{share:.1%} of the processor time goes to start-up, tables and the plot"
    yield Row(case, measured, f"under {_MAX_SHARE:.0%}", share < _MAX_SHARE)


def startup_share(bench: Bench) -> float:
    """Compare the processor time of the command with that of its runs in a process that is warm."""
    grid = _GRID | {"data": bench.sites[0]}
    flags = [f"--{key}={value}" for key, value in grid.items()]
    settings = SweepSettings.parse(grid | {"vary": [grid["vary"]], "out": ".", "report": False})
    runs = [run for cell in make_grid(settings) for run in cell.runs]

    def warm_cpu_s(run: TrainSettings) -> float:
        begun = time.process_time()
        train(TrainSettings.of(run, in_process=True, cores=1, out=bench.fresh()))
        return time.process_time() - begun

    warm_cpu_s(runs[0])  # This loads the libraries, and compiles the model if need be.
    shares = []
    for _ in bench.repeats:
        usage, _output = whole([*FEDBEAM, "sweep", *flags, "--no-report", "--out", bench.fresh()])
        shares.append(1 - sum(map(warm_cpu_s, runs)) / usage.cpu_s)
    return statistics.median(shares)
