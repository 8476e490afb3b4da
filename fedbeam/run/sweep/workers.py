"""Where a sweep's runs are carried out: by default, each in a process of its own."""

import os
from typing import Protocol

from fedbeam.run.folder import Summary
from fedbeam.run.processes import Children, Tell, serve_parent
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
    """Carries out each run in a child process, so that one that crashes harms no other."""

    @property
    def capacity(self) -> int:
        return len(os.sched_getaffinity(0))

    def start(self, name: str, settings: TrainSettings) -> None:
        self.spawn(name, __name__)
        self.instruct(name, settings=settings)

    def next_ended(self) -> tuple[str, Summary | Exception]:
        event = self.next_event()
        self.dismiss(event.child)
        return event.child, event.value


def _train(tell: Tell, settings: TrainSettings) -> Summary:
    from fedbeam.run.train import train

    return train(settings)


if __name__ == "__main__":
    serve_parent(_train)
