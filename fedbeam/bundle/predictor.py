"""Predicts beams with an exported model."""

import functools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fedbeam.bundle.export import FORMAT_VERSIONS
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.metadata import unpack_beams
from fedbeam.bundle.runtime import column_inputs, open_session
from fedbeam.errors import InputError, require_path
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.codebooks import beam_gain
from fedbeam.radio.probes import to_db

# Bounds the memory of one run of the graph, and keeps its activations in cache.
_VECTORS_PER_RUN = 256
# Read as dB, linear powers this small would all be equal, and give one wrong beam for every row.
_FLAT_DB = 0.01
_WIDEBAND_AXES = (
    " Wideband channels are [rows, subcarriers, antennas]: of DeepMIMO's h, "
    "that is h[:, 0].swapaxes(1, 2)."
)


class BeamPredictor:
    """An exported `model.onnx`, or the one in a run folder.

    Attributes:
        probes: [num_probes, num_antennas], the beams to transmit, if they were made for channels.
        probe_beams: the beams to measure, if the probes are beams of the codebook.
        extra_inputs: what the model needs besides the rows, such as `position`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        self.path = require_path(path / "model.onnx" if path.is_dir() else path)
        try:
            self._session = open_session(self.path.read_bytes())
        except Exception as error:  # onnxruntime's errors share no narrower base.
            # For any other file, they say only that parsing failed.
            why = f": {error}" if self.path.suffix == ".onnx" else ". Give a model.onnx or its run."
            raise InputError(f"{self.path} is not an ONNX model{why}") from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        if (
            self.metadata.get("format_version") not in FORMAT_VERSIONS
            or "spec" not in self.metadata
        ):
            raise InputError(f"{self.path} is not a fedbeam model of format 1 or 2.")
        try:
            self.spec = ModelSpec.model_validate_json(self.metadata["spec"])
            self.probes = unpack_beams(self.metadata.get("probes", "{}"))
            self.probe_beams: list[int] | None = json.loads(
                self.metadata.get("probe_beams", "null")
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The metadata of {self.path} is damaged: {error}") from None
        if self.spec.kind == "image":
            raise InputError(f"{self.path} classifies images; it predicts no beams.")
        self._input_names = [port.name for port in self._session.get_inputs()]
        self.extra_inputs = self._input_names[1:]
        batch_size = self._session.get_inputs()[0].shape[0]
        self._fixed_batch = batch_size if isinstance(batch_size, int) else None

    def predict(self, rows: ArrayLike, **inputs: ArrayLike) -> IntArray:
        """Return the best beam of each row, or −1 where a row holds no signal or a NaN.

        Args:
            rows: complex channels [num_rows, num_antennas] at any scale, or wideband
                [num_rows, num_subcarriers, num_antennas], on which any probes are measured with
                no noise. Or powers in dB at any offset, −inf where not heard:
                [num_rows, num_probes], or [num_rows, num_beams] if there are `probe_beams`.
            inputs: the `extra_inputs`, if any: `position` is [num_rows, 2 or 3].
        """
        return np.concatenate([beams for beams, _ in self._run_in_chunks(rows, inputs)])

    def scores(self, rows: ArrayLike, **inputs: ArrayLike) -> FloatArray:
        """Return [num_rows, num_beams]; the higher, the better the beam."""
        return np.concatenate([scores for _, scores in self._run_in_chunks(rows, inputs)])

    def outputs(self, rows: ArrayLike, **inputs: ArrayLike) -> dict[str, Array]:
        """Return `beam`, `scores` and whatever else the model returns, by name."""
        return {"beam": self.predict(rows, **inputs)} | {
            port.name: np.concatenate([x for _, x in self._run_in_chunks(rows, inputs, port.name)])
            for port in self._session.get_outputs()[1:]
        }

    def run(self, inputs: Mapping[str, Array], output: str = "scores") -> FloatArray:
        """Return one output of the graph for its own inputs, by name, at any batch size."""
        num_rows = len(inputs[self._input_names[0]])
        size, batch = self._fixed_batch or max(1, num_rows), {}
        missing = -num_rows % size if num_rows else size
        for name in self._input_names:
            batch[name] = values = inputs[name]
            if missing:
                batch[name] = np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))
        runs = [
            self._session.run([output], {name: x[at : at + size] for name, x in batch.items()})[0]
            for at in range(0, num_rows + missing, size)
        ]
        return np.asarray(np.concatenate(runs)[:num_rows])

    def powers_taken(self) -> list[int]:
        """Return how many powers a row may have."""
        widths = [self.spec.input_shape[0]] if self.spec.probes else []
        return [*widths, self.spec.num_classes] if self.probe_beams else widths

    def describe_input(self) -> str:
        array, widths = self.spec.array, self.powers_taken()
        forms = [f"complex channels of {array.num_antennas} antennas"] if array else []
        forms += [f"the powers of its {width} probes" for width in widths[:1]]
        return " or ".join(forms + [f"the powers of all {width} beams" for width in widths[1:]])

    def _run_in_chunks(
        self, rows: ArrayLike, inputs: Mapping[str, ArrayLike], output: str = "scores"
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        values, run = self._checked(rows), functools.partial(self.run, output=output)
        columns = self._checked_columns(inputs, len(values))
        step = max(1, _VECTORS_PER_RUN // values.shape[1]) if values.ndim == 3 else _VECTORS_PER_RUN
        for start in range(0, max(1, len(values)), step):
            chunk = values[start : start + step]
            known = {name: column[start : start + step] for name, column in columns.items()}
            with np.errstate(all="ignore"):  # Rows with a NaN or no signal are marked below.
                if self.spec.probes:
                    power_db = self._probe_powers(chunk).astype(np.float32, order="C")
                    scores = run({"power_db": power_db} | known)
                    has_signal = np.isfinite(power_db.max(axis=1))
                else:
                    scores = band_scores(chunk, run, known)
                    has_signal = chunk.any(axis=(1, 2)) & np.isfinite(chunk).all(axis=(1, 2))
            best = scores.argmax(axis=1) if output == "scores" else -1
            yield np.where(has_signal, best, -1), scores

    def _checked_columns(self, inputs: Mapping[str, ArrayLike], num_rows: int) -> dict[str, Array]:
        if inputs.keys() != set(self.extra_inputs):
            needed, given = (", ".join(names) or "nothing" for names in (self.extra_inputs, inputs))
            raise InputError(f"Besides its rows, {self.path} takes {needed}, got {given}.")
        columns = {name: _as_rows(column) for name, column in inputs.items()}
        for name, column in columns.items():
            if column.shape not in ((num_rows, 2), (num_rows, 3)) or column.dtype.kind not in "fiu":
                raise InputError(
                    f"{name} should be {num_rows} x 2 or {num_rows} x 3 real numbers, got "
                    f"{column.dtype} shaped {column.shape}."
                )
        return column_inputs(columns)

    def _checked(self, rows: ArrayLike) -> Array:
        """Return channels with three axes, or powers with two."""
        values, array = _as_rows(rows), self.spec.array
        kind, width = values.dtype.kind, values.shape[-1]
        if kind == "c" and values.ndim <= 3 and array and width == array.num_antennas:
            return values[:, None] if values.ndim == 2 else values
        if kind in "fiu" and values.ndim == 2 and width in self.powers_taken():
            if values.size and values.min() >= 0 and 0 < values.max() < _FLAT_DB:
                raise InputError(
                    f"These powers are all below {_FLAT_DB} and none is negative, so they seem to "
                    "be linear. Give them in dB: 10 * np.log10(powers)."
                )
            return values
        is_wide = kind == "c" and values.ndim > 2 and array
        raise InputError(
            f"{self.path} takes {self.describe_input()}, got {values.dtype} shaped "
            f"{np.shape(rows)}.{_WIDEBAND_AXES if is_wide else ''}"
        )

    def _probe_powers(self, chunk: Array) -> FloatArray:
        if chunk.ndim == 3 and self.probes is not None:
            # In float32 the square of a weak channel would underflow.
            return to_db(beam_gain(chunk.astype(np.complex128), self.probes).mean(axis=1))
        return chunk if chunk.shape[1] == self.spec.input_shape[0] else chunk[:, self.probe_beams]


def _as_rows(rows: ArrayLike) -> Array:
    """Axes of length 1 are dropped where that leaves a vector for each row, as in a data file."""
    try:
        values = np.atleast_2d(rows)
    except ValueError as error:
        raise InputError(f"The rows do not make one array: {error}") from None
    longer = [size for size in values.shape[1:] if size != 1]
    return values.reshape(len(values), *longer) if len(longer) == 1 else values


def as_pairs(values: ComplexArray) -> FloatArray:
    """Return float32 [..., 2]: the real and imaginary parts, as graphs take complex numbers."""
    pairs: Array = np.ascontiguousarray(values, dtype=np.complex64).view(np.float32)
    return pairs.reshape(*values.shape, 2)


def band_scores(
    channels: ComplexArray,
    run: Callable[[Mapping[str, Array]], FloatArray],
    columns: Mapping[str, Array],
) -> FloatArray:
    """Score one beam for all subcarriers: the mean of their scores, weighted by their power.

    Args:
        channels: [num_rows, num_subcarriers, num_antennas].
        run: a narrowband model, from its inputs by name to [batch, num_beams].
        columns: its inputs besides `channel`, each with one entry for a row.
    """
    inputs = {name: column.repeat(channels.shape[1], axis=0) for name, column in columns.items()}
    scores = run(inputs | {"channel": as_pairs(channels.reshape(-1, channels.shape[-1]))})
    if channels.shape[1] == 1:
        return scores
    power = np.square(np.abs(channels), dtype=np.float64).sum(axis=2)
    weight = power / np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    by_subcarrier = scores.reshape(*channels.shape[:2], math.prod(scores.shape[1:]))
    mean = weight[:, None].astype(np.float32) @ by_subcarrier
    return np.asarray(mean.reshape(len(channels), *scores.shape[1:]))
