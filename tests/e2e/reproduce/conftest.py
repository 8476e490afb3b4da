from collections import deque
from contextlib import nullcontext
from unittest import mock

import pytest

from fedbeam.run.sweep import runs
from fedbeam.run.train import train


class WorkersHere:
    """Carries out each run in this process, when its end is asked for."""

    capacity = 1

    def __init__(self):
        self._started = deque()

    def start(self, name, settings):
        self._started.append((name, settings))

    def next_ended(self):
        name, settings = self._started.popleft()
        return name, train(settings)


@pytest.fixture(scope="module", autouse=True)
def no_process_for_each_run():
    """A study has many short runs. The tests of sweeps cover the processes that it would start."""
    with mock.patch.object(runs, "LocalWorkers", return_value=nullcontext(WorkersHere())):
        yield
