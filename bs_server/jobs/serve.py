"""Starts the root of a job server, or makes an edge relay its parent's jobs."""

import functools
import logging
import time
from pathlib import Path
from typing import NoReturn

from bs_server.jobs.clients import WaitingClients
from bs_server.jobs.runs import JobRunner
from bs_server.jobs.scheduler import Scheduler
from bs_server.jobs.store import JobStore
from bs_server.serve import open_server, open_tls, open_transport, warn_of_ignored
from fedbeam.errors import InputError, require_extra
from fedbeam.federation.client import ClientSession
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server
from fedbeam.jobs.calls import Call, PresenceStream
from fedbeam.locks import locked_folder
from fedbeam.settings.commands import JOB_KEYS, RunSettings, ServerSettings
from fedbeam.settings.task import TaskSettings
from fedbeam.settings.training import MIN_TEAM
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.transport import Transport

logger = logging.getLogger(__name__)

_DEFAULT_OUT = Path("runs", "jobs")
_IDLE_S = 0.05


def serve_jobs(settings: ServerSettings) -> NoReturn:
    """Run the jobs in `out`, and those that are submitted, until the process is stopped."""
    require_extra("service", "--jobs")
    from bs_server.jobs.metrics import export_jobs
    from bs_server.jobs.service import JobService
    from bs_server.jobs.status import add_jobs

    warn_of_ignored(
        settings, {*JOB_KEYS, *TaskSettings.model_fields} - {"plain_updates", "epsilon"}, "Each job"
    )
    tls, out = open_tls(settings), settings.out or _DEFAULT_OUT
    if (out / "run.toml").exists():
        raise InputError(f"{out} holds a single run. Give the jobs another --out.")
    with locked_folder(out):
        transport, service = open_transport(settings, tls)
        store, clients = JobStore(out), WaitingClients(service.fleet.gate)
        transport.add_services.append(JobService(store, clients, transport.auth).add_to)
        service.fleet.additions.append(functools.partial(add_jobs, store))
        with transport, open_server(settings, service, tls, out.resolve().name, out) as server:
            if server.exporter:
                export_jobs(store, server.exporter)
            logger.info("Listening on %s", transport.address)
            logger.info("Jobs are kept in %s", out)
            runner, min_team = JobRunner(store, clients, server), MIN_TEAM if tls else 1
            scheduler = Scheduler(store, clients, runner, time.time, min_team)
            while True:
                clients.receive(_IDLE_S)
                scheduler.step()


def relay_jobs(edge: Server, transport: Transport, dialler: Dialler) -> NoReturn:
    """Pass each of the parent's calls on to the eligible UEs, and be their edge for that job."""
    clients = WaitingClients(transport)
    presence = PresenceStream(edge.name, is_edge=True, fleet=lambda: clients.fleet)
    settings = RunSettings.of(edge.settings, validation=None)  # No server runs a submitted graph.

    def relay(call: Call) -> None:
        with (
            clients.calling(call, lambda: presence.check(call)),
            edge.for_job(settings, clients) as server,
        ):
            server.clients.shape = call.shape
            take_part(dialler, ClientSession(EdgeClient(server, 1), call.ticket))

    presence.serve(dialler, relay, pause=lambda: clients.receive(_IDLE_S))
