"""An agent of a job server: it stays up, and serves the jobs of the submitters that it lists."""

import logging
import time
from typing import NoReturn

from fedbeam.errors import FedbeamError
from fedbeam.jobs.calls import Call, Fleet, PresenceStream, UeProfile
from fedbeam.settings.commands import AgentSettings
from fedbeam.settings.network import LOCAL_SUBMITTER
from fedbeam.wire.grpc_client import Dialler
from ue_agent.confinement import require_confinement, serve_confined
from ue_agent.local_data import LocalDataset

logger = logging.getLogger(__name__)

_IDLE_S = 0.05


def allowed_submitters(settings: AgentSettings) -> frozenset[str]:
    """Return whose jobs this UE serves.

    Without certificates only the machine's owner can reach the server, and needs no listing.
    """
    return frozenset(settings.submitters or ([] if settings.certs else [LOCAL_SUBMITTER]))


def serve_jobs(
    name: str, settings: AgentSettings, data: LocalDataset, dialler: Dialler
) -> NoReturn:
    require_confinement()
    submitters = allowed_submitters(settings)
    presence = PresenceStream(name, False, lambda: Fleet([UeProfile(data.rows.shape, submitters)]))

    def serve(call: Call) -> None:
        rows = data.refresh()
        if not UeProfile(rows.shape, submitters).is_eligible(call):
            raise FedbeamError("The UE's data no longer fits, or it does not list the submitter.")
        serve_confined(name, rows, call, settings, supervise=lambda: presence.check(call))

    if submitters:
        logger.info("%s runs jobs; waiting for one.", dialler.address)
    else:
        logger.warning(
            "%s runs jobs, but with no --submitters this UE serves none.", dialler.address
        )
    presence.serve(dialler, serve, pause=lambda: time.sleep(_IDLE_S))
