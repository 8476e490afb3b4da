"""Sends running statistics exactly, beside any codec for the trained values."""

import numpy as np

from fedbeam.learning.codecs.codec import Codec
from fedbeam.learning.codecs.dense import Float32
from fedbeam.ndarrays import BoolArray, FloatArray


class WithStatistics(Codec):
    """A payload is the statistics as float32, then the payload of the trained values.

    Statistics are few, and bear no loss: rounding could make a small variance negative, and a
    change that is carried over for some rounds would overshoot.
    """

    def __init__(self, trained: Codec, statistics: BoolArray) -> None:
        super().__init__([len(statistics)])
        self._trained, self._exact = trained, Float32([int(statistics.sum())])
        self._mask, self._split = statistics, self._exact.payload_bytes
        self.payload_bytes = self._split + trained.payload_bytes
        self.needs_error_feedback = trained.needs_error_feedback

    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        exact = self._exact.encode(values[self._mask], rng)
        return exact + self._trained.encode(values[~self._mask], rng)

    def decode(self, payload: bytes) -> FloatArray:
        values = np.empty(self.num_values, dtype=np.float32)
        values[self._mask] = self._exact.decode(payload[: self._split])
        values[~self._mask] = self._trained.decode(payload[self._split :])
        return values

    def check(self, payload: bytes) -> None:
        self._exact.check(payload[: self._split])
        self._trained.check(payload[self._split :])
