"""Federated learning of mm-wave beam predictors."""

import importlib
import os
from typing import TYPE_CHECKING

# onnxruntime reports to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "BeamPredictor",
    "FedbeamError",
    "InputError",
    "TrainResult",
    "TunedRun",
    "UeWork",
    "ask_analytics",
    "train",
]

if TYPE_CHECKING:
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.errors import FedbeamError, InputError
    from fedbeam.run.api import train
    from fedbeam.run.result import TrainResult
    from fedbeam.tuning.costs import UeWork
    from fedbeam.wire.optimizer_client import ask_analytics
    from fedbeam.wire.optimizer_run import TunedRun
else:
    _HOMES = {
        "BeamPredictor": "bundle.predictor",
        "FedbeamError": "errors",
        "InputError": "errors",
        "TrainResult": "run.result",
        "TunedRun": "wire.optimizer_run",
        "UeWork": "tuning.costs",
        "ask_analytics": "wire.optimizer_client",
        "train": "run.api",
    }

    def __getattr__(name):
        """Load numpy, onnxruntime and the rest only for those who use them."""
        if name not in _HOMES:
            raise AttributeError(f"module 'fedbeam' has no attribute {name!r}")
        return getattr(importlib.import_module(f"fedbeam.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]
