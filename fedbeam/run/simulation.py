"""Runs a whole federation with no sockets: its servers here, and its UEs here or on Ray."""

import functools
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

from fedbeam import plugins
from fedbeam.data.dataset import Dataset
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.processes import num_cores
from fedbeam.run.root import OnRound, run_root
from fedbeam.run.site import Site
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.cores import ForkingTransport
from fedbeam.simulation.groups import simulated_ues
from fedbeam.simulation.local import LocalTransport
from fedbeam.simulation.ray_cluster import MAX_RETRIES, joined
from fedbeam.wire.transport import Transport, UesLostError

logger = logging.getLogger(__name__)

CreateUes = Callable[[Mapping[str, Dataset]], Transport]
"""Creates the simulated UEs of one server from their rows, and returns a transport to them."""


def simulate(
    settings: TrainSettings, federation: Federation, folder: RunFolder, on_round: OnRound
) -> Summary:
    run = functools.partial(_run_tiers, settings, federation, folder, on_round)
    if settings.ray:
        with joined(settings.ray):
            return _on_ray(run, settings, folder)
    if settings.device:
        return run(lambda ues: simulated_ues(ues, folder.ue_states, settings.device))
    return _on_cores(run, settings, folder)


def _on_cores(
    run: Callable[[CreateUes], Summary], settings: TrainSettings, folder: RunFolder
) -> Summary:
    """Plug-ins stay in this process unless `--cores` is given, as they may not survive a fork."""
    count = settings.cores or (1 if plugins.registered() else num_cores())
    with ExitStack() as transports:

        def create_ues(ues: Mapping[str, Dataset]) -> Transport:
            transport = ForkingTransport(ues, folder.ue_states, count)
            return transports.enter_context(closing(transport))

        return run(create_ues)


def _on_ray(
    run: Callable[[CreateUes], Summary], settings: TrainSettings, folder: RunFolder
) -> Summary:
    """Run with the UEs on Ray. After a lost node, resume with all UEs, to get the same result."""
    from fedbeam.simulation.ray_ues import Shards

    def attempt() -> Summary:
        with Shards(settings.ues, folder.ue_states, settings.device) as shards:
            return run(shards.create_ues)

    for _ in range(MAX_RETRIES):
        try:
            return attempt()
        except UesLostError as error:
            logger.warning("%s Going back to the last checkpoint.", error)
    return attempt()


def _run_tiers(
    settings: TrainSettings,
    federation: Federation,
    folder: RunFolder,
    on_round: OnRound,
    create_ues: CreateUes,
) -> Summary:
    """Run the root over its edges, if it has any, and then let each site fit the model."""
    with ExitStack() as servers:
        edges, sites = [], []
        for name, group in federation.edges.items():
            own, validation = federation.for_edge(name, settings)
            transport = create_ues({ue: federation.ues[ue] for ue in group})
            server = servers.enter_context(Server(name, own, transport, validation))
            if federation.sites:
                sites.append(Site(server, folder.path))
            edges.append(EdgeClient(server, len(group), sites[-1].receive if sites else None))
        transport = LocalTransport(edges) if edges else create_ues(federation.ues)
        with Server(folder.name, settings, transport, federation.validation) as root:
            summary = run_root(root, folder, federation.fingerprint(), on_round)
        for site in sites:
            if site.is_due:
                site.fit()
        return summary
