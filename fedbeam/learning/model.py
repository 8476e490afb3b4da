"""A bundle made ready for one run."""

import functools
import json
from typing import Self

import numpy as np

from fedbeam import plugins
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.export import export_model
from fedbeam.bundle.runtime import Runtime
from fedbeam.bundle.search import Predict
from fedbeam.errors import InputError
from fedbeam.learning.codecs import Codec, make_codec, own_codec
from fedbeam.learning.codecs.additive import AdditiveCodec, SumPlan
from fedbeam.learning.codecs.statistics import WithStatistics
from fedbeam.learning.downlink import Downlink
from fedbeam.learning.transforms import ErrorFeedback, UpdateTransform
from fedbeam.ndarrays import FloatArray
from fedbeam.settings.training import UeSettings
from fedbeam.tasks.choose import open_task


class Model:
    """Everything about a model but its parameters: its graphs, its task and its codecs.

    Attributes:
        codec: encodes the UEs' updates.
        edge_codec: encodes the edges' updates.
        team_codec: holds a team's update, once the server has decoded its sum.
        statistics: marks the parameters that are running statistics, if there are any.
    """

    def __init__(self, bundle: Bundle, settings: UeSettings) -> None:
        self.bundle, self.settings = bundle, settings
        self.task = open_task(bundle, settings)
        self.statistics = bundle.manifest.statistics
        self.shapes = tuple(layer.shape for layer in bundle.manifest.layers)
        sizes = bundle.manifest.trained_layer_sizes
        if settings.codec:
            shapes = [each.shape for each in bundle.manifest.layers if each.scope != "statistic"]
            self.codec = self._beside_statistics(
                own_codec(settings.codec, settings.option_values, shapes)
            )
        else:
            self.codec = self._beside_statistics(make_codec(sizes, settings.bits, settings.keep))
        # An edge does without error feedback, so that it needs no disk. Its link can afford that.
        self.edge_codec = self.codec
        if self.codec.needs_error_feedback:
            self.edge_codec = self._beside_statistics(make_codec(sizes, 4))
        self.team_codec = make_codec([self.codec.num_values], 32)
        self._plans = functools.lru_cache(8)(
            functools.partial(SumPlan.of, sizes, seed=settings.seed)
        )
        self.num_statistics = self.codec.num_values - sum(sizes)
        # The UEs of one process, and a server and its sums, ask for the same codec in turn.
        self.sum_codec = functools.lru_cache(2)(AdditiveCodec)
        changes = make_codec(sizes, settings.downlink_bits, settings.downlink_keep)
        is_exact = settings.downlink_bits == 32 and settings.downlink_keep == 1
        self.downlink = Downlink(
            None if is_exact else self._beside_statistics(changes), settings.downlink_weights
        )

    @classmethod
    def shared(cls, packed_bundle: bytes, settings: UeSettings) -> Self:
        """Return one model for all the UEs of a process, until a plug-in is defined anew."""
        return cls._cached(packed_bundle, settings, tuple(map(id, plugins.registered())))

    @classmethod
    @functools.lru_cache(maxsize=1)
    def _cached(cls, packed_bundle: bytes, settings: UeSettings, _plugins: object) -> Self:
        return cls(Bundle.from_bytes(packed_bundle), settings)

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.bundle, self.task.tables, self.settings.local_rate)

    def load(self) -> Runtime:
        """Load the graphs now, so that the time it takes counts against no round's deadline."""
        return self.runtime

    @functools.cached_property
    def transforms(self) -> list[type[UpdateTransform]]:
        """What each UE applies to its gradients, in order."""
        options, names = self.settings.option_values, self.settings.transforms
        chosen = [plugins.find(UpdateTransform, name, options) for name in names]
        return chosen + [ErrorFeedback] * self.needs_error_feedback

    @property
    def needs_error_feedback(self) -> bool:
        may_be_sparse = self.settings.tune_compression or self.sum_plan().is_sparse
        return self.codec.needs_error_feedback or (bool(self.settings.team_size) and may_be_sparse)

    def sum_plan(self, bits: int | None = None, keep: float | None = None) -> SumPlan:
        """Return the plan of masked sums: the run's own, or the one that its tuner has chosen."""
        if not (self.settings.tune_compression and bits and keep):
            bits, keep = self.settings.bits, self.settings.keep
        return self._plans(bits, keep)

    @property
    def ues_have_state(self) -> bool:
        return bool(self.settings.transforms) or self.needs_error_feedback

    @property
    def has_beams(self) -> bool:
        return self.bundle.manifest.spec.kind != "image"

    def check_protectable(self) -> None:
        """Refuse a model for which `--epsilon` could not bound what one row contributes."""
        if self.statistics is not None:
            raise InputError(
                "--epsilon cannot protect the running statistics of batch normalisation, which mix "
                "rows. Use group or layer normalisation."
            )
        if not self.task.keeps_rows_apart:
            raise InputError(
                "--epsilon cannot protect this model, whose batches mix rows. Of the models with "
                "--search, --use or --ahead, it takes only learned probes with no history."
            )

    def predict_with(self, parameters: FloatArray) -> Predict:
        """Return the model with these parameters. Its graphs are loaded only once it is called."""
        return lambda inputs: self.runtime.outputs(parameters, inputs)

    def as_vector(self, values: object, source: str) -> FloatArray:
        """Return what a plug-in has computed as float32, or say that it is no parameter vector."""
        if not isinstance(values, np.ndarray) or values.shape != (self.codec.num_values,):
            found = f"shape {values.shape}" if isinstance(values, np.ndarray) else repr(values)
            raise InputError(
                f"{source} must return an array of shape ({self.codec.num_values},), "
                f"not {found:.80}."
            )
        return np.ascontiguousarray(values, dtype=np.float32)

    def with_statistics(self, trained: FloatArray, statistics: FloatArray) -> FloatArray:
        """Return the whole vector, from its trained values and its running statistics."""
        if self.statistics is None:
            return trained
        whole = np.empty(len(self.statistics), np.float32)
        whole[~self.statistics], whole[self.statistics] = trained, statistics
        return whole

    def export(self, parameters: FloatArray) -> bytes:
        """Return the content of `model.onnx`."""
        metadata = self.task.metadata(self.bundle.layers(parameters))
        if self.bundle.manifest.spec.search:  # onnxruntime's Swift API cannot tell these shapes.
            metadata |= {"inputs": json.dumps(self.runtime.row_shapes())}
        return export_model(self.bundle, parameters, self.task.tables, metadata)

    def _beside_statistics(self, codec: Codec) -> Codec:
        return codec if self.statistics is None else WithStatistics(codec, self.statistics)
