"""Predicts beams with an exported model."""

import functools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from fedbeam.bundle.export import FORMAT_VERSIONS
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.metadata import unpack_beams
from fedbeam.bundle.runtime import column_inputs, open_session
from fedbeam.data.dataset import Column, Dataset, beam_labels
from fedbeam.data.fit import with_beams
from fedbeam.data.values import Unit, to_decibels
from fedbeam.errors import InputError, require_path
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.codebooks import beam_gain
from fedbeam.radio.probes import to_db

Rows = ArrayLike | Mapping[str, Any] | Dataset

# Bounds the memory of one run of the graph, and keeps its activations in cache.
_VECTORS_PER_RUN = 256
_WIDEBAND_AXES = (
    " Wideband channels are [rows, subcarriers, antennas]: of DeepMIMO's h, "
    "that is h[:, 0].swapaxes(1, 2)."
)


class BeamPredictor:
    """An exported `model.onnx`, or the one in a run folder.

    Attributes:
        probes: [num_probes, num_antennas], the beams to transmit, if they were made for channels.
        probe_beams: the beams to measure, if the probes are beams of the codebook.
        beam_names: what the training data calls each beam, if it names them.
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
            listed = json.loads(self.metadata.get("beam_names", "[]"))
            self.beam_names = tuple(map(str, listed)) or None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The metadata of {self.path} is damaged: {error}") from None
        if self.spec.kind == "image":
            raise InputError(f"{self.path} classifies images; it predicts no beams.")
        self._input_names = [port.name for port in self._session.get_inputs()]
        self.extra_inputs = self._input_names[1:]
        batch_size = self._session.get_inputs()[0].shape[0]
        self._fixed_batch = batch_size if isinstance(batch_size, int) else None

    def predict(self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike) -> IntArray:
        """Return the index of each row's best beam, or −1 where a row holds no signal.

        Args:
            rows: complex channels [num_rows, num_antennas] at any scale, or wideband
                [num_rows, num_subcarriers, num_antennas], on which any probes are measured with
                no noise. Or powers at any scale, −inf or NaN where not heard:
                [num_rows, num_probes], or [num_rows, num_beams] if there are `probe_beams`.
                Or a DataFrame or dict, which is read as a table in a file is.
            unit: of powers, "db" or "linear". It is needed only where the numbers do not tell.
            inputs: the `extra_inputs`, if any: `position` is [num_rows, 2 or 3].
        """
        return np.concatenate([beams for beams, _ in self._run_in_chunks(rows, unit, inputs)])

    def predict_names(
        self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike
    ) -> list[int | float | str | None]:
        """Return each row's best beam as the training data calls it; None if it has no signal."""
        labels = [*(beam_labels(self.beam_names or ()) or range(self.spec.num_classes)), None]
        return [labels[beam] for beam in self.predict(rows, unit, **inputs)]

    def scores(self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike) -> FloatArray:
        """Return [num_rows, num_beams]; the higher, the better the beam."""
        return np.concatenate([scores for _, scores in self._run_in_chunks(rows, unit, inputs)])

    def outputs(
        self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Return `beam`, `scores` and whatever else the model returns, by name."""
        run = functools.partial(self._run_in_chunks, rows, unit, inputs)
        return {"beam": self.predict(rows, unit, **inputs)} | {
            port.name: np.concatenate([values for _, values in run(port.name)])
            for port in self._session.get_outputs()[1:]
        }

    def match_beams(self, rows: Dataset) -> Dataset:
        """Return the powers of all beams, or else of the probes, found by the names of the rows."""
        num_beams, own = self.spec.num_classes, set(rows.beam_names or ())
        if not own or not self.probe_beams or (not self.beam_names and len(own) == num_beams):
            return rows
        every = self.beam_names or tuple(map(str, range(num_beams)))
        probes = tuple(every[beam] for beam in self.probe_beams)
        has_all = own >= set(every) or (rows.omits_unheard and not own <= set(probes))
        return with_beams(rows, every if has_all else probes, str(self.path), known=every)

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
        self, rows: Rows, unit: Unit | None, inputs: Mapping[str, ArrayLike], output: str = "scores"
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        rows, run = self._read_if_table(rows, unit), functools.partial(self.run, output=output)
        if isinstance(rows, Dataset):
            values = self._checked(rows.values)
            inputs = {str(k): v for k, v in rows.columns.items() if k in self.extra_inputs} | {
                **inputs
            }
        elif (values := self._checked(rows)).ndim == 2:
            values = values.astype(np.float32)
            to_decibels("The array of powers", values, unit, option='unit="{}"')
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

    def _read_if_table(self, rows: Rows, unit: Unit | None) -> Rows:
        if unit not in (None, "db", "linear"):
            raise InputError(f'unit should be "db" or "linear", got {unit!r}.')
        if isinstance(rows, Dataset) or not (isinstance(rows, Mapping) or hasattr(rows, "columns")):
            return rows
        from fedbeam.data.store import read_given

        unused = [name for name in get_args(Column) if name not in self.extra_inputs]
        return self.match_beams(read_given("table", rows, unit, unused))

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

    def _checked(self, rows: Any) -> Array:
        """Return channels with three axes, or powers with two."""
        values, array = _as_rows(rows), self.spec.array
        kind, width = values.dtype.kind, values.shape[-1]
        if kind == "c" and values.ndim <= 3 and array and width == array.num_antennas:
            return values[:, None] if values.ndim == 2 else values
        if kind in "fiu" and values.ndim == 2 and width in self.powers_taken():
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


def _as_rows(rows: Any) -> Array:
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
