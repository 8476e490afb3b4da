"""One UE behind a link."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import FedbeamError, InputError
from fedbeam.learning.cohort import Census, Counts
from fedbeam.learning.model import Model
from fedbeam.learning.remainder import Remainder
from fedbeam.learning.ue import Ue
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, Done, FinishOrder, ScoreOrder, TrainOrder
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import UeSettings


class UeHost:
    """It keeps its remainder in the folder `state`, if given.

    `on_finish` is handed the trained model, before the server hears that it has arrived.
    """

    is_edge = False
    _ue: Ue

    def __init__(
        self,
        name: str,
        rows: Dataset,
        state: Path | None = None,
        on_finish: Callable[[Model, FloatArray], None] | None = None,
    ) -> None:
        num_rows = len(rows_of(rows, Part.TRAIN))
        if num_rows == 0:
            raise InputError(f"{rows.source} has no training rows: all {len(rows)} are held back.")
        self.name, self.shape = name, rows.shape
        self._rows, self._state, self._on_finish = rows, state, on_finish
        self._census = Census(1, num_rows, num_rows * rows.values[0].nbytes)

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        model, remainder = Model.shared(bundle, UeSettings.parse(json.loads(settings_json))), None
        try:
            model.load()
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise FedbeamError(f"This device cannot load the model bundle: {error}") from None
        if model.settings.keep < 1:
            run = hashlib.sha256(bundle + settings_json.encode()).hexdigest()
            remainder = Remainder(self.name, self._state, run)
        self._ue = Ue(self.name, self._rows, model, remainder)
        return model

    def work(self, version: Version, order: TrainOrder | ScoreOrder | FinishOrder) -> Answer:
        if isinstance(order, TrainOrder):
            return self._ue.train(version.parameters, order)
        if isinstance(order, ScoreOrder):
            return self._ue.score(version.parameters, order.part)
        if self._on_finish:
            self._on_finish(self._ue.model, version.parameters)
        return Done()

    def keep(self) -> None:
        if self._ue.remainder:
            self._ue.remainder.keep()

    def census(self) -> Census:
        return self._census

    def counts(self) -> Counts:
        return Counts()

    def tend(self) -> None:
        """A UE has nobody below it."""
