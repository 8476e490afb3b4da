"""Runs a whole federation with no sockets: its servers here, and its UEs here or on Ray."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing

from fedbeam import plugins
from fedbeam.data.dataset import Dataset
from fedbeam.federation.client import UeClient
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.processes import num_cores
from fedbeam.run.root import OnRound, run_root
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.cores import ForkingTransport
from fedbeam.simulation.local import LocalTransport, simulated_ues
from fedbeam.simulation.ray_cluster import MAX_RETRIES, joined
from fedbeam.wire.transport import Transport, UesLostError

logger = logging.getLogger(__name__)

CreateUes = Callable[[Mapping[str, Dataset]], Transport]
"""Creates the simulated UEs of one server from their rows, and returns a transport to them."""


def simulate(
    settings: TrainSettings, federation: Federation, folder: RunFolder, on_round: OnRound
) -> Summary:
    def run(create_ues: CreateUes) -> Summary:
        with ExitStack() as servers:
            root = _open_servers(servers, folder.name, settings, federation, create_ues)
            return run_root(root, folder, federation.fingerprint(), on_round)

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
            clients = [UeClient(name, rows, folder.ue_states) for name, rows in ues.items()]
            return transports.enter_context(closing(ForkingTransport(clients, count)))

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


def _open_servers(
    servers: ExitStack,
    name: str,
    settings: TrainSettings,
    federation: Federation,
    create_ues: CreateUes,
) -> Server:
    """Open the edges, if there are any, and return the root."""

    def open_server(name: str, settings: TrainSettings, transport: Transport) -> Server:
        return servers.enter_context(Server(name, settings, transport, federation.validation))

    at_edge, ues = TrainSettings.of(settings, metrics=None), federation.ues
    edges = [
        EdgeClient(
            open_server(edge, at_edge, create_ues({ue: ues[ue] for ue in group})), len(group)
        )
        for edge, group in federation.edges.items()
    ]
    return open_server(name, settings, LocalTransport(edges) if edges else create_ues(ues))
