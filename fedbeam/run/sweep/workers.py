"""Where a sweep's runs are carried out: by default, in child processes on this machine."""

import gc
import itertools
import logging
from typing import Protocol

from fedbeam.errors import FedbeamError
from fedbeam.run.folder import Summary
from fedbeam.run.processes import Children, Tell, next_task, num_cores, serve_parent
from fedbeam.settings.commands import TrainSettings


class Workers(Protocol):
    """Carries out runs, several at a time."""

    @property
    def capacity(self) -> int:
        """How many runs should be going at once."""

    def start(self, name: str, settings: TrainSettings) -> None:
        """Begin a run, whose files are to end up in `settings.out`."""

    def next_ended(self) -> tuple[str, Summary | Exception]:
        """Wait for a run to end. Return its name, with its summary or with what stopped it."""


class LocalWorkers(Children):
    """Carries out runs in child processes, so that a run that crashes harms no other.

    A worker takes one run after another, since loading the libraries costs as much as a short run.
    """

    def __init__(self) -> None:
        super().__init__()
        self._new_names = (f"worker{number}" for number in itertools.count())
        self._idle: list[str] = []
        self._run_of: dict[str, tuple[str, TrainSettings]] = {}

    def __exit__(self, *exception: object) -> None:
        while self._idle:  # These have nothing to save.
            self.dismiss(self._idle.pop())
        super().__exit__(*exception)

    @property
    def capacity(self) -> int:
        return num_cores()

    def start(self, name: str, settings: TrainSettings) -> None:
        if self._idle:
            worker = self._idle.pop()
        else:
            self.spawn(worker := next(self._new_names), __name__)
            self.instruct(worker)
        self._run_of[worker] = name, settings
        self.send(worker, settings)

    def next_ended(self) -> tuple[str, Summary | Exception]:
        while (event := self.next_event()).child in self._idle:  # It has died between two runs.
            self._idle.remove(event.child)
            self.dismiss(event.child)
        name, settings = self._run_of.pop(event.child)
        if event.kind == "ended" and not settings.plugins:  # Those may leave state behind.
            self._idle.append(event.child)
        else:
            self.dismiss(event.child)
        return name, event.value


def _train_in_turn(tell: Tell) -> None:
    from fedbeam.run.train import train

    told: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        """Runs that are alike warn of the same things."""
        was_told = record.getMessage() in told
        told.add(record.getMessage())
        return not was_told

    logging.root.handlers[0].addFilter(is_new)
    gc.freeze()  # Collections then pass over the libraries' objects.
    while True:
        try:
            tell("ended", train(next_task()))
        except (FedbeamError, OSError) as error:
            tell("ended", error)
        gc.collect()  # A run's rows and model must not pile up behind reference cycles.


if __name__ == "__main__":
    serve_parent(_train_in_turn)
