"""Checks the stated shape of an antenna array against the channels that it is said to have made.

A path reaches the array as a plane wave, whose phase grows evenly along each axis. Laid out on the
true grid, a channel therefore puts most of its power into one beam of a fine DFT. Laid out on
another grid, its phase jumps wherever the true array begins a new line, and that beam is weaker.
"""

import math
from dataclasses import replace

import numpy as np

from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.errors import InputError
from fedbeam.ndarrays import ComplexArray, FloatArray, IntArray
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import unit_power
from fedbeam.settings.data import ArraySettings

_MIN_ROWS, _MAX_ROWS = 24, 512
_MAX_ANTENNAS = 4096
# With one beam for each antenna, the losses between beams would hide the differences of grids.
_OVERSAMPLING = 4
# Another grid must catch this many times the power, by this many standard errors.
_MIN_GAIN, _MIN_STANDARD_ERRORS = 1.05, 4.0


def check_array(rows: Dataset, model: DataShape | None = None) -> None:
    """Refuse channels that clearly come from another array than the stated one.

    `model` is the data of a stored model that the rows are for. Its array counts as stated only
    if it is planar, since a line is also what a model gets when nothing is stated.
    """
    conventions = rows.conventions
    size = rows.values.shape[-1]
    whose = "" if conventions.array else "the model, which has "
    if model and "x" in str(model.conventions.array) and model.row_shape[-1] == size:
        conventions = conventions.over(model.conventions)
    if rows.kind != "channel" or conventions.array is None:
        return
    stated = conventions.antenna_array(size)
    if (found := better_array(rows, stated)) is None:
        return
    order = ArraySettings.describing(found).element_order
    message = f"{rows.source} does not fit {whose}--array {stated}: "
    if found.num_rows == 1:
        raise InputError(f"{message}its channels are those of a line. Use --array {found}.")
    message += f"its channels are those of --array {found} with --element-order {order}."
    if found.num_rows != found.num_columns:
        other = "horizontal-first" if found.vertical_first else "vertical-first"
        message += (
            " The size is rows x columns, whereas DeepMIMO writes horizontal x vertical. If the "
            f"array has {found.num_columns} rows, its elements are in --element-order {other}."
        )
    raise InputError(message)


def check_fitted_array(rows: Dataset) -> None:
    """Check rows that `fitted` has given a model's conventions and array."""
    check_array(replace(rows, conventions=ArraySettings.parse({})), rows.shape)


def unstated_planar_array(rows: Dataset) -> AntennaArray | None:
    """Return the planar array of channels that are read as a line only by default, if any."""
    if rows.kind != "channel" or rows.conventions.array is not None:
        return None
    return better_array(rows, rows.conventions.antenna_array(rows.values.shape[-1]))


def power_caught(rows: Dataset, array: AntennaArray) -> float:
    """Return the mean share of a row's power that a finely steered beam catches on this array."""
    return float(_best_beams(_draw_channels(rows)[:, 0], array.grid[-1])[1].mean())


def better_array(rows: Dataset, stated: AntennaArray) -> AntennaArray | None:
    """Return the array, in the stated element order, that clearly explains the channels better."""
    size = stated.num_antennas
    width = size if stated.num_columns == 1 else stated.grid[-1]  # One column is a line too.
    if size > _MAX_ANTENNAS or len(channels := _draw_channels(rows)) < _MIN_ROWS:
        return None
    # Keep one row of each beam, or a user who stands still would count many times over.
    first_in_beam = np.unique(_best_beams(channels[:, 0], width)[0], return_index=True)[1]
    if len(channels := channels[np.sort(first_in_beam)]) < _MIN_ROWS:
        return None
    # The product of two plane waves is a plane wave, and what all rows have in common cancels in
    # it, such as the phase errors of an array that was never calibrated.
    samples = unit_power(channels[1:] * channels[:-1].conj() + 1e-9)[0][:, 0]
    widths = [other for other in range(2, size + 1) if size % other == 0]
    caught = {other: _best_beams(samples, other)[1] for other in widths}
    best = max(caught, key=lambda other: caught[other].mean())
    if width < size and _is_line(samples, width, caught[best], caught[size]):
        return replace(stated, num_rows=1, num_columns=size)
    if best in (width, size) or not _is_clearly_more(caught[best], caught[width]):
        return None
    # A planar grid has more freedom to steer, so it catches more of noise and multipath even if it
    # is wrong. It must therefore also beat the same grid with its lines begun in the wrong place.
    misplaced = _best_beams(samples, max(best, 3), offset=best // 2)[1]
    if not _is_clearly_more(caught[best], misplaced):
        return None
    num_rows = best if stated.vertical_first else size // best
    return replace(stated, num_rows=num_rows, num_columns=size // num_rows)


def _draw_channels(rows: Dataset) -> ComplexArray:
    """Return some rows' strongest subcarrier at unit power: [num_drawn, 1, num_antennas]."""
    heard = np.random.default_rng(0).permutation(np.flatnonzero(~rows.blocked()))[:_MAX_ROWS]
    strongest = np.array([np.abs(rows.values[row]).max(axis=1).argmax() for row in heard], np.intp)
    return unit_power(rows.values[heard, strongest][:, None])[0]


def _best_beams(samples: ComplexArray, width: int, offset: int = 0) -> tuple[IntArray, FloatArray]:
    """Lay samples out in lines of `width`. Return each one's best beam, and its share of power."""
    size = samples.shape[1]
    padded = np.pad(samples, ((0, 0), (offset, -(size + offset) % width)))
    grids = padded.reshape(len(samples), -1, width)
    num_beams = [_OVERSAMPLING * length if length > 1 else 1 for length in grids.shape[1:]]
    best, amplitude = [], []
    for block in np.array_split(grids, 8):  # In blocks, to keep an agent's memory low.
        beams = np.abs(np.fft.fft2(block, num_beams)).reshape(len(block), math.prod(num_beams))
        best.append(beams.argmax(axis=1))
        amplitude.append(beams.max(axis=1))
    return np.concatenate(best), (np.concatenate(amplitude) / size) ** 2


def _is_clearly_more(caught: FloatArray, other: FloatArray) -> bool:
    gain = caught - other
    is_significant = gain.mean() * np.sqrt(len(gain)) > _MIN_STANDARD_ERRORS * gain.std()
    return bool(is_significant and caught.mean() > _MIN_GAIN * other.mean())


def _is_line(samples: ComplexArray, width: int, planar: FloatArray, line: FloatArray) -> bool:
    """Tell whether a planar grid adds nothing, although it can steer every beam of a line.

    That proves a line only if the samples are near plane waves and come from many directions.
    """
    if line.mean() < max(0.4, 0.98 * planar.mean()):
        return False
    along_lines = np.abs(np.fft.fft(samples.reshape(-1, width), _OVERSAMPLING * width)) ** 2
    return bool(along_lines.mean(axis=0).max() / width**2 < 0.4)
