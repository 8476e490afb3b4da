"""What all codecs have in common."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fedbeam.ndarrays import FloatArray
from fedbeam.plugins import Plugin


class NotFiniteError(ValueError):
    def __init__(self) -> None:
        super().__init__("holds values that are not finite")


class Codec(Plugin, ABC):
    """Turns a float32 vector into bytes, and back. It keeps no state between calls.

    Attributes:
        layers: the slice of the vector that each layer takes.
        shapes: for a user's codec, the shape of each layer.
        num_values: the vector's length.
        payload_bytes: the usual length of a payload, from which tuners predict costs.
        needs_error_feedback: whether the codec is biased, so that a UE must add what one payload
            has left out to its next update.
    """

    kind = "codec"
    built_in: ClassVar[dict[str, type]] = {}
    needs_error_feedback = False
    payload_bytes: int
    shapes: tuple[tuple[int, ...], ...]

    def __init__(self, layer_sizes: Sequence[int]) -> None:
        bounds = list(itertools.accumulate(layer_sizes, initial=0))
        self.layers = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self.starts = np.array(bounds[:-1])
        self.num_values = bounds[-1]

    @abstractmethod
    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        """Return the payload. An update comes with a generator, for rounding without bias.

        Values that are not finite should give a payload that `check` refuses.
        """

    @abstractmethod
    def decode(self, payload: bytes) -> FloatArray:
        """Return the values of a payload that has passed `check`."""

    def check(self, payload: bytes) -> None:
        """Raise a ValueError that says what is wrong, unless this decodes to finite values."""
        try:
            values = np.asarray(self.decode(payload))
        except Exception as error:  # Whatever a damaged payload causes, only its sender suffers.
            raise ValueError(f"cannot be decoded ({type(error).__name__}: {error})") from None
        if values.shape != (self.num_values,):
            raise ValueError(f"decodes to the shape {values.shape}, not ({self.num_values},)")
        if not np.isfinite(values).all():
            raise NotFiniteError


class FixedLengthCodec(Codec):
    """A codec whose payloads all have the length `payload_bytes`."""

    def check(self, payload: bytes) -> None:
        if len(payload) != self.payload_bytes:
            raise ValueError(f"has {len(payload)} bytes in place of {self.payload_bytes}")
        with np.errstate(all="ignore"):
            if not np.isfinite(self._extremes(payload)).all():
                raise NotFiniteError

    def _extremes(self, payload: bytes) -> FloatArray:
        """Return values that are all finite only if the decoded ones are."""
        return self.decode(payload)
