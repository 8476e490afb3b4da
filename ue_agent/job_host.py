"""A UE's part in one job."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from fedbeam.data.dataset import Dataset
from fedbeam.files import write_whole
from fedbeam.learning.model import Model
from fedbeam.learning.versions import Version
from fedbeam.learning.work import Answer, FinishOrder, ScoreOrder, TrainOrder
from fedbeam.ndarrays import FloatArray
from fedbeam.wire.grpc_client import Dialler, take_part
from fedbeam.wire.jobs.calls import Call
from fedbeam.wire.responder import Responder
from fedbeam.wire.ue_host import UeHost

Guard = Callable[[], AbstractContextManager[None]]


class JobHost(UeHost):
    """All that touches the model is done under `guard`, which may cut it short."""

    def __init__(
        self, name: str, rows: Dataset, call: Call, out: Path | None, guard: Guard
    ) -> None:
        self._folders = [out / "jobs" / call.job, out] if out else []
        super().__init__(name, rows, self._folders[0] if out else None, self._keep_model)
        self._call, self._guard = call, guard

    def take_part(self, dialler: Dialler) -> None:
        try:
            take_part(dialler, Responder(self, self._call.ticket))
        finally:
            Model.shared.cache_clear()

    def set_up(self, bundle: bytes, settings_json: str) -> Model:
        with self._guard():
            return super().set_up(bundle, settings_json)

    def work(self, version: Version, order: TrainOrder | ScoreOrder | FinishOrder) -> Answer:
        with self._guard():
            return super().work(version, order)

    def tend(self) -> None:
        with self._guard():
            super().tend()

    def _keep_model(self, model: Model, parameters: FloatArray) -> None:
        for folder in self._folders:
            write_whole(folder / "model.onnx", model.export(parameters))
