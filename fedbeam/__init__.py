"""Federated learning of mm-wave beam predictors."""

import os
from typing import TYPE_CHECKING

# onnxruntime reports to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from fedbeam.bundle.predictor import BeamPredictor

__all__ = ["BeamPredictor"]


def __getattr__(name: str) -> "type[BeamPredictor]":
    """Load numpy and onnxruntime only for those who predict."""
    if name != "BeamPredictor":
        raise AttributeError(f"module 'fedbeam' has no attribute {name!r}")
    from fedbeam.bundle.predictor import BeamPredictor

    return BeamPredictor
