"""The data of Elbir and Coleri's experiments."""

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.radio.channels import draw_channels, draw_directions
from fedbeam.seeds import stream
from fedbeam.settings.data import ArraySettings, SyntheticSettings

PAPER_ARRAY = {"array": "100", "steering_sign": "-"}
MAX_VALUES = 1 << 30


def generate(settings: SyntheticSettings, array: ArraySettings, num_ues: int, seed: int) -> Dataset:
    """Draw each UE's clean channels. Noise is added when a row is used."""
    conventions = array.over(ArraySettings.parse(PAPER_ARRAY))
    num_antennas = int(np.prod([float(size) for size in str(conventions.array).split("x")]))
    if num_ues * settings.rows_per_ue * num_antennas > MAX_VALUES:
        raise InputError(f"UEs x rows x antennas may be at most {MAX_VALUES:,} (8 GiB).")
    antennas = conventions.antenna_array(num_antennas)
    directions, channels = [], []
    for ue in range(num_ues):
        rng = stream(seed, "channels", ue)
        sector = (ue, num_ues) if settings.scenario == 2 else (0, 1)
        directions.append(draw_directions(settings.rows_per_ue, rng, *sector))
        channels.append(draw_channels(antennas, directions[-1], rng))
    return Dataset(
        kind="channel",
        values=np.concatenate(channels)[:, None],
        source=f"the paper's scenario {settings.scenario}",
        columns={
            "ue": np.arange(num_ues).repeat(settings.rows_per_ue),
            "direction": np.concatenate(directions),
        },
        conventions=conventions,
    )
