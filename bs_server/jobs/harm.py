"""Looks for harmful updates in each job whose data fits a job server's `--validation` file.

The rows serve no other purpose. A job's scores stay the UEs' own, so they mean the same on every
server, and its submitter learns no score of the server's rows.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bs_server.jobs.reference import ConfinedReference
from fedbeam.data.dataset import Dataset
from fedbeam.data.prepare import read_part
from fedbeam.data.split import Part
from fedbeam.errors import InputError
from fedbeam.federation.server import Server
from fedbeam.jobs.calls import Call
from fedbeam.learning.harm import HarmDetector
from fedbeam.learning.model import Model
from fedbeam.settings.commands import RunSettings

logger = logging.getLogger(__name__)


class HarmSearch:
    """Gives each run a detector, and keeps its findings for the status when the run is over."""

    def __init__(self, settings: RunSettings) -> None:
        if settings.validation and sys.platform == "win32":
            raise InputError(
                "On Windows a server cannot limit a job's time and memory, so with jobs it takes "
                "no --validation. Run it under WSL 2 or on Linux."
            )
        if settings.validation and not settings.validation.exists():
            raise InputError(f"--validation: {settings.validation} does not exist.")
        self._settings, self._warned_of = settings, ""

    @contextmanager
    def during(self, call: Call, server: Server) -> Iterator[None]:
        """Search in the run of a job's server. It has a detector from each `start` on."""
        reference = None

        def open_detector(model: Model) -> HarmDetector | None:
            nonlocal reference
            children.close()  # An edge starts again whenever it has redialled its parent.
            if (rows := self._rows_for(call)) is None:
                return None
            reference = children.enter_context(ConfinedReference(model, rows))
            return HarmDetector(reference, model.bundle.manifest.loss_at_chance)

        server.open_detector, incidents = open_detector, server.clients.incidents
        with ExitStack() as children:
            try:
                yield
                if reference and not reference.has_failed:
                    for name in server.clients.connected.keys() | server.clients.departed:
                        incidents.clear("set_aside", name)
            finally:
                for name, number in server.set_aside.items():
                    reason = f"In {call.model}, its updates kept raising the validation loss"
                    incidents.note_of_sum("set_aside", name, f"{reason} until round {number}.")

    def _rows_for(self, call: Call) -> Dataset | None:
        """Read the file for each run, so that it can be replaced while the server is up."""
        if call.is_check or not (path := self._settings.validation):
            return None
        try:
            return read_part(path, self._settings, call.shape, Part.VALIDATION)
        except (InputError, OSError) as error:
            if call.job != self._warned_of:
                logger.warning("Job %s has no search for harmful updates. %s", call.job, error)
            self._warned_of = call.job
            return None
