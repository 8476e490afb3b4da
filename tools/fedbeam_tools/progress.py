"""Shows on stderr how far a run, or a list of runs, has come."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

from fedbeam.files import ROUNDS_FILE, SUMMARY_FILE
from fedbeam_tools import logs

if TYPE_CHECKING:
    from fedbeam.run.sweep.runs import Outcome

_LINE_EVERY_S = 2.0
_QUIET_S = 20.0
_LOG_TAIL_BYTES = 1 << 14


@contextmanager
def round_progress() -> Iterator[Callable[[dict[str, Any], int], None]]:
    """Yield a function that shows each round: as a bar on a terminal, else a line now and then."""
    display = _bar if sys.stderr.isatty() and logs.is_plain() else _lines
    score = ""
    with display() as show:

        def on_round(line: dict[str, Any], num_rounds: int) -> None:
            nonlocal score
            if scores := line["validation"]:
                metric = "top1" if scores["gain"] is None else "gain"
                score = f"validation {metric} {scores[metric]:.3f}"
            loss = "" if line["loss"] is None else f"loss {line['loss']:.3f}"
            show(line["round"], num_rounds, ", ".join(filter(None, (loss, score))))

        yield on_round


@contextmanager
def _lines() -> Iterator[Callable[[int, int, str], None]]:
    due = 0.0

    def show(number: int, num_rounds: int, status: str) -> None:
        nonlocal due
        if time.monotonic() >= due or number == num_rounds:
            due = time.monotonic() + _LINE_EVERY_S
            logs.say(f"Round {number}/{num_rounds}: {status}".strip(": "))

    yield show


@contextmanager
def _bar() -> Iterator[Callable[[int, int, str], None]]:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        "Round", *columns, "{task.description}", console=Console(stderr=True)
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda number, num_rounds, status: bar.update(
            task, completed=number, total=num_rounds, description=status
        )


class Work(NamedTuple):
    """A run's expected time, in any unit, and its rounds at most."""

    effort: float
    num_rounds: int


class RunProgress:
    """Prints a line for each run that ends, with the time left at the pace since the start.

    Given the `work` of each run folder, it also counts the rounds that unfinished runs have logged.
    Inside a `with` block it then prints a line now and then, even if no run ends.
    """

    def __init__(self, work: Mapping[Path, Work] | None = None) -> None:
        self._work = work or {}
        self._ended = {path for path in self._work if (path / SUMMARY_FILE).exists()}
        self._num_ended, self._num_runs = len(self._ended), len(self._work)
        self._is_over = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._print_while_none_ends, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()

    def __call__(self, num_ended: int, num_runs: int, latest: "Outcome | None") -> None:
        self._num_ended, self._num_runs = num_ended, num_runs
        if latest is None:
            self._started, self._share_at_start = time.monotonic(), self._share_done()
            click.echo(f"Runs already finished: {num_ended} of {num_runs}.", err=True)
            return
        self._ended.add(latest.folder)
        ending = f"{latest.status}: {latest.error}" if latest.error else latest.status
        self._print(self._share_done(), f"{latest.folder.name} {ending}")

    def _print_while_none_ends(self) -> None:
        num_ended = self._num_ended
        while not self._is_over.wait(_QUIET_S):
            if num_ended == self._num_ended:
                self._print(share := self._share_done(), f"{share:.1%} of the work is done")
            num_ended = self._num_ended

    def _print(self, share: float, news: str) -> None:
        left: timedelta | str = "some time"
        if (gained := share - self._share_at_start) > 0:
            elapsed_s = time.monotonic() - self._started
            left = timedelta(seconds=round(elapsed_s * (1 - share) / gained))
        click.echo(f"{self._num_ended}/{self._num_runs}, {left} left: {news}", err=True)

    def _share_done(self) -> float:
        if not self._work:
            return self._num_ended / self._num_runs
        done = sum(
            effort * (1 if path in self._ended else _last_round(path) / num_rounds)
            for path, (effort, num_rounds) in self._work.items()
        )
        return done / sum(work.effort for work in self._work.values())


def _last_round(folder: Path) -> int:
    with suppress(OSError, IndexError, ValueError), (folder / ROUNDS_FILE).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return int(json.loads(log.read().split(b"\n")[-2])["round"])
    return 0
