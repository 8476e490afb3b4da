"""The root of a job server."""

import logging
import os
from pathlib import Path
from typing import NoReturn

from bs_server.serve import open_station, open_tls, warn_of_ignored
from bs_server.transport import GrpcTransport
from fedbeam.errors import InputError, require_extra
from fedbeam.run.folder import lock_folder
from fedbeam.run.jobs.scheduler import Scheduler
from fedbeam.run.jobs.store import JobStore
from fedbeam.settings.address import Address
from fedbeam.settings.commands import JOB_KEYS, ServerSettings
from fedbeam.settings.task import TaskSettings
from fedbeam.wire.jobs.lobby import Lobby

logger = logging.getLogger(__name__)

_DEFAULT_OUT = Path("runs", "jobs")


def serve_jobs(settings: ServerSettings) -> NoReturn:
    """Run the jobs in `out`, and those that are submitted, until the process is stopped."""
    require_extra("service", "--jobs")
    from bs_server.job_service import JobService

    warn_of_ignored(settings, {*JOB_KEYS, *TaskSettings.model_fields}, "Each job")
    tls, out = open_tls(settings), settings.out or _DEFAULT_OUT
    if (out / "run.toml").exists():
        raise InputError(f"{out} holds a single run. Give the jobs another --out.")
    lock = lock_folder(out)
    try:
        transport = GrpcTransport(Address.parse(settings.listen), tls)
        store, lobby = JobStore(out), Lobby(transport)
        transport.add_services.append(JobService(store, lobby, transport.auth).add_to)
        with transport, open_station(settings, transport, tls, out.resolve().name) as station:
            logger.info("Listening on %s", transport.address)
            logger.info("Jobs are kept in %s", out)
            Scheduler(store, lobby, station).run_forever()
    finally:
        os.close(lock)
