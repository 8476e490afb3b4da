"""One server's part of the fleet: its status, and the UEs that it keeps out."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ValidationError

from bs_server.fleet.curve import read_curve
from bs_server.fleet.gate import Gate
from bs_server.fleet.troubles import in_order
from bs_server.fleet.view import ServerView, disk_usage
from fedbeam.errors import FedbeamError
from fedbeam.federation.collect import some_of
from fedbeam.federation.incidents import IncidentLog
from fedbeam.federation.server import Server
from fedbeam.files import ROUNDS_FILE, write_whole
from fedbeam.wire.transport import Transport
from fedbeam.wire.v1 import fleet_pb2 as pb

if TYPE_CHECKING:
    from fedbeam.metrics.exporter import Exporter

logger = logging.getLogger(__name__)

EXCLUDED_FILE = "excluded.json"

Addition = Callable[[pb.Status, str], None]
"""Adds to a server's own status, whose first server it is, for the operator of the given name."""


class _Excluded(BaseModel):
    format_version: Literal[1] = 1
    names: list[str]


class Fleet:
    """Joins what a server knows of its members, for the operators' service.

    Attributes:
        gate: the transport that the server must use.
        additions: add what other parts of the server know. They run in the service's thread.
    """

    def __init__(self, transport: Transport, clock: Callable[[], float] = time.monotonic) -> None:
        self.incidents = IncidentLog(clock)
        self.gate = Gate(transport, self.incidents)
        self.additions: list[Addition] = []
        self._server: Server | None = None
        self._out: Path | None = None
        self._is_root = False
        self._changing = threading.Lock()

    def watch(self, server: Server, out: Path | None, is_root: bool) -> None:
        """Take up a server that has read from the gate nothing yet. A root's `out` has the list."""
        server.clients.incidents, gate = self.incidents, self.gate
        server.num_excused = (lambda: len(gate.excluded)) if is_root else (lambda: gate.num_held)
        if is_root and out:
            self.read_excluded(out)
        self._server, self._out, self._is_root = server, out, is_root

    def read_excluded(self, out: Path) -> None:
        if (path := out / EXCLUDED_FILE).exists():
            try:
                stored = _Excluded.model_validate_json(path.read_bytes())
            except ValidationError:
                raise FedbeamError(
                    f"{path} is damaged, or of a later release. To readmit all UEs, delete it."
                ) from None
            self.gate.excluded = frozenset(stored.names)

    @property
    def server(self) -> Server:
        if self._server is None:
            raise FedbeamError("The server is starting, or its run is finished already.")
        return self._server

    def status(self, caller: str, below: Mapping[str, pb.Status | None]) -> pb.Status:
        """Return this server's status with its edges', which is None for one that gave none."""
        reports = {edge: report for edge, report in sorted(below.items()) if report}
        known = {member.name for report in reports.values() for member in report.members}
        status = ServerView(self.server, self.gate, self._out).status(known, self._is_root)
        name = self.server.name
        if self._out and (metric := status.servers[0].metric) and not self.server.job:
            status.curve.extend(read_curve(self._out / ROUNDS_FILE, metric))
        for add in self.additions:
            add(status, caller)
        for edge in sorted(below.keys() - reports.keys()):
            text = f"The edge {edge} has not sent its status, so its UEs are not shown."
            status.troubles.add(kind="no_report", names=[edge], server=name, text=text)
        for trouble in (each for each in status.troubles if each.kind == "set_aside"):
            under = (reports[edge].members for edge in trouble.names if edge in reports)
            if ues := [each.name for members in under for each in members if not each.is_edge]:
                trouble.text += f" The cause is among its UEs: {some_of(ues)}."
        for report in reports.values():
            for server in report.servers[:1]:
                server.parent = name
            status.servers.extend(report.servers)
            status.members.extend(report.members)
            status.troubles.extend(report.troubles)
        ordered = pb.Status(troubles=in_order(status.troubles))
        status.ClearField("troubles")
        status.MergeFrom(ordered)
        return status

    def export_to(self, exporter: "Exporter") -> None:
        def members() -> dict[str, int]:
            return ServerView(self.server, self.gate, self._out).count_states()

        def disk() -> dict[str, int]:
            usage = disk_usage(self._out)
            return {"free": usage.free, "total": usage.total} if usage else {}

        exporter.add_gauge("members", "The server's own UEs and edges.", "state", members)
        exporter.add_gauge("disk_bytes", "The disk that holds the server's --out.", "space", disk)

    def set_excluded(self, names: Collection[str], is_excluded: bool, operator: str) -> None:
        """Change the root's list. The change takes effect only once it is on disk."""
        with self._changing:
            before = self.gate.excluded
            excluded = before.union(names) if is_excluded else before.difference(names)
            if self._out:
                stored = _Excluded(names=sorted(excluded)).model_dump_json(indent=2)
                write_whole(self._out / EXCLUDED_FILE, stored.encode())
            self.adopt(excluded, () if is_excluded else names)
        action = "excluded" if is_excluded else "readmitted"
        logger.warning("%s has %s %s.", operator, action, ", ".join(sorted(names)))

    def adopt(self, excluded: Collection[str], readmitted: Collection[str]) -> None:
        """Keep out these UEs from now on, and give the readmitted ones a new start."""
        self.gate.excluded = frozenset(excluded)
        if harm := (self.server.job or self.server).harm:
            harm.pardon(readmitted)
        for name in readmitted:
            self.incidents.forget(name)
