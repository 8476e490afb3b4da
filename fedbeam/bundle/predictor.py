"""Predicts beams with an exported model."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fedbeam.bundle.export import FORMAT_VERSION
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import open_session
from fedbeam.errors import InputError, require_path
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray

# Bounds the memory of one run of the graph, and keeps its activations in cache.
_VECTORS_PER_RUN = 256


class BeamPredictor:
    """An exported `model.onnx`, or the one in a run folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        self.path = require_path(path / "model.onnx" if path.is_dir() else path)
        try:
            self._session = open_session(self.path.read_bytes())
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"{self.path} is not an ONNX model: {error}") from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if self.metadata.get("format_version") != FORMAT_VERSION or "spec" not in self.metadata:
            raise InputError(f"{self.path} is not a fedbeam model of format {FORMAT_VERSION}.")
        self.spec = ModelSpec.model_validate_json(self.metadata["spec"])

    def predict(self, rows: ArrayLike) -> IntArray:
        """Return the best beam of each row, or −1 where a row holds no signal or a NaN.

        Args:
            rows: complex channels [num_rows, num_antennas] at any scale, or wideband
                [num_rows, num_subcarriers, num_antennas].
        """
        return np.concatenate([beams for beams, _ in self._run_in_chunks(rows)])

    def scores(self, rows: ArrayLike) -> FloatArray:
        """Return [num_rows, num_beams]; the higher, the better the beam."""
        return np.concatenate([scores for _, scores in self._run_in_chunks(rows)])

    def _run_in_chunks(self, rows: ArrayLike) -> Iterator[tuple[IntArray, FloatArray]]:
        channels = np.atleast_2d(rows)
        num_antennas = self.spec.input_shape[0]
        if channels.dtype.kind != "c" or channels.ndim > 3 or channels.shape[-1] != num_antennas:
            raise InputError(
                f"{self.path} takes complex channels of {num_antennas} antennas, "
                f"got {channels.dtype} shaped {channels.shape}."
            )
        channels = channels[:, None] if channels.ndim == 2 else channels
        step = max(1, _VECTORS_PER_RUN // channels.shape[1])
        for start in range(0, max(1, len(channels)), step):
            chunk = channels[start : start + step]
            scores = band_scores(chunk, self._run)
            has_signal = chunk.any(axis=(1, 2)) & np.isfinite(chunk).all(axis=(1, 2))
            yield np.where(has_signal, scores.argmax(axis=1), -1), scores

    def _run(self, channel: FloatArray) -> FloatArray:
        scores: FloatArray = self._session.run(["scores"], {"channel": channel})[0]
        return scores


def as_pairs(values: ComplexArray) -> FloatArray:
    """Return float32 [..., 2]: the real and imaginary parts, as graphs take complex numbers."""
    pairs: Array = np.ascontiguousarray(values, dtype=np.complex64).view(np.float32)
    return pairs.reshape(*values.shape, 2)


def band_scores(channels: ComplexArray, run: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Score one beam for all subcarriers: the mean of their scores, weighted by their power.

    Args:
        channels: [num_rows, num_subcarriers, num_antennas].
        run: a narrowband model, from [batch, num_antennas, 2] to [batch, num_beams].
    """
    scores = run(as_pairs(channels.reshape(-1, channels.shape[-1])))
    if channels.shape[1] == 1:
        return scores
    power = np.square(np.abs(channels), dtype=np.float64).sum(axis=2)
    weight = power / np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    by_subcarrier = scores.reshape(*channels.shape[:2], scores.shape[-1])
    return np.asarray((weight[:, None].astype(np.float32) @ by_subcarrier)[:, 0])
