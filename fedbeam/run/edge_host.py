"""An edge server behind a link to its parent."""

from contextlib import suppress
from dataclasses import replace

from fedbeam.bundle.bundle import Bundle
from fedbeam.learning.cohort import Census, Counts, census
from fedbeam.learning.edge import Edge
from fedbeam.learning.exchange import DesertedError
from fedbeam.learning.model import Model
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, Done, FinishOrder, ScoreOrder, TrainOrder
from fedbeam.run.station import Station
from fedbeam.settings.commands import SharedSettings
from fedbeam.settings.config import read_json_settings


class EdgeHost:
    """It waits for `num_ues` of its own UEs first, since it announces their data as its own."""

    is_edge = True
    _edge: Edge

    def __init__(self, station: Station, num_ues: int) -> None:
        self.name, self._station, self._cohort = station.name, station, station.cohort
        self.shape = station.await_hellos(num_ues)

    def use_split_rule(self, rule: int) -> None:
        self._station.split_rule = rule

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        shared = SharedSettings.parse(read_json_settings(settings_json))
        tier = self._station.open_tier(Bundle.from_bytes(bundle), shared, is_edge=True)
        self._edge = Edge(self.name, tier)
        self.tend()
        return tier.model

    def work(self, version: Version, order: TrainOrder | ScoreOrder | FinishOrder) -> Answer:
        if isinstance(order, TrainOrder):
            with suppress(DesertedError):
                return self._edge.train(version, order)
            return Done()
        if isinstance(order, ScoreOrder):
            return self._edge.score(version, order.part)
        self._edge.finish(version)
        return Done()

    def keep(self) -> None:
        self._edge.keep()

    def census(self) -> Census:
        return census(self._cohort)

    def counts(self) -> Counts:
        return replace(self._cohort.counts)

    def tend(self) -> None:
        self._cohort.poll(0)
