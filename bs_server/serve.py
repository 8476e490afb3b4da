"""A server of any tier: the root of a run, or an edge of another server."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from bs_server.auth import TlsAuth
from bs_server.fleet.fleet import Fleet
from bs_server.fleet.relay import reporting_to
from bs_server.fleet.service import FleetService
from bs_server.late_ues import hand_out, hand_out_run
from bs_server.transport import GrpcTransport
from fedbeam.federation.client import ClientSession, ServesJobsError
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server, check_optimizer
from fedbeam.pki.credentials import CertsFolder
from fedbeam.report.writing import add_report, report_if_stopped
from fedbeam.run.folder import Summary, claim_folder, read_summary, with_stored_settings
from fedbeam.run.root import OnRound, run_root
from fedbeam.run.site import Site, site_path
from fedbeam.settings.base import flag
from fedbeam.settings.commands import PARENTS_KEYS, ServerSettings
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler, require_loopback, take_part
from fedbeam.wire.renewal import keep_renewed
from fedbeam.wire.transport import Transport
from fedbeam.wire.v1 import federation_pb2 as pb

logger = logging.getLogger(__name__)


def serve_root(settings: ServerSettings, on_round: OnRound) -> Summary:
    settings = with_stored_settings(settings)
    tls = open_tls(settings)
    transport, service = open_transport(settings, tls)
    with transport, claim_folder(settings) as folder:
        service.fleet.read_excluded(folder.path)  # A finished run's model is not for them either.
        logger.info("Listening on %s", transport.address)
        if summary := folder.finished_summary():
            hand_out_run(service.fleet.gate, folder.path, summary, settings)
        else:
            with (
                report_if_stopped(folder, settings),
                open_server(settings, service, tls, folder.name, folder.path) as server,
            ):
                summary = run_root(server, folder, "", on_round)
                folder.write_summary(summary)
        add_report(folder, settings)
    return summary


def serve_edge(settings: ServerSettings, parent: Address) -> Summary:
    """Serve UEs for the parent until its run is over, or for ever if it runs jobs.

    With `out` it is a site, which ends the run by fitting the model to its own UEs.
    """
    warn_of_ignored(settings, {*PARENTS_KEYS} - {"ues", "epsilon"}, "The parent")
    tls = open_tls(settings)
    transport, service = open_transport(settings, tls)
    with transport:
        dialler = Dialler(
            parent, tls.certs if tls else None, transport.adopt_revocations, settings.proxy
        )
        logger.info("Listening on %s", transport.address)
        default_name = f"{socket.gethostname()[:50]}-{transport.address.port}"
        with (
            open_server(settings, service, tls, default_name, settings.out) as server,
            reporting_to(dialler, service),
        ):
            late_ues = _LateUes(transport, service.fleet.gate, settings)
            site = settings.out and site_path(settings.out, server.name)
            if site and settings.resume and (summary := read_summary(site)):
                return late_ues.give_own(site, summary)
            with suppress(ServesJobsError):
                if not settings.jobs:
                    num_ues = settings.given().get("ues", 1)
                    return relay(server, dialler, num_ues, settings.out, late_ues)
            from bs_server.jobs.edge import relay_jobs

            logger.info("Relaying the jobs of %s.", parent)
            transport.hang_up()  # UEs that were waiting for a single run dial again.
            return relay_jobs(server, service.fleet, dialler)


@dataclass(frozen=True)
class _LateUes:
    """Gives an edge's UEs the model of a run that is over. Those that are here first dial again."""

    transport: GrpcTransport
    gate: Transport
    settings: ServerSettings

    def give_shared(self, shared: pb.TrainedModel) -> set[str]:
        self.transport.hang_up()
        return hand_out(self.gate, shared, (), self.settings.patience_s)

    def give_own(self, site: Path, summary: Summary) -> Summary:
        self.transport.hang_up()
        hand_out_run(self.gate, site, summary, self.settings)
        return summary


def relay(
    server: Server,
    dialler: Dialler,
    num_ues: int,
    out: Path | None,
    late_ues: _LateUes | None = None,
) -> Summary:
    """A site that was stopped while it was fitting goes on with that, and needs no parent."""
    site = Site(server, out) if out else None
    if not (site and site.is_due):
        edge = EdgeClient(server, num_ues, site.receive if site else None)
        take_part(dialler, ClientSession(edge, on_late=late_ues.give_shared if late_ues else None))
    if site and site.earlier_summary and late_ues:
        return late_ues.give_own(site.path, site.earlier_summary)
    if site and site.is_due:
        return site.fit()
    counts = asdict(server.clients.counts)
    return {"name": server.name} | {key.removeprefix("num_"): n for key, n in counts.items()}


def warn_of_ignored(settings: ServerSettings, keys: set[str], decider: str) -> None:
    if misplaced := ", ".join(map(flag, sorted(settings.given().keys() & keys))):
        logger.warning("%s decides %s; this server ignores them.", decider, misplaced)


def open_tls(settings: ServerSettings) -> TlsAuth | None:
    """Load --certs, if given. A link that lacks its keys is refused before any socket is opened."""
    role, listen = "edge" if settings.parent else "server", Address.parse(settings.listen)
    if settings.certs is None:
        name = settings.name or ("edge-1" if settings.parent else "cloud")
        for address in (listen, Address.parse(settings.parent or settings.listen)):
            require_loopback(address, role, name, listen)
    check_optimizer(settings, settings.certs)
    if settings.certs is None:
        return None
    keep_renewed(settings.certs)
    return TlsAuth(CertsFolder(settings.certs, [role], settings.name))


def open_transport(
    settings: ServerSettings, tls: TlsAuth | None
) -> tuple[GrpcTransport, FleetService]:
    """Return a transport that does not listen yet, and the operators' service on its port.

    Clients must be reached through the service's `fleet.gate`, which keeps out the excluded.
    """
    transport = GrpcTransport(Address.parse(settings.listen), tls)
    service = FleetService(fleet := Fleet(transport), transport.auth, settings)
    transport.add_services.append(service.add_to)
    if tls:
        tls.on_refusal = lambda name, reason: fleet.incidents.note("turned_away", [name], reason)
    return transport, service


@contextmanager
def open_server(
    settings: ServerSettings,
    service: FleetService,
    tls: TlsAuth | None,
    default_name: str,
    out: Path | None = None,
) -> Iterator[Server]:
    """Yield a server whose status the service shows. `out` is its folder, if it has one."""
    gate = service.fleet.gate
    if tls is None:
        server = Server(settings.name or default_name, settings, gate)
    else:
        name, certs = tls.certs.name, settings.certs
        server = Server(name, settings, gate, None, certs, tls.expiries, tls.revocation_lists)
    service.fleet.watch(server, out, is_root=settings.parent is None)
    with server:
        if server.exporter:
            service.fleet.export_to(server.exporter)
        yield server
