"""A site that stays as it is for ten days and then changes, under a job with --on-decay.

The change is to the second --site or, with only one, to its mirror image. No old row is deleted.
"""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, fedbeam, free_address, running
from fedbeam.jobs.operator import Operator
from fedbeam.ndarrays import ComplexArray
from fedbeam.settings.network import OperatorSettings
from fedbeam.wire.v1.jobs_pb2 import Job

_NUM_UES, _ROWS_A_DAY, _QUIET_DAYS, _CHANGED_DAYS = 4, 200, 10, 4
_PATIENCE_S = 600


def rows(bench: Bench) -> Iterator[Row]:
    before = _channels(bench.sites[0])
    after = _channels(bench.sites[1]) if bench.sites[1:] else before[:, ::-1]
    address, out = free_address(), bench.fresh("jobs")
    folders = [bench.fresh(f"ue{number}") for number in range(_NUM_UES)]
    _add_rows(folders, 0, before[_QUIET_DAYS * _ROWS_A_DAY :])
    agents = (["agent", "--server", address, "--data", f, "--out", f"{f}-out"] for f in folders)
    commands = ["server", "--jobs", "--listen", address, "--out", out], *agents
    operator = Operator(OperatorSettings.parse({"server": address}))

    def job_once(condition: Callable[[Job], object]) -> Job:
        give_up_at = time.monotonic() + _PATIENCE_S
        while not condition(job := operator.jobs()[0]):
            if time.monotonic() > give_up_at:
                raise TimeoutError(f"The job has made no progress: {job}")
            time.sleep(0.5)
        return job

    def live_a_day(day: int, channels: ComplexArray) -> tuple[float, bool]:
        """Return the day's score, and whether it means decay. Wait for any run that it starts."""
        earlier, added_at = operator.jobs()[0], time.time()
        _add_rows(folders, day, channels[:_ROWS_A_DAY])
        model = job_once(lambda job: job.models[0].checked_at > added_at).models[0]
        job_once(lambda job: job.runs >= earlier.runs + model.is_decayed)
        return model.score, model.is_decayed

    with running(*([*FEDBEAM, *command] for command in commands)):
        flags = "--probes", 8, "--ues", _NUM_UES, "--data", bench.sites[0], "--no-report"
        upkeep = "--repeat", 100, "--on-decay", "--check-every-s", 1
        job_id = fedbeam("job", "submit", "--server", address, *flags, *upkeep)["job"]
        job_once(lambda job: job.runs)
        yield Row("gain on the first run's test rows", _test_scores(out / job_id / "run-1"))
        quiet = [live_a_day(1 + n, before[n * _ROWS_A_DAY :]) for n in range(_QUIET_DAYS)]
        scores, num_alerts = [score for score, _ in quiet], sum(alert for _, alert in quiet)
        measured = f"gain {min(scores):.2f} to {max(scores):.2f}; {num_alerts} alerts"
        yield Row(f"{_QUIET_DAYS} days with no change", measured, "no alert", not num_alerts)
        for n in range(_CHANGED_DAYS):
            score, is_decayed = live_a_day(1 + _QUIET_DAYS + n, after[n * _ROWS_A_DAY :])
            measured = f"gain {score:.2f}" + "; an alert and a new run" * is_decayed
            target = ("an alert", is_decayed) if n == 0 else ("", None)
            yield Row(f"day {n + 1} after the change", measured, *target)


def _channels(site: Path) -> ComplexArray:
    """Return the rows that have a signal, in random order."""
    channels = np.load(site)["h"]
    return np.random.default_rng(0).permutation(channels[channels.any(axis=1)])


def _add_rows(folders: list[Path], day: int, channels: ComplexArray) -> None:
    for folder, own in zip(folders, np.array_split(channels, len(folders)), strict=True):
        folder.mkdir(exist_ok=True)
        np.savez(folder / ".new.npz", h=own)
        (folder / ".new.npz").rename(folder / f"day{day:03d}.npz")


def _test_scores(run: Path) -> str:
    summary = json.loads((run / "summary.json").read_bytes())
    others = ", ".join(f"{name} {each['gain']:.2f}" for name, each in summary["baselines"].items())
    return f"{summary['test']['gain']:.2f}, on {summary['test']['rows']} rows; {others}"
