"""File formats. Each module lists a file's variables, and is imported only when it is needed."""

import importlib
import itertools
from pathlib import Path

from fedbeam.data.reading.variable import MAX_VARIABLES, Variable, reporting_damage
from fedbeam.errors import InputError, require_path

_MODULES = {
    ".npy": "npy",
    ".npz": "npy",
    ".mat": "matlab",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".csv": "table",
    ".tsv": "table",
    ".txt": "table",
}
SUFFIXES = tuple(_MODULES)


def list_variables(path: Path) -> list[Variable]:
    """Return what a file holds, without loading the values."""
    suffix = require_path(path).suffix.lower()
    if suffix in (".pkl", ".pickle", ".p", ".pt"):
        raise InputError(f"{path} is a pickle, which could run code. Save it with numpy.savez.")
    if suffix not in _MODULES or not path.is_file():
        raise InputError(f"{path} is not a data file: those end in {', '.join(SUFFIXES)}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty.")
    reader = importlib.import_module(f"{__name__}.{_MODULES[suffix]}")
    with reporting_damage(path):
        variables = list(itertools.islice(reader.variables(path), MAX_VARIABLES + 1))
    if len(variables) > MAX_VARIABLES:
        raise InputError(f"{path} is over the limit of {MAX_VARIABLES:,} variables.")
    return variables
