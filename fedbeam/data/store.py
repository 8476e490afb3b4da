"""Writes rows, and what a caller holds in memory, as files that the reader takes."""

import hashlib
import io
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.dataset import Column, Dataset
from fedbeam.data.reading import names
from fedbeam.data.reading.assembly import read
from fedbeam.data.values import Unit
from fedbeam.errors import InputError, suggest
from fedbeam.files import replacing, write_whole
from fedbeam.ndarrays import Array
from fedbeam.settings.data import CONVENTIONS, ReadSettings

_DATA_KEYS = ("h", "power", "power_db", "codebook", "image")
_OTHER_KEYS = (*CONVENTIONS, "axes", "beam_names", *sorted(names.KNOWN_COLUMNS))


def write_dataset(dataset: Dataset, path: Path) -> None:
    """Write an .npz file that reads back the same, with no flags."""
    arrays: dict[str, Any] = {**dataset.conventions.stated(), **dict(dataset.columns.items())}
    arrays.pop("dealt_position", None)
    arrays.pop("step", None)
    if dataset.kind == "image":
        arrays["image"] = dataset.values
    elif dataset.kind == "power":
        arrays |= {"power_db": dataset.values, "axes": "row,beam"}
        arrays |= {"beam_names": dataset.beam_names} if dataset.beam_names else {}
    elif dataset.values.shape[1] == 1:
        arrays |= {"h": dataset.values[:, 0], "axes": "row,antenna"}
    else:
        arrays |= {"h": dataset.values, "axes": "row,subcarrier,antenna"}
    with replacing(path) as file:
        np.savez(file, **arrays)


def is_table(value: object) -> bool:
    """Tell a DataFrame, or a dict of single columns, without importing pandas or polars."""
    if not isinstance(value, Mapping):
        return hasattr(value, "to_numpy") and hasattr(value, "columns")
    are_columns = all(np.ndim(value[name]) == 1 or name == "position" for name in value)
    return len(value) > 1 and are_columns and "h" not in value


def write_given(key: str, value: Any, folder: Path, settings: ReadSettings) -> Path:
    """Write the array, dict or DataFrame that a caller gave as `key`, under `folder`.

    The file is named after its content, so a run does not resume with other data.
    """
    file = io.BytesIO()
    try:
        if isinstance(value, dict):
            _check_keys(key, value, settings)
        if is_table(value):
            from fedbeam.data.reading.tables.sources import frame_of

            suffix = ".parquet"
            frame_of(value).write_parquet(file)
        elif isinstance(value, Mapping):
            suffix = ".npz"
            named: dict[str, Any] = {name: _plain(array) for name, array in value.items()}
            np.savez(file, **named)
        else:
            suffix = ".npy"
            np.save(file, _plain(value))
    except InputError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{key} should be a path, an array, a table or a dict: {error}") from None
    name = f"{key}-{hashlib.sha256(file.getvalue()).hexdigest()[:16]}{suffix}"
    write_whole(path := folder / names.GIVEN_FOLDER / name, file.getvalue())
    return path


def read_given(key: str, value: Any, unit: Unit | None, unused: Collection[Column]) -> Dataset:
    """Read a dict or DataFrame as `fedbeam.train` would."""
    settings = ReadSettings.parse({"power_unit": unit})
    with tempfile.TemporaryDirectory() as folder:
        return read(write_given(key, value, Path(folder), settings), settings, None, unused).dataset


def _check_keys(key: str, given: Mapping[Any, Any], settings: ReadSettings) -> None:
    """Refuse a key that means nothing, as it is most likely a misspelt one that does."""
    from fedbeam.data.reading.tables import roles

    keys = list(map(str, given))
    flags = settings.column_sources
    known = {*_DATA_KEYS, *_OTHER_KEYS, *map(str, flags), *(settings.beam_names or ())}
    known |= {*(settings.variable or "").split(",")}
    if is_table(given):
        known |= {keys[column] for each in roles.find_series(keys) for column in each.columns}
    else:
        wide = {str(k) for k in given if min(np.shape(given[k])[:2] or [0]) > 3}
        known |= wide if known.isdisjoint(wide) else set()  # The data itself may have any name.
    for name in keys:
        if name not in known and roles.role_of(name) == "unknown" and not names.part_of(name):
            raise InputError(
                f"{key} has the unknown key '{name}'.{suggest(name, _DATA_KEYS + _OTHER_KEYS)} "
                "Leave it out, or point at it with variable, position_from, group_from or ue_from."
            )


def _plain(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.hasobject and not all(isinstance(entry, str) for entry in array.flat):
        raise TypeError(f"this {type(value).__name__} holds neither numbers nor text")
    return array.astype(str) if array.dtype.hasobject else array
