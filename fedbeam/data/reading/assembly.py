"""Reads a file, or a folder of files, into one dataset."""

import contextlib
import logging
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import NOT_MEASURED_DB, Column, Dataset, DataShape
from fedbeam.data.fit import describe, describe_beams, with_beams
from fedbeam.data.images import read_images
from fedbeam.data.reading import names
from fedbeam.data.reading.columns import MAY_BE_MISSING, read_column
from fedbeam.data.reading.plan import Plan, plan_record
from fedbeam.data.reading.records import Record, find_records, skipped_texts
from fedbeam.data.reading.variable import MAX_BYTES, NoRowsError
from fedbeam.data.values import Unit, check_channels, to_decibels
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, BoolArray
from fedbeam.plurals import counted
from fedbeam.settings.data import ArraySettings, ReadSettings

logger = logging.getLogger(__name__)

_PICK = "Read them apart, or choose files with --files PATTERN."


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A dataset, and how its files were understood.

    Attributes:
        not_heard: the values that were taken for beams not heard, in words.
        left_out: the files, columns and lines that were passed over, in words.
    """

    dataset: Dataset
    plans: list[Plan]
    power_units: list[Unit]
    not_heard: list[str]
    left_out: list[str]

    def announce(self) -> Dataset:
        """Log how the files were read, and return the rows."""
        rows, data = self.dataset, self.plans[0].layout.variable
        parts = [f"Read {rows.source} as {counted(len(rows), 'row')}: {describe(rows.shape)}"]
        is_wideband = rows.kind == "channel" and rows.values.shape[1] > 1
        parts += [f" on {rows.values.shape[1]} subcarriers"] if is_wideband else []
        parts += [f" ({describe_beams(rows.beam_names)})"] if rows.beam_names else []
        units = " and ".join("dB" if unit == "db" else "linear units" for unit in self.power_units)
        parts += [f" in {units}"] if units else []
        parts += [f", from '{data.name}'"] if data.name not in (data.path.stem, "columns") else []
        parts += [f", in {len(self.plans):,} files"] if self.plans[1:] else []
        parts += [f", with {', '.join(rows.columns)}"] if rows.columns else []
        lists = {"Not heard": self.not_heard, "Left out": self.left_out}
        more = " ".join(f"{key}: {names.listing(said, 8)}." for key, said in lists.items() if said)
        logger.info("%s.%s", "".join(parts), f"\n{more}" if more else "")
        return rows


def read_dataset(path: Path, settings: ReadSettings, *, expect: DataShape | None = None) -> Dataset:
    """Read every row of a file or folder, blocked ones too, in their order.

    Where the variable or the antenna axis is in doubt, the reading that fits `expect` is taken.
    The caller must still check that the result fits.
    """
    if images := read_images(path):
        return images
    rows = (reading := read(path, settings, expect)).announce()
    if "group" not in rows.columns and settings.group_from is None:
        _warn_of_unnamed_drives(reading)
    return rows


def _warn_of_unnamed_drives(reading: Reading) -> None:
    columns = (said for said in reading.left_out if said.startswith("'"))
    if column := next((c for c in columns if names.DRIVE_WORDS & set(names.words(c))), None):
        logger.warning(
            "If %s in %s names drives, add --group-from %s. Otherwise neighbouring rows are both "
            "trained and tested on, and the scores come out too good.",
            *(column, reading.dataset.source, column),
        )


def read(
    path: Path,
    settings: ReadSettings,
    expect: DataShape | None = None,
    unused: Collection[Column] = (),
) -> Reading:
    """Read a file or folder. The `unused` columns are not looked at, so they cannot stop it."""
    records = find_records(path, settings.files)
    reading = read_records(path, records, settings, expect, unused)
    if not settings.files and (texts := skipped_texts(path, records)):
        reading.left_out.append(f"{counted(len(texts), '.txt file')} (see --files)")
    return reading


def read_records(
    path: Path,
    records: list[Record],
    settings: ReadSettings,
    expect: DataShape | None,
    unused: Collection[Column] = (),
) -> Reading:
    """Read these files of the folder or file `path` into one dataset."""
    sources = (settings.imag_from, *settings.column_sources)
    if len(records) > 1 and any(isinstance(file, Path) and file.is_file() for file in sources):
        raise InputError(f"{path} holds several data files, which one other file cannot describe.")
    if settings.imag_from:
        records = [replace(record, imag=settings.imag_from) for record in records]
    plans, left_out = _plan_all(records, settings, expect, unused)
    source = names.shown(path)
    beam_names = _common_beams(plans)
    for plan in plans[1:]:
        _check_alike(plans[0], plan)
    values = _allocate(source, plans, beam_names)
    ends = np.cumsum([plan.layout.shape[0] for plan in plans])
    units, not_heard = set[Unit](), []
    for plan, rows in zip(plans, np.split(values, ends[:-1]), strict=True):
        _fill(plan, rows, beam_names)
        left_out += plan.left_out
        if plan.kind == "power":
            is_unmeasured = _unmeasured(plan, rows, settings)
            rows[is_unmeasured] = -np.inf
            unit, notes = _to_decibels(plan, rows, settings)
            rows[is_unmeasured] = NOT_MEASURED_DB
            units.add(unit)
            not_heard += _with_file_name(notes, plan, plans)
    columns: dict[Column, Array] = {}
    for column in dict.fromkeys(column for plan in plans for column in plan.columns):
        joined, notes = _join_column(column, plans, settings)
        columns |= {} if joined is None else {column: joined}
        left_out += notes
    dataset = Dataset(
        kind=plans[0].kind,
        values=values,
        source=source,
        columns=columns,
        conventions=plans[0].conventions,
        beam_names=beam_names,
        omits_unheard=all(plan.layout.variable.omits_unheard for plan in plans),
    )
    return Reading(
        dataset=_with_stated_beams(dataset, settings.beam_names),
        plans=plans,
        power_units=sorted(units),
        not_heard=not_heard,
        left_out=list(dict.fromkeys(left_out)),
    )


def _plan_all(
    records: list[Record],
    settings: ReadSettings,
    expect: DataShape | None,
    unused: Collection[Column],
) -> tuple[list[Plan], list[str]]:
    """Plan each file, and name those with no rows.

    If one file's axes are evident, the others are taken to have as many antennas or beams.
    """
    if expect is None and len(records) > 1:
        for record in records:
            with contextlib.suppress(InputError):
                plan = plan_record(record, settings, None, unused)
                expect = DataShape(
                    kind=plan.kind,
                    row_shape=plan.layout.shape[1:],
                    conventions=ArraySettings.parse({}),
                    has_direction=False,
                )
                break
    plans, empty = [], []
    for record in records:
        try:
            plans.append(plan_record(record, settings, expect, unused))
        except NoRowsError:
            empty.append(f"{record.path.name} (no rows)")
            if len(empty) == len(records):
                raise
    return plans, empty


def _with_file_name(notes: list[str], plan: Plan, plans: list[Plan]) -> list[str]:
    return [f"{note} in {plan.record.path.name}" for note in notes] if len(plans) > 1 else notes


def _common_beams(plans: list[Plan]) -> tuple[str, ...] | None:
    """Return the beams of all the files. Only a long log may lack some of them."""
    named = [plan for plan in plans if plan.beam_names]
    if len({plan.beam_names for plan in named}) <= 1:
        return named[0].beam_names if named else None
    every = {name for plan in named for name in plan.beam_names or ()}
    for plan in named:
        if not plan.layout.variable.omits_unheard and every != set(own := plan.beam_names or ()):
            other = next(each for each in named if not set(each.beam_names or ()) <= set(own))
            raise InputError(
                f"{plan.record.path} has the beams {describe_beams(own)}, but {other.record.path} "
                f"has {describe_beams(other.beam_names or ())}. {_PICK}"
            )
    return tuple(sorted(every, key=names.beam_order))


def _with_stated_beams(dataset: Dataset, stated: tuple[str, ...] | None) -> Dataset:
    if stated and dataset.beam_names:
        return with_beams(dataset, stated, "--beam-names", known=dataset.beam_names)
    if stated and (dataset.kind != "power" or len(stated) != dataset.values.shape[1]):
        raise InputError(
            f"{dataset.source} holds {describe(dataset.shape)}, but --beam-names names the powers "
            f"of {len(stated)} beams."
        )
    return replace(dataset, beam_names=stated or dataset.beam_names)


def _check_alike(first: Plan, other: Plan) -> None:
    for told in (_contents, _conventions, _columns):
        is_matched_by_name = told is _contents and first.beam_names and other.beam_names
        if told(first) != told(other) and not is_matched_by_name:
            raise InputError(
                f"{first.record.path} has {told(first)}, but {other.record.path} has "
                f"{told(other)}. {_PICK}"
            )


def _contents(plan: Plan) -> str:
    _, num_subcarriers, width = plan.layout.shape
    wide = f" on {num_subcarriers} subcarriers" if num_subcarriers > 1 else ""
    return f"powers of {width} beams" if plan.kind == "power" else f"{width} antennas{wide}"


def _conventions(plan: Plan) -> str:
    stated = [f"{key} {value}" for key, value in plan.conventions.stated().items()]
    return ", ".join(stated) or "no stated conventions"


def _columns(plan: Plan) -> str:
    needed = [column for column in plan.columns if column in ("group", "ue", "site", "split")]
    return f"the columns {', '.join(needed)}" if needed else "no groups, UEs, sites or split"


def _allocate(source: str, plans: list[Plan], beam_names: tuple[str, ...] | None) -> Array:
    num_rows = sum(plan.layout.shape[0] for plan in plans)
    _, num_subcarriers, width = plans[0].layout.shape
    is_power = plans[0].kind == "power"
    width = len(beam_names) if beam_names else width
    shape = (num_rows, width) if is_power else (num_rows, num_subcarriers, width)
    dtype = np.dtype(np.float32 if is_power else np.complex64)
    if (num_bytes := math.prod(shape) * dtype.itemsize) <= MAX_BYTES:
        with contextlib.suppress(MemoryError):
            return np.empty(shape, dtype)
    raise InputError(
        f"{source} needs {num_bytes / 2**30:.1f} GiB: more than this machine has, or than the "
        f"limit of {MAX_BYTES >> 30} GiB."
    )


def _fill(plan: Plan, rows: Array, beam_names: tuple[str, ...] | None) -> None:
    """Read one file's rows, with its beams in their places among those of all the files."""
    if beam_names and plan.beam_names and plan.beam_names != beam_names:
        plan.layout.read_into(own := np.empty((len(rows), len(plan.beam_names)), rows.dtype))
        rows[...] = -np.inf
        rows[:, [beam_names.index(name) for name in plan.beam_names]] = own
    elif plan.kind == "power" and rows.shape[1] != plan.layout.shape[2]:
        raise InputError(f"{plan.record.path} has {_contents(plan)}, and names none. {_PICK}")
    else:
        plan.layout.read_into(rows)
    if plan.kind == "channel":
        check_channels(plan.layout.variable, rows)


