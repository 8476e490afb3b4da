"""One UE behind a link."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of, rows_under_rule
from fedbeam.errors import FedbeamError
from fedbeam.learning.cohort import Census, Counts
from fedbeam.learning.model import Model
from fedbeam.learning.remainder import Remainder
from fedbeam.learning.ue import Ue
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, Done, FinishOrder, ScoreOrder, TrainOrder
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.config import read_json_settings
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
        self.name, self.shape = name, rows.shape
        self._held, self._state, self._on_finish = rows, state, on_finish
        self.use_split_rule(2 if len(rows_of(rows, Part.TRAIN)) else 1)  # Until the server says.

    def use_split_rule(self, rule: int) -> None:
        self._rows = rows = rows_under_rule(self._held, rule)
        num_rows = len(rows_of(rows, Part.TRAIN))
        self._census = Census(1, num_rows, num_rows * rows.values[0].nbytes)

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        settings = UeSettings.parse(read_json_settings(settings_json))
        model, remainder = Model.shared(bundle, settings), None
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
