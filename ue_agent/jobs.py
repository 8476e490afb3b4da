"""An agent of a job server: it stays up, and serves one job after another."""

import gc
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from fedbeam.errors import FedbeamError
from fedbeam.run.processes import Children
from fedbeam.settings.commands import AgentSettings
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.jobs.attendance import Attendance
from fedbeam.wire.jobs.calls import Attendee, Attendees, Call
from ue_agent.holdings import Holdings
from ue_agent.job_host import JobHost

logger = logging.getLogger(__name__)

_IDLE_S = 0.05


class JobAgent:
    """It runs built-in models itself, and each custom one in a `confined` process."""

    def __init__(
        self, name: str, settings: AgentSettings, holdings: Holdings, dialler: Dialler
    ) -> None:
        self._name, self._settings = name, settings
        self._holdings, self._dialler = holdings, dialler
        self._attendance = Attendance(name, False, lambda: Attendees([self._self]), self._interrupt)
        self._at_work_on: Call | None = None

    def run(self) -> NoReturn:
        logger.info("%s runs jobs; waiting for one.", self._dialler.address)
        signal.signal(signal.SIGUSR1, lambda *_: self._check_work())
        self._attendance.serve(self._dialler, self._serve, pause=lambda: time.sleep(_IDLE_S))

    @property
    def _self(self) -> Attendee:
        return Attendee(self._holdings.rows.shape, frozenset(self._settings.submitters))

    def _serve(self, call: Call) -> None:
        gc.collect()  # The last job's model sits in cycles, which little else would trigger.
        rows = self._holdings.refresh()
        if not self._self.is_wanted(call):
            raise FedbeamError(
                "This UE's data no longer fits, or its owner does not allow the job."
            )
        if call.is_built_in:
            host = JobHost(self._name, rows, call, self._settings.out, lambda: self._working(call))
            host.take_part(self._dialler)
            return
        with Children() as children:
            children.spawn(call.job, "ue_agent.confined")
            try:
                with self._working(call):
                    arguments = {"name": self._name, "rows": rows, "settings": self._settings}
                    children.instruct(call.job, call=call, **arguments)
                    event = children.next_event()
            finally:
                status = children.dismiss(call.job)
        if status == -signal.SIGALRM:
            limit_s = self._settings.max_order_s
            raise FedbeamError(f"The model took over this UE's --max-order-s of {limit_s:g}.")
        if event.kind != "done":
            raise event.value

    @contextmanager
    def _working(self, call: Call) -> Iterator[None]:
        """Mark work that ends with the call, however many steps it has left."""
        try:
            self._at_work_on = call
            self._check_work()
            yield
        finally:
            self._at_work_on = None

    def _interrupt(self) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def _check_work(self) -> None:
        if self._at_work_on:
            self._attendance.check(self._at_work_on)
