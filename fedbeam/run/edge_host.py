"""An edge server behind a link to its parent."""

import json
from dataclasses import replace

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import FedbeamError
from fedbeam.learning.cohort import Census, Counts, census
from fedbeam.learning.edge import Edge
from fedbeam.learning.work import Answer, Finished, Order, ScoreOrder, TrainOrder
from fedbeam.ndarrays import FloatArray
from fedbeam.run.station import Station
from fedbeam.settings.commands import SharedSettings


class EdgeHost:
    """It waits for `num_ues` of its own UEs first, since it announces their data as its own."""

    is_edge = True

    def __init__(self, station: Station, num_ues: int) -> None:
        self.name, self._station, self._cohort = station.name, station, station.cohort
        self.shape = station.await_hellos(num_ues)
        self._edge: Edge | None = None

    def set_up(self, bundle: bytes, settings_json: str) -> None:
        shared = SharedSettings.parse(json.loads(settings_json))
        tier = self._station.open_tier(Bundle.from_bytes(bundle), shared, is_edge=True)
        self._edge = Edge(self.name, tier)
        self.tend()

    def work(self, parameters: FloatArray, order: Order) -> Answer:
        if self._edge is None:
            raise FedbeamError("The parent sent an order before its bundle.")
        if isinstance(order, TrainOrder):
            return self._edge.train(parameters, order)
        if isinstance(order, ScoreOrder):
            return self._edge.score(parameters, order.part)
        self._edge.finish(parameters)
        return Finished()

    def census(self) -> Census:
        return census(self._cohort)

    def counts(self) -> Counts:
        return replace(self._cohort.counts)

    def tend(self) -> None:
        self._cohort.poll(0)
