"""Federated learning of mm-wave beam predictors."""

import importlib
import os
from typing import TYPE_CHECKING

# onnxruntime reports to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "BeamPredictor",
    "ClientInfo",
    "ClientUpdate",
    "Codec",
    "Evaluation",
    "FedbeamError",
    "InputError",
    "RoundInfo",
    "Strategy",
    "SweepResult",
    "TrainResult",
    "TunedRun",
    "Turn",
    "UeWork",
    "UpdateTransform",
    "ask_analytics",
    "evaluate",
    "load",
    "sweep",
    "train",
]

if TYPE_CHECKING:
    from fedbeam.bundle.predictor import BeamPredictor
    from fedbeam.errors import FedbeamError, InputError
    from fedbeam.learning.codecs import Codec
    from fedbeam.learning.selection import ClientInfo
    from fedbeam.learning.strategy import RoundInfo, Strategy
    from fedbeam.learning.transforms import Turn, UpdateTransform
    from fedbeam.learning.updates import ClientUpdate
    from fedbeam.run.api import evaluate, load, sweep, train
    from fedbeam.run.results import Evaluation, SweepResult, TrainResult
    from fedbeam.tuning.costs import UeWork
    from fedbeam.wire.optimizer_client import TunedRun
    from fedbeam.wire.optimizer_link import ask_analytics
else:
    _HOMES = {
        "BeamPredictor": "bundle.predictor",
        "ClientInfo": "learning.selection",
        "ClientUpdate": "learning.updates",
        "Codec": "learning.codecs",
        "FedbeamError": "errors",
        "InputError": "errors",
        "RoundInfo": "learning.strategy",
        "Strategy": "learning.strategy",
        "Turn": "learning.transforms",
        "UpdateTransform": "learning.transforms",
        "Evaluation": "run.results",
        "SweepResult": "run.results",
        "TrainResult": "run.results",
        "TunedRun": "wire.optimizer_client",
        "UeWork": "tuning.costs",
        "ask_analytics": "wire.optimizer_link",
        "evaluate": "run.api",
        "load": "run.api",
        "sweep": "run.api",
        "train": "run.api",
    }

    def __getattr__(name):
        """Load numpy, onnxruntime and the rest only for those who use them."""
        if name not in _HOMES:
            raise AttributeError(f"module 'fedbeam' has no attribute {name!r}")
        return getattr(importlib.import_module(f"fedbeam.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]
