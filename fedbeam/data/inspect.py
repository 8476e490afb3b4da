"""What a data file was understood to hold, and how well a codebook suits it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedbeam.data.array_shape import power_caught, unstated_planar_array
from fedbeam.data.dataset import Dataset, beam_labels
from fedbeam.data.images import NUM_CLASSES
from fedbeam.data.reading.assembly import Reading
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio.channels import unit_power
from fedbeam.radio.codebooks import beam_gain

Facts = dict[str, Any]

_BLOCK_ENTRIES = 1 << 19


def inspect_data(reading: Reading, codebook: ComplexArray | None) -> Facts:
    """Describe a dataset as JSON. Channels need the codebook that gives them a best beam."""
    dataset = reading.dataset
    heard = np.flatnonzero(~dataset.blocked())
    facts = _understood(reading) | {"blocked_rows": len(dataset) - len(heard)}
    if codebook is None:
        facts["beams"] = num_beams = dataset.values.shape[1]
        facts["power_unit"] = " and ".join(reading.power_units)
        facts |= {"beam_names": beam_labels(dataset.beam_names)} if dataset.beam_names else {}
    else:
        facts["subcarriers"], facts["antennas"] = dataset.values.shape[1:]
        facts["array"] = str(dataset.conventions.antenna_array(facts["antennas"]))
        facts["codebook_beams"] = num_beams = len(codebook)
    if len(heard) == 0:
        return facts
    pieces = [_measure(rows, codebook) for rows in _blocks(dataset, heard, num_beams)]
    power_db, best, share = map(np.concatenate, zip(*pieces, strict=True))
    levels = map(float, np.percentile(power_db, (0, 50, 100)))
    facts["power_db"] = dict(zip(("min", "median", "max"), levels, strict=True))
    facts["best_beams"] = _spread(best, beam_labels(dataset.beam_names or ()) or range(num_beams))
    if num_partial := int(dataset.partial().sum()):
        facts["partial_rows"] = num_partial
    if codebook is None:
        return facts | {"unheard_share": float(share.mean())}
    facts["power_caught"] = float(share.mean())
    if planar := unstated_planar_array(dataset):
        line = dataset.conventions.antenna_array(facts["antennas"])
        facts["planar_array"] = {
            "array": str(planar),
            "power_caught": power_caught(dataset, planar),
            "line_power_caught": power_caught(dataset, line),
        }
    return facts


def inspect_images(images: Dataset) -> Facts:
    return {
        "path": images.source,
        "kind": images.kind,
        "shape": list(images.values.shape),
        "rows": len(images),
        "blocked_rows": 0,
        "class_counts": np.bincount(images.columns["label"], minlength=NUM_CLASSES).tolist(),
    }


def _understood(reading: Reading) -> Facts:
    dataset, plan = reading.dataset, reading.plans[0]
    found = {name: each for plan in reversed(reading.plans) for name, each in plan.columns.items()}
    columns: Facts = {name: {"from": str(found[name])} for name in dataset.columns}
    if "time" in columns and np.isfinite(times := dataset.columns["time"]).any():
        columns["time"]["span_s"] = round(float(np.nanmax(times) - np.nanmin(times)), 3)
    for name in dataset.columns.keys() & {"group", "ue", "site"}:
        columns[name]["distinct"] = len(np.unique(dataset.columns[name]))
    return {
        "path": dataset.source,
        "kind": dataset.kind,
        "files": len(reading.plans),
        "variable": str(plan.layout.variable),
        "imag_from": str(plan.record.imag) if plan.record.imag else None,
        "shape": list(plan.layout.variable.shape),
        "axes": ",".join(plan.layout.axes),
        "columns": columns,
        "rows": len(dataset),
        "not_heard": reading.not_heard,
        "left_out": reading.left_out,
    }


def _blocks(dataset: Dataset, rows: IntArray, num_beams: int) -> Iterator[Array]:
    row_size = dataset.values[0].size
    step = max(1, _BLOCK_ENTRIES // max(row_size, row_size // dataset.values.shape[-1] * num_beams))
    for start in range(0, len(rows), step):
        yield dataset.values[rows[start : start + step]]


def _measure(rows: Array, codebook: ComplexArray | None) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return each row's power in dB, its best beam, and a share.

    Of powers: the best beam's power, and the share of beams not heard. Of channels: the mean
    |h_m|², and the share max_q Σ_k |w_qᴴh_k|² / Σ_k ‖h_k‖² over the subcarriers k.
    """
    if codebook is None:
        return rows.max(axis=1), rows.argmax(axis=1), np.isneginf(rows).mean(axis=1)
    scaled, power_db = unit_power(rows)
    gain = beam_gain(scaled, codebook).mean(axis=1)
    return power_db, gain.argmax(axis=1), gain.max(axis=1) / rows.shape[-1]


def _spread(best: IntArray, labels: Sequence[object]) -> Facts:
    counts = np.bincount(best, minlength=len(labels))
    return {
        "first": [labels[beam] for beam in best[:5]],
        "used": int(np.count_nonzero(counts)),
        "most_frequent": labels[int(counts.argmax())],
        "most_frequent_share": float(counts.max() / len(best)),
        "counts": counts.tolist(),
    }
