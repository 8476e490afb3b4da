"""Federated learning of mm-wave beam predictors."""

import os

# onnxruntime reports to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
