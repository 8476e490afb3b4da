"""Complex beams in the JSON metadata of a `model.onnx`."""

import json

import numpy as np

from fedbeam.ndarrays import ComplexArray, FloatArray


def pack_beams(beams: ComplexArray) -> dict[str, object]:
    """Return `real` and `imag`, each [num_beams][num_antennas], exact in float32."""
    return {"real": _shortest(beams.real), "imag": _shortest(beams.imag)}


def unpack_beams(text: str) -> ComplexArray | None:
    """Return the beams in a metadata entry, if it holds any."""
    entry = json.loads(text)
    if "real" not in entry:
        return None
    return np.asarray(np.array(entry["real"]) + 1j * np.array(entry["imag"]), dtype=np.complex64)


def _shortest(values: FloatArray) -> object:
    return values.astype(np.float32).astype(str).astype(np.float64).tolist()
