"""Whether data fits a model, or other data."""

from collections.abc import Iterable
from dataclasses import replace

from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.errors import InputError
from fedbeam.settings.base import flag

_DEFAULT_CONVENTIONS = {"element_order": "horizontal-first", "steering_sign": "+"}


def describe(shape: DataShape) -> str:
    if shape.kind == "image":
        return f"images of {'x'.join(map(str, shape.row_shape))}"
    what = "channels of {} antennas" if shape.kind == "channel" else "powers of {} beams"
    return what.format(shape.row_shape[-1])


def check_size(shape: DataShape, wanted: DataShape, holder: str, user: str) -> None:
    """Refuse data of another kind or size. The number of subcarriers is free."""
    if describe(shape) != describe(wanted):
        raise InputError(f"{holder} holds {describe(shape)}, but {user} needs {describe(wanted)}.")


def check_fit(shape: DataShape, wanted: DataShape, holder: str, user: str) -> None:
    """Also refuse data that states other conventions, or lacks the directions."""
    check_size(shape, wanted, holder, user)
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
        if name not in dataset.columns:
            raise InputError(
                f"{dataset.source} has no '{name}' for its rows, which the model needs."
            )


def fitted(dataset: Dataset, wanted: DataShape, user: str) -> Dataset:
    """Return the rows in the wanted conventions. Those that the rows leave open count as equal."""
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
