"""One UE behind a link."""

import json
from collections.abc import Callable

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import FedbeamError, InputError
from fedbeam.learning.cohort import Census, Counts
from fedbeam.learning.model import Model
from fedbeam.learning.ue import Ue
from fedbeam.learning.work import Answer, Finished, Order, ScoreOrder, TrainOrder
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import UeSettings


class UeHost:
    """`on_finish` is handed the trained model, before the server hears that it has arrived."""

    is_edge = False

    def __init__(
        self, name: str, rows: Dataset, on_finish: Callable[[Model, FloatArray], None] | None = None
    ) -> None:
        num_rows = len(rows_of(rows, Part.TRAIN))
        if num_rows == 0:
            raise InputError(f"{rows.source} has no training rows: all {len(rows)} are held back.")
        self.name, self.shape = name, rows.shape
        self._rows, self._on_finish = rows, on_finish
        self._census = Census(1, num_rows, num_rows * rows.values[0].nbytes)
        self._ue: Ue | None = None

    def set_up(self, bundle: bytes, settings_json: str) -> None:
        model = Model.shared(bundle, UeSettings.parse(json.loads(settings_json)))
        model.load()
        self._ue = Ue(self.name, self._rows, model)

    def work(self, parameters: FloatArray, order: Order) -> Answer:
        if self._ue is None or len(parameters) != self._ue.model.codec.num_values:
            raise FedbeamError("The server sent a model that does not fit its bundle.")
        if isinstance(order, TrainOrder):
            return self._ue.train(parameters, order)
        if isinstance(order, ScoreOrder):
            return self._ue.score(parameters, order.part)
        if self._on_finish:
            self._on_finish(self._ue.model, parameters)
        return Finished()

    def census(self) -> Census:
        return self._census

    def counts(self) -> Counts:
        return Counts()

    def tend(self) -> None:
        """A UE has nobody below it."""
