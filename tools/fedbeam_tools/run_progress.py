"""Shows on stderr how far a list of runs has come."""

import time
from datetime import timedelta
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fedbeam.run.sweep.runs import Outcome


class RunProgress:
    """One line for each run that ends. The time left goes by the pace since the start."""

    def __call__(self, num_ended: int, num_runs: int, latest: "Outcome | None") -> None:
        if latest is None:
            self._started, self._num_earlier = time.monotonic(), num_ended
            click.echo(f"{num_runs} runs, of which {num_ended} are already finished.", err=True)
            return
        pace_s = (time.monotonic() - self._started) / (num_ended - self._num_earlier)
        left = timedelta(seconds=round(pace_s * (num_runs - num_ended)))
        ending = f"{latest.status}: {latest.error}" if latest.error else latest.status
        click.echo(f"{num_ended}/{num_runs}, {left} left: {latest.folder.name} {ending}", err=True)
