"""The short commands on small, usual and large files, and the optimizer's replies."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, fedbeam, free_address, median_usage, running, whole
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.wire.optimizer_client import RemoteTunerClient


def rows(bench: Bench) -> Iterator[Row]:
    def seconds(*arguments: object) -> str:
        return (
            f"{median_usage([whole([*FEDBEAM, *arguments])[0] for _ in bench.repeats]).wall_s:.2f}"
        )

    yield Row("--help", f"{seconds('--help')} s")
    sizes = (400, 8_000, 80_000) if bench.quick else (400, 8_000, 80_000, 800_000)
    files = [bench.generate("--array", 64, "--rows-per-ue", size // 8) for size in sizes]
    model = fedbeam("train", "--data", files[1], "--in-process", "--out", bench.fresh())["out"]
    of_rows = " / ".join(f"{size:,}" for size in sizes) + " rows"
    for command in (["data", "inspect"], ["predict", model], ["evaluate", model]):
        name = "data inspect" if command[0] == "data" else command[0]
        yield Row(
            f"{name}, {of_rows}", " / ".join(seconds(*command, path) for path in files) + " s"
        )
    trained = " / ".join(
        f"{whole([*FEDBEAM, 'train', '--data', path, '--out', bench.fresh()])[0].wall_s:.1f}"
        for path in files
    )
    yield Row(f"train, {of_rows}", f"{trained} s")
    yield Row("the optimizer's reply to a round, median", f"{_reply_s() * 1e3:.2f} ms")


def _reply_s() -> float:
    endpoint, hyperparameters, times = f"tcp://{free_address()}", Hyperparameters(8, 4), []
    with (
        running([*FEDBEAM, "optimizer", "--listen", endpoint]),
        closing(
            RemoteTunerClient(
                endpoint, "bench", TunerConfig(start=hyperparameters, tuner="fedtune")
            )
        ) as client,
    ):
        for number in range(1000):
            report = RoundReport(
                accuracy=number / 1000, costs=Costs(1, 2, 3, 4), hyperparameters=hyperparameters
            )
            started = time.perf_counter()
            client.report(report)
            times.append(time.perf_counter() - started)
    return statistics.median(times)
