"""Reads a file, or a folder of files, into one dataset."""

import contextlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column, Dataset, DataShape
from fedbeam.data.images import read_images
from fedbeam.data.reading.columns import read_column
from fedbeam.data.reading.plan import Plan, plan_record
from fedbeam.data.reading.records import Record, find_records
from fedbeam.data.reading.values import check_channels, convert_to_db
from fedbeam.data.reading.variable import MAX_BYTES
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.settings.antennas import ArraySettings
from fedbeam.settings.reading import ReadSettings

_PICK = "Read them apart, or choose files with --files PATTERN."


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A dataset, and how its files were understood."""

    dataset: Dataset
    plans: list[Plan]
    power_units: list[str]


def read_dataset(path: Path, settings: ReadSettings, *, expect: DataShape | None = None) -> Dataset:
    """Read every row of a file or folder, blocked ones too, in their order.

    `expect` settles doubts about the variable and the antenna axis. Whether the result fits it
    is for the caller to check.
    """
    return read_images(path) or read(path, settings, expect).dataset


def read(path: Path, settings: ReadSettings, expect: DataShape | None = None) -> Reading:
    return read_records(path, find_records(path, settings.files), settings, expect)


def read_records(
    path: Path, records: list[Record], settings: ReadSettings, expect: DataShape | None
) -> Reading:
    sources = (settings.imag_from, settings.position_from, settings.group_from, settings.ue_from)
    if len(records) > 1 and any(isinstance(file, Path) and file.is_file() for file in sources):
        raise InputError(f"{path} holds several data files, which one other file cannot describe.")
    if settings.imag_from:
        records = [replace(record, imag=settings.imag_from) for record in records]
    plans = _plan_all(records, settings, expect)
    for plan in plans[1:]:
        _check_alike(plans[0], plan)
    values = _allocate(path, plans)
    ends = np.cumsum([plan.layout.shape[0] for plan in plans])
    units = [
        _fill(plan, rows, settings)
        for plan, rows in zip(plans, np.split(values, ends[:-1]), strict=True)
    ]
    dataset = Dataset(
        kind=plans[0].kind,
        values=values,
        source=str(path),
        columns={column: _join_column(column, plans) for column in plans[0].columns},
        conventions=plans[0].conventions,
    )
    return Reading(dataset=dataset, plans=plans, power_units=sorted(set(filter(None, units))))


def _plan_all(
    records: list[Record], settings: ReadSettings, expect: DataShape | None
) -> list[Plan]:
    """Plan each file. The first whose axes are evident settles doubts about the others."""
    if expect is None and len(records) > 1:
        for record in records:
            with contextlib.suppress(InputError):
                plan = plan_record(record, settings, None)
                expect = DataShape(
                    kind=plan.kind,
                    row_shape=plan.layout.shape[1:],
                    conventions=ArraySettings.parse({}),
                    has_direction=False,
                )
                break
    return [plan_record(record, settings, expect) for record in records]


def _check_alike(first: Plan, other: Plan) -> None:
    for describe in (_contents, _conventions, _columns):
        if describe(first) != describe(other):
            raise InputError(
                f"{first.record.path} has {describe(first)}, but {other.record.path} has "
                f"{describe(other)}. {_PICK}"
            )


def _contents(plan: Plan) -> str:
    _, num_subcarriers, width = plan.layout.shape
    wide = f" on {num_subcarriers} subcarriers" if num_subcarriers > 1 else ""
    return f"powers of {width} beams" if plan.kind == "power" else f"{width} antennas{wide}"


def _conventions(plan: Plan) -> str:
    stated = [f"{key} {value}" for key, value in plan.conventions.stated().items()]
    return ", ".join(stated) or "no stated conventions"


def _columns(plan: Plan) -> str:
    return f"the columns {', '.join(plan.columns)}" if plan.columns else "no further columns"


def _allocate(path: Path, plans: list[Plan]) -> Array:
    num_rows = sum(plan.layout.shape[0] for plan in plans)
    _, num_subcarriers, width = plans[0].layout.shape
    is_power = plans[0].kind == "power"
    shape = (num_rows, width) if is_power else (num_rows, num_subcarriers, width)
    dtype = np.dtype(np.float32 if is_power else np.complex64)
    if (num_bytes := math.prod(shape) * dtype.itemsize) <= MAX_BYTES:
        with contextlib.suppress(MemoryError):
            return np.empty(shape, dtype)
    raise InputError(
        f"{path} needs {num_bytes / 2**30:.1f} GiB: more than this machine has, or than the "
        f"limit of {MAX_BYTES >> 30} GiB."
    )


def _fill(plan: Plan, rows: Array, settings: ReadSettings) -> str | None:
    """Read and check one file's rows. Of powers, return the unit that they had."""
    plan.layout.read_into(rows)
    if plan.kind == "power":
        return convert_to_db(plan.layout.variable, rows, settings.power_unit)
    check_channels(plan.layout.variable, rows)
    return None


def _join_column(column: Column, plans: list[Plan]) -> Array:
    pieces = [read_column(column, plan.columns[column], plan.layout.shape[0]) for plan in plans]
    if len(pieces) == 1:
        return pieces[0]
    for plan, piece in zip(plans, pieces, strict=True):
        if piece.shape[1:] != pieces[0].shape[1:]:
            first, other = plans[0].columns[column], plan.columns[column]
            raise InputError(f"{first} is {first.extent}, but {other} is {other.extent}. {_PICK}")
    if column == "group" and all(plan.record.scenario for plan in plans):
        pieces = [
            np.strings.add(f"{plan.record.scenario}:", piece.astype(str))
            for plan, piece in zip(plans, pieces, strict=True)
        ]
    return np.concatenate(pieces)
