"""Runs a whole federation with no sockets: its servers here, and its UEs here or on Ray."""

import functools
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from fedbeam.data.dataset import Dataset
from fedbeam.federation.edge import EdgeClient
from fedbeam.federation.server import Server
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.root import OnRound, run_root
from fedbeam.settings.commands import TrainSettings
from fedbeam.simulation.local import LocalTransport, simulated_ues
from fedbeam.simulation.ray_cluster import MAX_RETRIES, joined
from fedbeam.wire.transport import Transport, UesLostError

logger = logging.getLogger(__name__)

Reach = Callable[[Mapping[str, Dataset]], Transport]
"""Brings the UEs of one server to life, and returns the way to them."""


def simulate(
    settings: TrainSettings, federation: Federation, folder: RunFolder, on_round: OnRound
) -> Summary:
    def run(reach: Reach) -> Summary:
        with ExitStack() as servers:
            root = _open_servers(servers, folder.name, settings, federation, reach)
            return run_root(root, folder, federation.fingerprint(), on_round)

    if settings.ray is None:
        return run(functools.partial(simulated_ues, state=folder.ue_states, device=settings.device))
    with joined(settings.ray):
        return _on_ray(run, settings, folder)


def _on_ray(run: Callable[[Reach], Summary], settings: TrainSettings, folder: RunFolder) -> Summary:
    """When a node is lost, resume on the others: going on without its UEs would change the run."""
    from fedbeam.simulation.ray_ues import Shards

    def attempt() -> Summary:
        with Shards(settings.ues, folder.ue_states, settings.device) as shards:
            return run(shards.reach)

    for _ in range(MAX_RETRIES):
        try:
            return attempt()
        except UesLostError as error:
            logger.warning("%s Going back to the last checkpoint.", error)
    return attempt()


def _open_servers(
    servers: ExitStack, name: str, settings: TrainSettings, federation: Federation, reach: Reach
) -> Server:
    """Open the edges, if there are any, and return the root."""

    def open_server(name: str, settings: TrainSettings, transport: Transport) -> Server:
        return servers.enter_context(Server(name, settings, transport, federation.validation))

    at_edge, ues = TrainSettings.of(settings, metrics=None), federation.ues
    edges = [
        EdgeClient(open_server(edge, at_edge, reach({ue: ues[ue] for ue in group})), len(group))
        for edge, group in federation.edges.items()
    ]
    return open_server(name, settings, LocalTransport(edges) if edges else reach(ues))
