"""A server of any tier: the root of a run, or an edge of another server."""

import logging
import socket
from dataclasses import asdict
from typing import TYPE_CHECKING

from bs_server.transport import GrpcTransport
from fedbeam.errors import require_extra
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
from fedbeam.wire.dialling import Dialler, require_loopback
from fedbeam.wire.responder import Responder
from fedbeam.wire.tls.credentials import CertsFolder

if TYPE_CHECKING:
    from bs_server.gate import Gate

logger = logging.getLogger(__name__)

_AN_EDGES_OWN = {"ues", "optimizer", "optimizer_timeout_s"}


def serve_root(settings: ServerSettings, on_round: OnRound) -> Summary:
    settings = with_stored_settings(settings)
    gate = _open_gate(settings)
    with (
        GrpcTransport(Address.parse(settings.listen), gate) as transport,
        claim_folder(settings) as folder,
    ):
        if summary := folder.finished_summary():
            return summary
        logger.info("Listening on %s", transport.address)
        with _station(settings, transport, gate, folder.name) as station:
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
    gate = _open_gate(settings)
    with GrpcTransport(Address.parse(settings.listen), gate) as transport:
        dialler = Dialler(parent, gate.certs if gate else None, transport.adopt_revocations)
        logger.info("Listening on %s", transport.address)
        default_name = f"{socket.gethostname()[:50]}-{transport.address.port}"
        with _station(settings, transport, gate, default_name) as station:
            return relay(station, dialler, settings.given().get("ues", 1))


def relay(station: Station, dialler: Dialler, num_ues: int) -> Summary:
    take_part(dialler, Responder(EdgeHost(station, num_ues)))
    counts = asdict(station.cohort.counts)
    return {"name": station.name} | {key.removeprefix("num_"): n for key, n in counts.items()}


def _open_gate(settings: ServerSettings) -> "Gate | None":
    """Check that every link has the keys that it needs, before any socket is opened."""
    role, listen = "edge" if settings.parent else "server", Address.parse(settings.listen)
    if settings.certs is None:
        name = settings.name or ("edge-1" if settings.parent else "cloud")
        for address in (listen, Address.parse(settings.parent or settings.listen)):
            require_loopback(address, role, name, listen)
    if settings.optimizer:
        require_extra("service", "--optimizer")
        from fedbeam.wire.optimizer_link import check_dialling

        check_dialling(settings.optimizer, settings.certs)
    if settings.certs is None:
        return None
    require_extra("service", "A server with --certs")
    from bs_server.gate import Gate

    return Gate(CertsFolder(settings.certs, [role], settings.name))


def _station(
    settings: ServerSettings, transport: GrpcTransport, gate: "Gate | None", default_name: str
) -> Station:
    if gate is None:
        return Station(settings.name or default_name, settings, transport)
    return Station(gate.certs.name, settings, transport, None, settings.certs, gate.expiries)
