"""A bundle made ready for one run."""

import functools
from typing import Self

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import export_model
from fedbeam.bundle.runtime import Runtime
from fedbeam.learning.codecs import Codec, make_codec
from fedbeam.learning.codecs.statistics import WithStatistics
from fedbeam.learning.versions import Downlink
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import UeSettings
from fedbeam.tasks.choose import open_task


class Model:
    """Everything about a model but its parameters. UEs in one process share it."""

    def __init__(self, bundle: Bundle, settings: UeSettings) -> None:
        self.bundle = bundle
        self.settings = settings
        self.task = open_task(bundle, settings)
        self.statistics = bundle.manifest.statistics
        self.codec = self._codec(settings.bits, settings.keep)
        # An edge carries no remainder over, so that it needs no disk. Its link can afford that.
        self.edge_codec = self._codec(4) if settings.keep < 1 else self.codec
        changes = self._codec(settings.downlink_bits, settings.downlink_keep)
        is_exact = settings.downlink_bits == 32 and settings.downlink_keep == 1
        self.downlink = Downlink(None if is_exact else changes, settings.downlink_weights)

    def _codec(self, bits: int, keep: float = 1.0) -> Codec:
        codec = make_codec(self.bundle.manifest.trained_layer_sizes, bits, keep)
        return codec if self.statistics is None else WithStatistics(codec, self.statistics)

    @classmethod
    @functools.lru_cache(maxsize=1)
    def shared(cls, packed_bundle: bytes, settings: UeSettings) -> Self:
        """Return one model for all the UEs of a process."""
        return cls(Bundle.from_bytes(packed_bundle), settings)

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.bundle, self.task.tables, self.settings.local_rate)

    def load(self) -> Runtime:
        """Load the graphs now, so that the time it takes counts against no round's deadline."""
        return self.runtime

    @property
    def has_beams(self) -> bool:
        return self.bundle.manifest.spec.kind != "image"

    def export(self, parameters: FloatArray) -> bytes:
        """Return the content of `model.onnx`."""
        metadata = self.task.metadata(self.bundle.layers(parameters))
        return export_model(self.bundle, parameters, self.task.tables, metadata)
