"""File formats. Each module lists a file's variables, and is imported only when it is needed."""

import importlib
import itertools
from pathlib import Path

from fedbeam.data.reading.variable import MAX_VARIABLES, NoRowsError, Variable, reporting_damage
from fedbeam.errors import InputError, require_path
from fedbeam.settings.data import ReadSettings

_MODULES = {".npy": "npy", ".npz": "npy", ".mat": "matlab", ".h5": "hdf5", ".hdf5": "hdf5"}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet")
SUFFIXES = (*_MODULES, *TABLE_SUFFIXES)


def list_variables(path: Path, settings: ReadSettings | None = None) -> list[Variable]:
    """Return what a file holds. Only a table's values are loaded yet."""
    suffix = require_path(path).suffix.lower()
    if suffix in (".pkl", ".pickle", ".p", ".pt"):
        raise InputError(f"{path} is a pickle, which could run code. Save it with numpy.savez.")
    if suffix not in SUFFIXES or not path.is_file():
        raise InputError(f"{path} is not a data file: those end in {', '.join(SUFFIXES)}.")
    if path.stat().st_size == 0:
        raise NoRowsError(f"{path} is empty.")
    with reporting_damage(path):
        if suffix in TABLE_SUFFIXES:
            from fedbeam.data.reading.tables import sources, variables

            settings = settings or ReadSettings.parse({})
            return variables.table_variables(sources.load_table(path, settings.sheet), settings)
        reader = importlib.import_module(f"{__name__}.{_MODULES[suffix]}")
        found = list(itertools.islice(reader.variables(path), MAX_VARIABLES + 1))
    if len(found) > MAX_VARIABLES:
        raise InputError(f"{path} is over the limit of {MAX_VARIABLES:,} variables.")
    return found