def _unmeasured(plan: Plan, rows: Array, settings: ReadSettings) -> BoolArray:
    """Mark the beams that were not measured. Files that fedbeam wrote need no flag for that."""
    is_marked: BoolArray = rows == NOT_MEASURED_DB
    if settings.missing == "not-heard":
        return is_marked
    # In a long log it is a line with no reading that says "not heard", and that is read as NaN.
    return is_marked | (np.isneginf if plan.layout.variable.omits_unheard else np.isnan)(rows)


def _to_decibels(plan: Plan, rows: Array, settings: ReadSettings) -> tuple[Unit, list[str]]:
    variable = plan.layout.variable
    said = set(names.words(variable.name))
    is_linear = said & {"lin", "linear", "mw", "watt", "watts"}
    named: Unit | None = "db" if said & {"db", "dbm"} else "linear" if is_linear else None
    return to_decibels(
        variable,
        rows,
        # Files that fedbeam wrote are in dB, whatever unit the data first came in.
        "db" if variable.name == "power_db" else settings.power_unit or named,
        could_be_channels=not said & (names.POWER_WORDS | names.BEAM_WORDS | {"sinr", "gain"}),
        takes_all_as_powers=settings.read_rule == 1,
    )


def _join_column(
    column: Column, plans: list[Plan], settings: ReadSettings
) -> tuple[Array | None, list[str]]:
    """Return a column of all the files, if it can be had, and what was left out of it."""
    pieces: dict[int, Array] = {}
    notes = []
    for index, plan in enumerate(plans):
        if variable := plan.columns.get(column):
            piece, said = read_column(
                column, variable, plan.layout.shape[0], settings.read_rule == 1
            )
            pieces |= {} if piece is None else {index: piece}
            notes += _with_file_name(said, plan, plans)
    if not pieces or (len(pieces) < len(plans) and column not in MAY_BE_MISSING):
        return None, notes or [f"the {column} (not in every file)"]
    first, entry = next((index, piece.shape[1:]) for index, piece in pieces.items())
    for index, piece in pieces.items():
        if piece.shape[1:] != entry:
            one, other = plans[first].columns[column], plans[index].columns[column]
            raise InputError(f"{one} is {one.extent}, but {other} is {other.extent}. {_PICK}")
    if column == "group" and plans[1:] and all(plan.record.scenario for plan in plans):
        pieces = {
            index: np.strings.add(f"{plans[index].record.scenario}:", piece.astype(str))
            for index, piece in pieces.items()
        }
    every = [
        pieces[index] if index in pieces else np.full((plan.layout.shape[0], *entry), np.nan)
        for index, plan in enumerate(plans)
    ]
    return np.concatenate(every), notes
