"""A bundle made ready for one run."""

import functools
from typing import Self

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import export_model
from fedbeam.bundle.runtime import Runtime
from fedbeam.learning.codec import Codec
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import UeSettings
from fedbeam.tasks.choose import open_task


class Model:
    """Everything about a model but its parameters. It has no state, so UEs may share one."""

    def __init__(self, bundle: Bundle, settings: UeSettings) -> None:
        self.bundle = bundle
        self.settings = settings
        self.task = open_task(bundle, settings)
        self.codec = Codec(bundle.manifest.layer_sizes, settings.bits)

    @classmethod
    @functools.lru_cache(maxsize=1)
    def shared(cls, packed_bundle: bytes, settings: UeSettings) -> Self:
        """Return one model for all the UEs of a process."""
        return cls(Bundle.from_bytes(packed_bundle), settings)

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.bundle, self.task.tables)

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
