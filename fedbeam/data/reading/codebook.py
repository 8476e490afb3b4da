"""A user's own beams."""

from pathlib import Path

import numpy as np

from fedbeam.data.reading.choice import choose_variable
from fedbeam.data.reading.formats import list_variables
from fedbeam.data.reading.records import find_records
from fedbeam.data.values import refuse_any
from fedbeam.errors import InputError
from fedbeam.ndarrays import ComplexArray


def read_codebook(path: Path, num_antennas: int) -> ComplexArray:
    """Return complex64 [num_beams, num_antennas], each row scaled to norm 1.

    Beams are the file's rows; its columns only if the rows have the wrong length.
    """
    record, *others = find_records(path)
    if others:
        raise InputError(f"{path} holds several files. Give --codebook one of them.")
    variable = choose_variable(
        record, list_variables(record.path), None, ["codebook"], "Name the right one 'codebook'."
    )
    if variable.dtype.kind != "c":
        raise InputError(
            f"{variable} is real, but beams are complex. Of phases, save exp(j*phase)."
        )
    sizes = [size for size in variable.shape if size > 1]
    if len(sizes) != 2 or num_antennas not in sizes:
        raise InputError(
            f"{variable} is {variable.extent}, but a codebook for these channels is "
            f"beams x {num_antennas} antennas, with at least two beams."
        )
    stored = variable.read().reshape(sizes).astype(np.complex128)
    beams = stored if sizes[1] == num_antennas else stored.T
    refuse_any(variable, beams, lambda block: ~np.isfinite(block), "is no weight of a beam.")
    norms = np.linalg.norm(beams, axis=1)
    refuse_any(variable, norms, lambda block: block == 0, "is the norm of this beam: all zeros.")
    return np.ascontiguousarray(beams / norms[:, None], dtype=np.complex64)
