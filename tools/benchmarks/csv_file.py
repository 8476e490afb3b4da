"""The time to read a CSV file of a million rows, each with a time, a position and 64 powers."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, median_usage, whole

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
        usage = median_usage([whole([*FEDBEAM, "data", "inspect", path])[0] for _ in bench.repeats])
        size_mb = path.stat().st_size / 1e6
        yield Row(
            f"`data inspect` on a CSV file of {count:,} rows{case}",
            f"{usage.wall_s:.1f} s ({usage.cpu_s:.1f} s of CPU) for {size_mb:.0f} MB",
            *(() if case else (f"{_MOST_S:g} s", usage.wall_s <= _MOST_S)),
        )
