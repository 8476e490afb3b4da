"""What all codecs have in common."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fedbeam.ndarrays import FloatArray


class NotFiniteError(ValueError):
    def __init__(self) -> None:
        super().__init__("holds values that are not finite")


class Codec(ABC):
    """`payload_bytes` is a payload's length; with entropy coding, its usual length."""

    payload_bytes: int

    def __init__(self, layer_sizes: Sequence[int]) -> None:
        bounds = list(itertools.accumulate(layer_sizes, initial=0))
        self.layers = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self.starts = np.array(bounds[:-1])
        self.num_values = bounds[-1]

    @abstractmethod
    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        """Round at random, without bias; or, with no generator, to the nearest level.

        Values that are not finite give a payload that `check` refuses.
        """

    @abstractmethod
    def decode(self, payload: bytes) -> FloatArray:
        """Return the values of a payload that has passed `check`: the same bits on any machine."""

    def check(self, payload: bytes) -> None:
        """Raise a ValueError that says what is wrong, unless this decodes to finite values."""
        if len(payload) != self.payload_bytes:
            raise ValueError(f"has {len(payload)} bytes in place of {self.payload_bytes}")
        with np.errstate(all="ignore"):
            if not np.isfinite(self._extremes(payload)).all():
                raise NotFiniteError

    def _extremes(self, payload: bytes) -> FloatArray:
        """Return values that are all finite only if the decoded ones are."""
        return self.decode(payload)
