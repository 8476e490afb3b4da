"""All that is decided about a file from its headers, before its values are read."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from fedbeam.data.dataset import Column, DataShape, beam_labels
from fedbeam.data.reading import axes, names
from fedbeam.data.reading.choice import choose_variable
from fedbeam.data.reading.columns import find_columns, labels
from fedbeam.data.reading.formats import list_variables
from fedbeam.data.reading.records import Record
from fedbeam.data.reading.variable import Variable
from fedbeam.data.values import AS_CHANNELS
from fedbeam.errors import InputError
from fedbeam.settings.data import CONVENTIONS, ArraySettings, ReadSettings

_NAMES = {"channel": ("h", "h_re_h_im", "h_real_h_imag"), "power": ("power", "power_db")}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How one file will be read. `left_out` names, in words, the parts that are not used."""

    record: Record
    kind: Literal["channel", "power"]
    layout: axes.Layout
    columns: dict[Column, Variable]
    conventions: ArraySettings
    beam_names: tuple[str, ...] | None
    left_out: list[str]


def plan_record(
    record: Record,
    settings: ReadSettings,
    expect: DataShape | None,
    unused: Collection[Column] = (),
) -> Plan:
    variables = list_variables(record.path, settings)
    stored = _stored_settings(variables)
    conventions = settings.over(stored)
    variable = choose_variable(
        record, variables, settings.variable, _preferred(variables, settings, expect)
    )
    # A file that names its own axes is right about them, whatever other files need.
    stated_axes = stored.axes or settings.axes
    kind = _kind(variable, stated_axes or "", settings, expect)
    width = None
    if kind == "channel" and conventions.array:
        width = math.prod(map(int, conventions.array.split("x")))
    if stated_axes:
        layout = axes.stated_layout(variable, tuple(stated_axes.split(",")))
    else:
        last = "antenna" if kind == "channel" else "beam"
        expected = expect.row_shape[-1] if expect and expect.kind == kind else None
        layout = axes.find_layout(variable, last, width, expected, settings.preset)
    _check_layout(layout, kind, width)
    columns = find_columns(record, variables, settings, unused)
    return Plan(
        record=record,
        kind=kind,
        layout=layout,
        columns=columns,
        conventions=conventions,
        beam_names=_beam_names(layout, kind, variables),
        left_out=[*variable.left_out, *_unused(variables, [variable, *columns.values()])],
    )


def _beam_names(
    layout: axes.Layout, kind: str, variables: list[Variable]
) -> tuple[str, ...] | None:
    """Return the names in a table's header, or those that a file holds as `beam_names`."""
    data, num_beams = layout.variable, layout.shape[2]
    if kind == "channel":
        numbers = [label for label in beam_labels(data.beam_names or ()) if isinstance(label, int)]
        if gaps := [pair for pair in itertools.pairwise(numbers) if pair[1] != pair[0] + 1]:
            raise InputError(f"{data} has no column for the antennas between {gaps[0]}.")
        return None
    stated = next((variable for variable in variables if variable.name == "beam_names"), None)
    if stated is None or data.beam_names:
        return data.beam_names
    listed = tuple(map(str, labels(stated, stated.read().reshape(-1))))
    if not len(listed) == len(set(listed)) == num_beams:
        raise InputError(f"{stated} should hold {num_beams} different names, one for each beam.")
    return listed


def _unused(variables: list[Variable], used: list[Variable]) -> list[str]:
    taken = {*CONVENTIONS, "axes", "beam_names"}
    taken |= {part for variable in used for part in variable.name.split(",")}
    return [
        f"'{each.columns[0]}' to '{each.columns[-1]}'" if each.columns[1:] else f"'{name}'"
        for each in variables
        if each.name not in taken
        for name in each.columns[:1] or [each.name]
    ]


def _stored_settings(variables: list[Variable]) -> ReadSettings:
    """Read the conventions and axes that a file states as single strings."""
    stored = {
        variable.name: variable
        for variable in variables
        if variable.name in (*CONVENTIONS, "axes")
        and variable.size == 1
        and variable.dtype.kind in "UT"
    }
    return ReadSettings.parse(
        {key: variable.read().item() for key, variable in stored.items()},
        {key: str(variable.path) for key, variable in stored.items()},
    )


def _preferred(
    variables: list[Variable], settings: ReadSettings, expect: DataShape | None
) -> tuple[str, ...]:
    """Of a file with both channels and powers, take the kind that is asked for."""
    wanted = _NAMES.get("power" if settings.power_unit else expect.kind if expect else "", ())
    is_held = any(names.plain(variable.name) in wanted for variable in variables)
    return wanted if is_held else _NAMES["channel"] + _NAMES["power"]


def _kind(
    variable: Variable, stated_axes: str, settings: ReadSettings, expect: DataShape | None
) -> Literal["channel", "power"]:
    says_power = settings.power_unit is not None or "beam" in stated_axes
    if variable.dtype.kind == "c" or "part" in stated_axes:
        if says_power or names.plain(variable.name) in _NAMES["power"]:
            raise InputError(
                f"{variable} is complex, but beam powers are real. For channels, name it 'h' "
                "and leave out --power-unit and any 'beam' in --axes."
            )
        return "channel"
    said = set(names.words(variable.name))
    if says_power or said & names.POWER_WORDS or variable.omits_unheard:
        return "power"
    if not stated_axes and axes.ends_in_parts(variable):
        return "channel"
    is_meant_as_channels = (
        said & names.CHANNEL_WORDS
        or names.part_of(variable.name)
        or "antenna" in stated_axes
        or settings.array
        or (expect and expect.kind == "channel" and "beam" not in said)
    )
    if is_meant_as_channels:
        raise InputError(
            f"{variable} is real ({variable.extent}). {AS_CHANNELS} "
            "If these are beam powers, give their --power-unit."
        )
    return "power"


def _check_layout(layout: axes.Layout, kind: str, width: int | None) -> None:
    found = f"{layout.variable} is {layout.variable.extent}"
    if kind == "power" and not set(layout.axes) <= {"row", "beam", "antenna"}:
        raise InputError(f"{found}, and beam powers have only row and beam in --axes.")
    if layout.shape[2] < 2:
        raise InputError(f"{found}: a row needs at least two antennas or beams.")
    if width and layout.shape[2] != width:
        raise InputError(
            f"{found}, with {layout.shape[2]} antennas in a row, but --array says {width}."
        )
