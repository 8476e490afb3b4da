"""The time to read a CSV file of a million rows, each with a time, a position and 64 powers."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, whole
from fedbeam.data.reading import read_dataset
from fedbeam.settings.data import ReadSettings

_NUM_BEAMS, _MOST_S = 64, 3.0


def rows(bench: Bench) -> Iterator[Row]:
    count, rng = 100_000 if bench.quick else 1_000_000, np.random.default_rng(0)
    power_db = rng.standard_normal((_NUM_BEAMS, count), np.float32) * 8 - 90
    x, y = rng.uniform(0, 300, (2, count))
    columns = {"time_s": np.arange(count) / 10, "x": x, "y": y}
    table = pl.DataFrame(columns | {f"rsrp_{beam}": each for beam, each in enumerate(power_db)})
    powers, path = pl.col("^rsrp_.*$"), bench.fresh("log.csv")
    for case, written in {
        "": table,
        ", with N/A for each beam under -95 dBm": table.with_columns(
            pl.when(powers > -95).then(powers)
        ),
    }.items():
        written.write_csv(path, float_precision=2, null_value="N/A")
        read_s = statistics.median(_read_s(path) for _ in bench.repeats)
        command = whole([*FEDBEAM, "data", "inspect", path])[0]
        yield Row(
            f"reading a CSV file of {count:,} rows and {path.stat().st_size / 1e6:.0f} MB{case}",
            f"{read_s:.1f} s; the whole of `data inspect` {command.wall_s:.1f} s",
            "" if case else f"{_MOST_S:g} s",
            None if case else read_s <= _MOST_S,
        )


def _read_s(path: Path) -> float:
    started = time.perf_counter()
    read_dataset(path, ReadSettings.parse({}))
    return time.perf_counter() - started
