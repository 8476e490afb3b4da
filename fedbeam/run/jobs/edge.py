"""An edge of a job server: it passes each call on, and is an ordinary edge for that job."""

from typing import NoReturn

from fedbeam.run.edge_host import EdgeHost
from fedbeam.run.station import Station
from fedbeam.settings.commands import RunSettings
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.jobs.attendance import Attendance
from fedbeam.wire.jobs.calls import Call
from fedbeam.wire.jobs.lobby import Lobby
from fedbeam.wire.responder import Responder
from fedbeam.wire.transport import Transport

_IDLE_S = 0.05


def relay_jobs(edge: Station, transport: Transport, dialler: Dialler) -> NoReturn:
    lobby = Lobby(transport)
    # A server never runs a submitted graph.
    settings = RunSettings.of(edge.settings, validation=None)
    attendance = Attendance(edge.name, is_edge=True, attendees=lambda: lobby.attendees)

    def relay(call: Call) -> None:
        with (
            lobby.calling(call, lambda: attendance.check(call)),
            edge.for_job(settings, lobby) as station,
        ):
            station.cohort.roster.shape = call.shape
            take_part(dialler, Responder(EdgeHost(station, 1), call.ticket))

    attendance.serve(dialler, relay, pause=lambda: lobby.receive(_IDLE_S))
