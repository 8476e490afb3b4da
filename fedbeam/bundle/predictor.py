"""Predicts beams with an exported model."""

import functools
import json
import logging
import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from fedbeam.bundle.export import FORMAT_VERSIONS
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.metadata import unpack_beams
from fedbeam.bundle.runtime import Graph, column_inputs
from fedbeam.bundle.search import (
    BLANK_INPUTS,
    Measure,
    Predict,
    SearchResult,
    checked_powers,
    run_search,
)
from fedbeam.data.dataset import Column, Dataset, beam_labels
from fedbeam.data.drives import next_rows
from fedbeam.data.fit import with_beams
from fedbeam.data.values import Unit, to_decibels
from fedbeam.errors import InputError, require_path
from fedbeam.files import MODEL_FILE, SITES_FOLDER
from fedbeam.ndarrays import Array, BoolArray, ComplexArray, FloatArray, IntArray
from fedbeam.radio.codebooks import CODEBOOK_FAMILIES, beam_gain
from fedbeam.radio.probes import to_db

logger = logging.getLogger(__name__)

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
            Of a search they are its first stage, if all UEs share that.
        probe_beams: the beams to measure, if the probes are beams of the codebook.
        beam_names: what the training data calls each beam, if it names them.
        extra_inputs: what the model needs besides the rows, such as `position`.
        accept_db: the expected loss at which a search stops, unless it is given another.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        if (path / SITES_FOLDER).is_dir():
            logger.warning(
                "Using the shared model. For a site's own, give %s.", path / "sites/NAME"
            )
        self.path = require_path(path / MODEL_FILE if path.is_dir() else path)
        try:
            self._graph = Graph(self.path.read_bytes(), {})
        except Exception as error:  # onnxruntime's errors share no narrower base.
            # For any other file, they say only that parsing failed.
            why = f": {error}" if self.path.suffix == ".onnx" else ". Give a model.onnx or its run."
            raise InputError(f"{self.path} is not an ONNX model{why}") from None
        self.metadata: dict[str, str] = self._graph.session.get_modelmeta().custom_metadata_map
        if (
            self.metadata.get("format_version") not in FORMAT_VERSIONS
            or "spec" not in self.metadata
        ):
            raise InputError(f"{self.path} is not a fedbeam model of format 1, 2 or 3.")
        try:
            self.spec = ModelSpec.model_validate_json(self.metadata["spec"])
            self.probes = unpack_beams(self.metadata.get("probes", "{}"))
            self.probe_beams: list[int] | None = json.loads(
                self.metadata.get("probe_beams", "null")
            )
            self.accept_db = json.loads(self.metadata.get("trained_with", "{}")).get("accept_db", 0)
            listed = json.loads(self.metadata.get("beam_names", "[]"))
            self.beam_names = tuple(map(str, listed)) or None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The metadata of {self.path} is damaged: {error}") from None
        if self.spec.kind == "image":
            raise InputError(f"{self.path} classifies images; it predicts no beams.")
        names, shapes = zip(*self._graph.input_shapes.items(), strict=True)
        self.extra_inputs = [x for x in names[1:] if x not in (*BLANK_INPUTS, "accept_db")]
        self._fixed_batch = shapes[0][0] if isinstance(shapes[0][0], int) else None
        search = self.spec.search
        if search and search.simulation and (search.stages == "one" or not search.use):
            first = self.run(self._search_inputs({}, 1, None))
            self.probes = first["probes"][0].view(np.complex64)[..., 0]

    @property
    def columns_used(self) -> set[str]:
        """The columns of a table that it takes: its `extra_inputs`, and those that order drives."""
        uses_time = self.spec.search and self.spec.search.uses_time
        return {*self.extra_inputs, *(("group", "ue", "site", "time") if uses_time else ())}

    @functools.cached_property
    def codebook(self) -> ComplexArray | None:
        """The beams to choose from, [num_beams, num_antennas], if it was trained on channels."""
        spec = self.spec
        if spec.array and spec.codebook in CODEBOOK_FAMILIES:
            vectors = CODEBOOK_FAMILIES[spec.codebook](spec.array, spec.output_grid)
            return vectors.astype(np.complex64)
        return unpack_beams(self.metadata.get("codebook", "{}"))

    def search(
        self,
        measure: Callable[[Array], ArrayLike],
        position: ArrayLike | None = None,
        previous: SearchResult | None = None,
        accept_db: float | None = None,
        audit: bool = False,
    ) -> SearchResult:
        """Find one handset's beam, measuring only what the model asks for.

        Args:
            measure: is called once for each stage, with complex probes [k, num_antennas] of norm 1
                if the model was trained on channels, and else with k beam numbers. It returns their
                powers in dB, at any offset that all stages share, and −inf where not heard.
            position: in the training file's coordinates; None or NaN if there is no fix.
            previous: the result of the drive's last step; None at its start.
            accept_db: stop once no more dB than this are expected to be lost.
            audit: then also sweep all beams, to see what the model has really lost.
        """
        if not self.spec.probes:
            raise InputError(f"{self.path} takes a whole channel and no probes: call `predict`.")
        given = {"position": position} if position is not None else {}
        given = {name: given[name] for name in self.extra_inputs if name in given}

        def measure_one(_: IntArray, request: Array) -> FloatArray:
            codebook = self.codebook if request.ndim == 2 else None
            asked = request[0] if codebook is None else codebook[request[0]]
            return checked_powers(measure(asked), len(asked))[None]

        if self.spec.search:
            known = self._search_inputs(given, 1, accept_db) | self._history_input(previous)
            found = SearchResult.of(run_search(self.run, measure_one, known))
        else:
            found = self._search_once(measure_one, given)
        if audit:
            every = np.arange(self.spec.num_classes)
            return found.audited(measure_one(every[:1], every[None])[0])
        return found

    def predict(self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike) -> IntArray:
        """Return the index of each row's best beam, or −1 where a row holds no signal.

        Args:
            rows: complex channels [num_rows, num_antennas] at any scale, or wideband
                [num_rows, num_subcarriers, num_antennas], on which any probes are measured with
                no noise. Or powers at any scale, −inf or NaN where not heard:
                [num_rows, num_probes], or [num_rows, num_beams] if there are `probe_beams`.
                Or a DataFrame or dict, which is read as a table in a file is.
            unit: of powers, "db" or "linear". It is needed only where the numbers do not tell.
            inputs: the `extra_inputs`, if any: `position` is [num_rows, 2 or 3]. A search in
                stages also takes `accept_db`.
        """
        return self.outputs(rows, unit, **inputs)["beam"]

    def predict_names(
        self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike
    ) -> list[int | float | str | None]:
        """Return each row's best beam as the training data calls it; None if it has no signal."""
        labels = [*(beam_labels(self.beam_names or ()) or range(self.spec.num_classes)), None]
        return [labels[beam] for beam in self.predict(rows, unit, **inputs)]

    def scores(self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike) -> FloatArray:
        """Return [num_rows, num_beams]; the higher, the better the beam."""
        return self.outputs(rows, unit, **inputs)["scores"]

    def outputs(
        self, rows: Rows, unit: Unit | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Return `beam`, `scores` and whatever else the model returns, by name."""
        rows = self._read_if_table(rows, unit)
        following = None
        if isinstance(rows, Dataset):
            values = self._checked(rows.values)
            following = next_rows(rows) if "history" in self._graph.input_shapes else None
            inputs = {str(k): v for k, v in rows.columns.items() if k in self.extra_inputs} | inputs
        elif (values := self._checked(rows)).ndim == 2:
            values = values.astype(np.float32)
            to_decibels("The array of powers", values, unit, option='unit="{}"')
        with np.errstate(all="ignore"):  # Rows with a NaN or no signal get the beam −1.
            if self.spec.search:
                return self._search_rows(values, inputs, following)
            chunks = list(self._run_in_chunks(values, self._checked_columns(inputs, len(values))))
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def match_beams(self, rows: Dataset) -> Dataset:
        """Return the powers of all beams, or else of the probes, found by the names of the rows."""
        num_beams, own = self.spec.num_classes, set(rows.beam_names or ())
        if not own or not self.probe_beams or (not self.beam_names and len(own) == num_beams):
            return rows
        every = self.beam_names or tuple(map(str, range(num_beams)))
        probes = tuple(every[beam] for beam in self.probe_beams)
        has_all = own >= set(every) or (rows.omits_unheard and not own <= set(probes))
        return with_beams(rows, every if has_all else probes, str(self.path), known=every)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the graph's outputs for its own inputs, all by name, at any batch size."""
        num_rows = len(next(iter(inputs.values())))
        if num_rows == (size := self._fixed_batch or max(1, num_rows)):
            return self._graph.run(inputs)
        missing = -num_rows % size if num_rows else size
        batch = {k: np.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1)) for k, x in inputs.items()}
        runs = [
            self._graph.run({name: x[at : at + size] for name, x in batch.items()})
            for at in range(0, num_rows + missing, size)
        ]
        return {name: np.concatenate([run[name] for run in runs])[:num_rows] for name in runs[0]}

    def powers_taken(self) -> list[int]:
        """Return how many powers a row may have."""
        return list(self._powers_taken().values())

    def describe_input(self) -> str:
        array = self.spec.array
        forms = [f"complex channels of {array.num_antennas} antennas"] if array else []
        return " or ".join(forms + [form.format(n) for form, n in self._powers_taken().items()])

    def _powers_taken(self) -> dict[str, int]:
        spec, stages = self.spec, self.spec.search.stages if self.spec.search else "one"
        widths = {}
        if spec.probes and stages == "one":
            widths["the powers of its {} probes"] = spec.input_shape[0]
        if self.probe_beams or spec.kind == "power" or stages == "none":
            widths["the powers of all {} beams"] = spec.num_classes
        return widths

    def _run_in_chunks(
        self, values: Array, columns: Mapping[str, Array]
    ) -> Iterator[dict[str, Array]]:
        step = max(1, _VECTORS_PER_RUN // values.shape[1]) if values.ndim == 3 else _VECTORS_PER_RUN
        for start in range(0, max(1, len(values)), step):
            chunk = values[start : start + step]
            known = column_inputs({name: x[start : start + step] for name, x in columns.items()})
            if self.spec.probes:
                power_db = self._probe_powers(chunk).astype(np.float32, order="C")
                outputs = self.run({"power_db": power_db} | known)
                has_signal = np.isfinite(power_db.max(axis=1))
            else:
                outputs = band_outputs(chunk, self.run, known)
                has_signal = _has_signal(chunk)
            yield outputs | {"beam": np.where(has_signal, outputs["scores"].argmax(axis=1), -1)}

    def _history_input(self, previous: SearchResult | None) -> dict[str, Array]:
        if previous is None or "history" not in self._graph.input_shapes:
            return {}
        history = np.asarray(getattr(previous, "history", None))
        if history.shape != tuple(self._graph.input_shapes["history"][1:]):
            raise InputError(f"previous should be None, or a result of {self.path}'s search.")
        return {"history": history[None]}

    def _search_once(self, measure: Measure, inputs: Mapping[str, ArrayLike]) -> SearchResult:
        """A model of format 1 or 2 predicts no power and no loss, so those are NaN."""
        request = np.array(self.probe_beams) if self.probes is None else self.probes
        columns = {name: inputs.get(name, [math.nan] * 2) for name in self.extra_inputs}
        power_db = measure(np.zeros(1, dtype=np.int64), request[None])
        outputs = self.run(
            {"power_db": power_db} | column_inputs(self._checked_columns(columns, 1))
        )
        shares = np.exp(outputs["scores"][0] - outputs["scores"].max())
        beam = int(outputs["beam"][0])
        return SearchResult(beam, math.nan, math.nan, len(request), 1, shares / shares.sum())

    def _search_rows(
        self, values: Array, inputs: dict[str, Any], following: IntArray | None
    ) -> dict[str, Array]:
        """Run the search on stored rows. Its `scores` are its probabilities."""

        def measure(rows: IntArray, request: Array) -> FloatArray:
            if values.ndim == 3:
                probes = request if request.ndim == 3 else np.asarray(self.codebook)[request]
                signal = values[rows].astype(np.complex128) @ probes.conj().swapaxes(1, 2)
                return to_db((np.abs(signal) ** 2).mean(axis=1))
            if request.ndim == 2 and values.shape[1] == self.spec.num_classes:
                return np.asarray(values[rows[:, None], request])
            return self._probe_powers(values[rows])

        accept_db = inputs.pop("accept_db", None)
        known = self._search_inputs(inputs, len(values), accept_db)
        found = run_search(self.run, measure, known, following)
        has_signal = _has_signal(values) if values.ndim == 3 else np.isfinite(values.max(axis=1))
        beams = np.where(has_signal, found["beam"], -1)
        return found | {"beam": beams, "scores": found["probabilities"]}

    def _search_inputs(
        self, inputs: Mapping[str, ArrayLike], num_rows: int, accept_db: float | None
    ) -> dict[str, Array]:
        """A search that is given no position goes on as it does with no fix."""
        accept_db = self.accept_db if accept_db is None else accept_db
        if not isinstance(accept_db, numbers.Real) or not 0 <= float(accept_db) < math.inf:
            raise InputError(
                f"accept_db should be a number of dB from 0 up, got {accept_db!r:.80}."
            )
        unknown = {name: np.full((num_rows, 2), np.nan) for name in self.extra_inputs}
        columns = self._checked_columns({**unknown, **inputs}, num_rows)
        known = {name: column[:, :2].astype(np.float64) for name, column in columns.items()}
        return {"accept_db": np.full(num_rows, accept_db, dtype=np.float32), **known}

    def _read_if_table(self, rows: Rows, unit: Unit | None) -> Rows:
        if unit not in (None, "db", "linear"):
            raise InputError(f'unit should be "db" or "linear", got {unit!r}.')
        if isinstance(rows, Dataset) or not (isinstance(rows, Mapping) or hasattr(rows, "columns")):
            return rows
        from fedbeam.data.store import read_given

        unused = [name for name in get_args(Column) if name not in self.columns_used]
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
        return columns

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


def _has_signal(channels: ComplexArray) -> BoolArray:
    return np.asarray(channels.any(axis=(1, 2)) & np.isfinite(channels).all(axis=(1, 2)))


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


def band_outputs(
    channels: ComplexArray, run: Predict, columns: Mapping[str, Array]
) -> dict[str, Array]:
    """Score one beam for all subcarriers: the mean of their outputs, weighted by their power.

    Args:
        channels: [num_rows, num_subcarriers, num_antennas].
        run: a narrowband model.
        columns: its inputs besides `channel`, each with one entry for a row.
    """
    inputs = {name: column.repeat(channels.shape[1], axis=0) for name, column in columns.items()}
    outputs = dict(run(inputs | {"channel": as_pairs(channels.reshape(-1, channels.shape[-1]))}))
    if channels.shape[1] == 1:
        return outputs
    power = np.square(np.abs(channels), dtype=np.float64).sum(axis=2)
    weight = power / np.maximum(power.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)

    def mean(values: Array) -> Array:
        by_subcarrier = values.reshape(*channels.shape[:2], math.prod(values.shape[1:]))
        total = weight[:, None].astype(np.float32) @ by_subcarrier
        return np.asarray(total.reshape(len(channels), *values.shape[1:]))

    return {name: mean(values) for name, values in outputs.items() if name != "beam"}
