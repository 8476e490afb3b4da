"""Starts the root of a job server."""

import functools
import logging
import time
from pathlib import Path
from typing import NoReturn

from bs_server.jobs.checks import Monitor
from bs_server.jobs.clients import IDLE_S, WaitingClients
from bs_server.jobs.deployment import Deployment
from bs_server.jobs.retention import delete_old_runs
from bs_server.jobs.runs import JobRunner
from bs_server.jobs.scheduler import Scheduler
from bs_server.jobs.store import JobStore
from bs_server.serve import open_server, open_tls, open_transport, warn_of_ignored
from fedbeam.errors import InputError, require_extra
from fedbeam.files import SETTINGS_FILE
from fedbeam.locks import locked_folder
from fedbeam.settings.commands import JOB_KEYS, ServerSettings
from fedbeam.settings.task import TaskSettings
from fedbeam.settings.training import MIN_TEAM

logger = logging.getLogger(__name__)

_DEFAULT_OUT = Path("runs", "jobs")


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
    if (out / SETTINGS_FILE).exists():
        raise InputError(f"{out} holds a single run. Give the jobs another --out.")
    with locked_folder(out):
        transport, service = open_transport(settings, tls)
        store = JobStore(out)
        deployment = Deployment(store, time.time)
        clients = WaitingClients(service.fleet.gate, deployment)
        jobs = JobService(store, deployment, clients, transport.auth, settings.epsilon)
        transport.add_services.append(jobs.add_to)
        service.fleet.additions.append(functools.partial(add_jobs, store, deployment, jobs))
        service.fleet.additions.append(clients.add_models)
        with transport, open_server(settings, service, tls, out.resolve().name, out) as server:
            runner, min_team = JobRunner(store, clients, server), MIN_TEAM if tls else 1
            scheduler = Scheduler(store, deployment, clients, runner, time.time, min_team)
            if server.exporter:
                export_jobs(store, deployment, scheduler, server.exporter)
            logger.info("Listening on %s", transport.address)
            logger.info("Jobs are kept in %s", out)
            monitor, tidied_at = Monitor(store, deployment, clients, runner, time.time), None
            while True:
                if settings.keep_runs and store.version != tidied_at:
                    tidied_at = store.version
                    delete_old_runs(store, deployment, settings.keep_runs)
                clients.receive(IDLE_S)
                monitor.step()
                scheduler.step()
