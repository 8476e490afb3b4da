"""Users' files of channels or beam powers.

`records` finds the files and `formats` lists their variables. From names and shapes alone, `plan`
decides what is what; then `assembly` reads the values into one dataset.
"""

from fedbeam.data.reading.assembly import read_dataset
from fedbeam.data.reading.codebook import read_codebook

__all__ = ["read_codebook", "read_dataset"]
