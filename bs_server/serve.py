"""A server of any tier: the root of a run, or an edge of another server."""

import logging
import socket
from dataclasses import asdict

from bs_server.transport import GrpcTransport
from fedbeam.run.edge_host import EdgeHost
from fedbeam.run.folder import Summary, claim_folder, with_stored_settings
from fedbeam.run.root import OnRound, conduct
from fedbeam.run.station import Station
from fedbeam.settings.address import Address
from fedbeam.settings.base import flag
from fedbeam.settings.commands import ServerSettings, SharedSettings
from fedbeam.settings.task import TaskSettings
from fedbeam.settings.training import StepSettings
from fedbeam.wire.client import take_part
from fedbeam.wire.dialling import Dialler
from fedbeam.wire.responder import Responder

logger = logging.getLogger(__name__)

_AN_EDGES_OWN = {"ues", "optimizer", "optimizer_timeout_s"}


def serve_root(settings: ServerSettings, on_round: OnRound) -> Summary:
    settings = with_stored_settings(settings)
    with (
        GrpcTransport(Address.parse(settings.listen)) as transport,
        claim_folder(settings) as folder,
    ):
        if summary := folder.finished_summary():
            return summary
        logger.info("Listening on %s", transport.address)
        with Station(settings.name or folder.name, settings, transport) as station:
            summary = conduct(station, folder, "", on_round)
            folder.write_summary(summary)
    return summary


def serve_edge(settings: ServerSettings, parent: Address) -> Summary:
    """Serve UEs for the parent until its run is over. An edge keeps nothing on disk."""
    parents_own = {
        *SharedSettings.model_fields,
        *TaskSettings.model_fields,
        *StepSettings.model_fields,
    }
    if misplaced := sorted(settings.given().keys() & parents_own - _AN_EDGES_OWN):
        logger.warning(
            "The parent decides %s; an edge ignores them.", ", ".join(map(flag, misplaced))
        )
    dialler = Dialler(parent)
    with GrpcTransport(Address.parse(settings.listen)) as transport:
        logger.info("Listening on %s", transport.address)
        name = settings.name or f"{socket.gethostname()[:50]}-{transport.address.port}"
        with Station(name, settings, transport) as station:
            return relay(station, dialler, settings.given().get("ues", 1))


def relay(station: Station, dialler: Dialler, num_ues: int) -> Summary:
    take_part(dialler, Responder(EdgeHost(station, num_ues)))
    counts = asdict(station.cohort.counts)
    return {"name": station.name} | {key.removeprefix("num_"): n for key, n in counts.items()}
