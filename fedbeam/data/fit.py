"""Whether data fits a model, or other data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedbeam.data.dataset import NOT_MEASURED_DB, Dataset, DataShape, beam_labels
from fedbeam.errors import InputError
from fedbeam.settings.base import flag

_DEFAULT_CONVENTIONS = {"element_order": "horizontal-first", "steering_sign": "+"}


def describe(shape: DataShape) -> str:
    if shape.kind == "image":
        return f"images of {'x'.join(map(str, shape.row_shape))}"
    what = "channels of {} antennas" if shape.kind == "channel" else "powers of {} beams"
    return what.format(shape.row_shape[-1])


def describe_beams(beam_names: Sequence[str]) -> str:
    """List names briefly, as in "1 to 31, 61 to 63"."""
    runs: list[list[int | float | str]] = []
    for label in beam_labels(beam_names):
        if runs and isinstance(label, int) and runs[-1][-1] == label - 1:
            runs[-1].append(label)
        else:
            runs.append([label])
    parts = [f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs]
    return ", ".join(parts if len(parts) <= 16 else [*parts[:8], "...", *parts[-2:]])


def check_size(shape: DataShape, wanted: DataShape, holder: str, user: str) -> None:
    """Refuse data of another kind or size. The number of subcarriers is free."""
    if describe(shape) != describe(wanted):
        raise InputError(f"{holder} holds {describe(shape)}, but {user} needs {describe(wanted)}.")


def check_fit(shape: DataShape, wanted: DataShape, holder: str, user: str) -> None:
    """Also refuse data that states other conventions or beams, or lacks the directions."""
    check_size(shape, wanted, holder, user)
    if shape.beam_names and wanted.beam_names and shape.beam_names != wanted.beam_names:
        raise InputError(
            f"{holder} has the beams {describe_beams(shape.beam_names)}, but {user} has "
            f"{describe_beams(wanted.beam_names)}."
        )
    in_use = (
        _DEFAULT_CONVENTIONS | {"array": str(wanted.row_shape[-1])} | wanted.conventions.stated()
    )
    for key, value in shape.conventions.stated().items():
        if value != in_use[key] and (key != "element_order" or "x" in in_use["array"]):
            raise InputError(f"{holder} has {flag(key)} {value}, but {user} has {in_use[key]}.")
    if wanted.has_direction and not shape.has_direction:
        raise InputError(f"{holder} has no 'direction' for its rows, which {user} needs.")


def check_columns(dataset: Dataset, needed: Iterable[str]) -> None:
    """Refuse data that lacks a column which the model or its loss takes."""
    for name in needed:
        if name == "group" and name not in dataset.columns:
            raise InputError(
                f"{dataset.source} has no 'group' that tells its drives apart, which --use history "
                "and --ahead need. Name a column of drives, or of UEs, with --group-from."
            )
        if name not in dataset.columns or (
            name != "group" and np.isnan(dataset.columns[name]).all()
        ):
            raise InputError(
                f"{dataset.source} has no '{name}' for its rows, which the model needs."
            )


def fits(shape: DataShape, wanted: DataShape) -> bool:
    try:
        check_fit(shape, wanted, "", "")
    except InputError:
        return False
    return True


def fitted(dataset: Dataset, wanted: DataShape, user: str) -> Dataset:
    """Return the rows in the wanted conventions. Those that the rows leave open count as equal."""
    if dataset.beam_names and wanted.beam_names:
        return with_beams(dataset, wanted.beam_names, user)
    check_size(dataset.shape, wanted, dataset.source, user)
    if dataset.kind != "channel":
        return dataset
    num_antennas = wanted.row_shape[-1]
    source = dataset.conventions.over(wanted.conventions).antenna_array(num_antennas)
    target = wanted.conventions.antenna_array(num_antennas)
    if str(source) != str(target):
        raise InputError(f"{dataset.source} has --array {source}, but {user} has {target}.")
    values = source.convert(dataset.values, target)
    return replace(dataset, values=values, conventions=wanted.conventions)


def with_beams(
    dataset: Dataset, wanted: tuple[str, ...], user: str, known: Sequence[str] = ()
) -> Dataset:
    """Return the powers of the wanted beams, found by their names.

    Any other beam that the rows have heard must be among the `known`. Otherwise the two sides
    number their beams differently, and the names that they share mean nothing.
    """
    own = dataset.beam_names or ()
    if own == wanted:
        return replace(dataset, omits_unheard=False)
    places, allowed = {name: place for place, name in enumerate(own)}, {*wanted, *known}
    is_heard = dataset.values.max(axis=0) > NOT_MEASURED_DB
    is_strange = any(
        heard and name not in allowed for name, heard in zip(own, is_heard, strict=True)
    )
    if is_strange or not (dataset.omits_unheard or places.keys() >= set(wanted)):
        raise InputError(
            f"{dataset.source} has the beams {describe_beams(own)}, but {user} needs "
            f"{describe_beams(wanted)}."
        )
    absent_db = NOT_MEASURED_DB if dataset.partial().any() else -np.inf
    values = dataset.values.take([places.get(name, 0) for name in wanted], axis=1)
    values[:, [name not in places for name in wanted]] = absent_db
    return replace(dataset, values=values, beam_names=wanted, omits_unheard=False)
