"""Computes a job's loss and gradient on the server's validation rows, in a child process.

The graph is a submitter's. So it runs under limits, and its failure harms neither the server nor
the run.
"""

import logging
import math
from typing import Any, Self

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.dataset import Dataset
from fedbeam.errors import FedbeamError
from fedbeam.learning.local_training import LocalTrainer
from fedbeam.learning.model import Model
from fedbeam.ndarrays import FloatArray
from fedbeam.run.confinement import limited
from fedbeam.run.processes import Children, Tell, next_task, serve_parent
from fedbeam.settings.training import UeSettings

logger = logging.getLogger(__name__)

# These are an agent's defaults.
_MAX_S, _MAX_MEMORY_MB = 60.0, 2048
_CHILD = "validation"


class ConfinedReference:
    """The `reference` of a `HarmDetector`. Once it has failed, its loss is NaN."""

    def __init__(self, model: Model, rows: Dataset) -> None:
        # Plug-ins play no part in a gradient, and an edge need not have them.
        settings = UeSettings.of(model.settings, codec=None, transforms=())
        packed = model.bundle.for_agents().to_bytes()
        self._unsent: dict[str, Any] = {"bundle": packed, "settings": settings, "rows": rows}
        self._children = Children()
        self.has_failed = False

    def __enter__(self) -> Self:
        self._children.spawn(_CHILD, __name__)  # It loads its code while the UEs load theirs.
        return self

    def __exit__(self, *_: object) -> None:
        with self._children:
            self._children.dismiss(_CHILD)

    def __call__(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        if self._unsent:
            self._children.instruct(_CHILD, **self._unsent)
            self._unsent = {}
        if not self.has_failed:
            self._children.send(_CHILD, parameters)
            if (event := self._children.next_event()).kind == "gradient":
                loss, gradient = event.value
                return loss, gradient
            logger.warning("This run goes on with no search for harmful updates. %s", event.value)
            self.has_failed = True
        return math.nan, np.zeros_like(parameters)


def _serve_as_child(tell: Tell, bundle: bytes, settings: UeSettings, rows: Dataset) -> None:
    try:
        with limited(_MAX_S, _MAX_MEMORY_MB):
            trainer = LocalTrainer(_CHILD, rows, Model(Bundle.from_bytes(bundle), settings))
        while True:
            parameters = next_task()
            with limited(_MAX_S, _MAX_MEMORY_MB):
                loss, gradient = trainer.reference_gradient(parameters)
            tell("gradient", (loss, gradient.reshape(parameters.shape)))
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise FedbeamError(f"The model failed on --validation: {error!s:.300}") from None


if __name__ == "__main__":
    serve_parent(_serve_as_child)
