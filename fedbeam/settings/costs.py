"""The processors and radio links that a run's costs are modelled on."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from fedbeam.settings.base import CommaSeparated, Settings

_SMALLEST, _LARGEST = 1e-6, 1e12


def _per_ue_entry(entry: Any) -> float | str:
    name, named, number = str(entry).rpartition("=")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not _SMALLEST <= value <= _LARGEST or (named and not name.strip()):
        raise ValueError(f"should list numbers from {_SMALLEST:g} to {_LARGEST:g}, or NAME=NUMBER")
    return f"{name.strip()}={value!r}" if named else value


def _per_ue(entries: tuple[float | str, ...]) -> tuple[float | str, ...]:
    checked = tuple(map(_per_ue_entry, entries))
    if all(isinstance(entry, str) for entry in checked):
        raise ValueError("should also hold a plain number, for the UEs that it does not name")
    return checked


PerUe = Annotated[tuple[float | str, ...], AfterValidator(_per_ue), CommaSeparated]
"""Numbers that are dealt over the UEs in turn, and `NAME=NUMBER` entries for single UEs."""


class CostSettings(Settings):
    """Costs"""

    costs: Literal["modelled", "measured"] = Field(
        "modelled",
        description="Work costs out from the settings below, or take the seconds, samples and "
        "bytes that were measured. The priced tuner goes by the settings either way.",
    )
    work_per_sample: float = Field(
        1.0, gt=0, le=1e15, description="Work units that one training sample takes."
    )
    ue_speed: PerUe = Field(
        (1.0,),
        description="Work units a UE does in a time unit. A list (1,1,0.1) is dealt over the UEs; "
        "NAME=NUMBER in it sets one UE.",
    )
    ue_distance_m: PerUe = Field(
        (200.0,), description="A UE's distance from its server. Takes a list, as --ue-speed does."
    )
    ue_power_w: PerUe = Field(
        (0.5,), description="A UE's transmit power. Takes a list, as --ue-speed does."
    )
    uplink_bandwidth_hz: float = Field(
        20e6, ge=1, le=1e12, description="The band that one server's participants share equally."
    )
    noise_w_per_hz: float = Field(5e-20, ge=1e-30, le=1, description="The uplink's noise density.")
    gain_at_1m_db: float = Field(-40.0, ge=-200, le=100, description="The path gain at 1 m.")
    path_loss_exponent: float = Field(
        4.0, ge=0, le=8, description="The path gain falls with this power of distance."
    )
    min_fading: float = Field(
        0.1,
        ge=1e-6,
        le=1,
        description="The least Rayleigh fading gain. With none, the mean upload takes forever.",
    )
    backhaul_bps: float = Field(100e6, ge=1, description="The rate from an edge to the cloud.")
    download_s: float = Field(
        0.1, ge=0, le=1e9, description="The time to send the root's model to the UEs."
    )
    load_per_upload: float = Field(
        1.0, gt=0, le=1e15, description="The transmission load of one upload of float32 values."
    )
