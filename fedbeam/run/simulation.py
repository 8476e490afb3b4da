"""Runs a whole federation in this process, with no sockets."""

from contextlib import ExitStack

from fedbeam.run.edge_host import EdgeHost
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary
from fedbeam.run.root import OnRound, conduct
from fedbeam.run.station import Station
from fedbeam.settings.commands import TrainSettings
from fedbeam.wire.local import LocalTransport
from fedbeam.wire.responder import Host
from fedbeam.wire.ue_host import UeHost


def simulate(
    settings: TrainSettings, federation: Federation, folder: RunFolder, on_round: OnRound
) -> Summary:
    ues = {name: UeHost(name, rows, folder.ue_states) for name, rows in federation.ues.items()}
    with ExitStack() as stations:

        def open_station(name: str, settings: TrainSettings, hosts: list[Host]) -> Station:
            station = Station(name, settings, LocalTransport(hosts), federation.validation)
            return stations.enter_context(station)

        at_edge = TrainSettings.of(settings, metrics=None)
        edges: list[Host] = [
            EdgeHost(open_station(name, at_edge, [ues[ue] for ue in group]), len(group))
            for name, group in federation.edges.items()
        ]
        root = open_station(folder.name, settings, edges or list(ues.values()))
        return conduct(root, folder, federation.fingerprint(), on_round)
