"""Shows the rounds on stderr: a bar on a terminal, a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_LINE_EVERY_S = 2.0


@contextmanager
def round_progress() -> Iterator[Callable[[dict[str, Any], int], None]]:
    display = _bar if sys.stderr.isatty() else _lines
    score = ""
    with display() as show:

        def on_round(line: dict[str, Any], num_rounds: int) -> None:
            nonlocal score
            if scores := line["validation"]:
                metric = "top1" if scores["gain"] is None else "gain"
                score = f", validation {metric} {scores[metric]:.3f}"
            show(line["round"], num_rounds, f"loss {line['loss']:.3f}{score}")

        yield on_round


@contextmanager
def _lines() -> Iterator[Callable[[int, int, str], None]]:
    due = 0.0

    def show(number: int, num_rounds: int, status: str) -> None:
        nonlocal due
        if time.monotonic() >= due or number == num_rounds:
            due = time.monotonic() + _LINE_EVERY_S
            print(f"Round {number}/{num_rounds}: {status}", file=sys.stderr, flush=True)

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
