"""The priced tuner beside fixed settings, over TLS on a slow link that nobody describes to it."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.measure import FEDBEAM, whole
from benchmarks.radio_link import RadioLink, radio_link
from fedbeam.ndarrays import FloatArray

_DELAY_S, _DOWNLINK_BPS, _UPLINK_BPS = 0.04, 1e6, 64e3
_PREFERENCES = {"equal weights": (0.25, 0.25, 0.25, 0.25), "transmission alone": (0, 0.5, 0, 0.5)}
_MOST_RATIO = 1.25
Flags = Mapping[str, object]
_HALF: dict[str, object] = {"bits": 1, "keep": 0.5}
_FIFTH: dict[str, object] = {"bits": 1, "keep": 0.2}


@dataclass(frozen=True)
class Task:
    """A model with its target, its UEs' files, and the fixed settings that the tuner must match."""

    title: str
    flags: Flags
    ues: Sequence[Path]
    fixed: Sequence[Flags]


def rows(bench: Bench) -> Iterator[Row]:
    for task in (default_task, search_task):
        yield from priced_on_slow_link(bench, task(bench))


def default_task(bench: Bench) -> Task:
    flags = {"codebook": "angle", "beams": 360, "snr_db": 5, "train_snr_db": "15,20,25"}
    fixed: list[Flags] = [
        *(
            {"participants": 4, "local_steps": steps} | compression
            for steps in (4, 16)
            for compression in (_HALF, _FIFTH)
        ),
        *({"participants": k, "local_steps": steps} for k in (4, 8) for steps in (4, 16, 64)),
    ]
    return Task("the default model", flags | {"target": "gain=0.987"}, bench.paper_ues, fixed)


def search_task(bench: Bench) -> Task:
    flags = {"search": True, "target": "gain=0.985"}
    one_team: dict[str, object] = {"participants": 4}
    fixed: list[Flags] = [
        *(one_team | {"local_steps": steps} for steps in (1, 8, 32)),
        *({"local_steps": 3}, _HALF, _FIFTH, one_team | _HALF),
    ]
    return Task("the search model", flags, bench.dealt(bench.sites[0]), fixed)


def priced_on_slow_link(bench: Bench, task: Task) -> Iterator[Row]:
    """Each cost counts relative to that of the run with no tuner and no further flags."""
    with radio_link(1) as link:
        link.delay_s, link.downlink_bps, link.uplink_bps = _DELAY_S, _DOWNLINK_BPS, _UPLINK_BPS
        cell = _Cell(bench, task, link)
        untuned, *others = (cell.costs({"costs": "measured", **each}) for each in ({}, *task.fixed))
        fixed = np.nan_to_num(np.array([untuned, *others]) / untuned, nan=1e9)
        for title, weights in _PREFERENCES.items():
            cost = cell.costs({"prefer": ",".join(map(str, weights))}) / untuned @ weights
            least, best = (fixed @ weights).min(), ({}, *task.fixed)[np.argmin(fixed @ weights)]
            yield Row(
                f"priced on a slow link, {task.title}, {title}",
                f"{cost / least:.2f} times the best fixed setting: {cost:.3f} of the untuned cost, "
                f"against {least:.3f} with {' '.join(_typed(best)) or 'no flags'}",
                f"{_MOST_RATIO} times",
                bool(cost <= _MOST_RATIO * least),
            )


@dataclass(frozen=True)
class _Cell:
    """A server, and a task's agents at the far end of a link."""

    bench: Bench
    task: Task
    link: RadioLink

    @cached_property
    def _certs(self) -> Path:
        return self.bench.certs([data.stem for data in self.task.ues], [self.link.near])

    def costs(self, flags: Flags) -> FloatArray:
        """Return the four costs of reaching the target, as means over seeds; NaN if one misses."""
        runs = [self._run({**flags, "seed": seed}) for seed in self.bench.repeats]
        return np.asarray(np.mean(runs, axis=0))

    def _run(self, flags: Flags) -> list[float]:
        own = {"listen": "0.0.0.0:50051", "certs": self._certs / "cloud", "out": self.bench.fresh()}
        server = [
            *FEDBEAM,
            "server",
            "--json",
            "--no-report",
            *_typed({**self.task.flags, **flags, **own}),
        ]
        agent = [*self.link.enter, *FEDBEAM, "agent", "--server", f"{self.link.near}:50051"]
        agents = ([*agent, "--data", ue, "--certs", self._certs / ue.stem] for ue in self.task.ues)
        summary = json.loads(whole(server, *agents)[1])
        outcome = {
            key: summary[key] for key in ("rounds", "costs", "uplink_bytes", "train_seconds")
        }
        print(*_typed(flags), json.dumps(outcome), file=sys.stderr, flush=True)
        return list(summary["costs"].values()) if summary["reached_target"] else [np.nan] * 4


def _typed(flags: Flags) -> list[str]:
    return [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in flags.items()
    ]
