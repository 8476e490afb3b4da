"""Users' files of channels or beam powers."""

from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column, Dataset, DataShape
from fedbeam.errors import require_path
from fedbeam.ndarrays import Array, ComplexArray
from fedbeam.settings.antennas import CONVENTIONS, ArraySettings
from fedbeam.settings.reading import ReadSettings

_COLUMNS: tuple[Column, ...] = ("position", "group", "ue", "direction", "split")


def read_dataset(path: Path, settings: ReadSettings, *, expect: DataShape | None = None) -> Dataset:
    arrays = _load(path)
    stored = ArraySettings.parse({key: str(arrays[key]) for key in CONVENTIONS if key in arrays})
    if "h" in arrays:
        h = arrays["h"]
        values = np.ascontiguousarray(h.reshape(len(h), -1, h.shape[-1]), dtype=np.complex64)
    else:
        power_db = arrays["power_db"] if "power_db" in arrays else 10 * np.log10(arrays["power"])
        values = np.ascontiguousarray(power_db, dtype=np.float32)
    return Dataset(
        kind="channel" if "h" in arrays else "power",
        values=values,
        source=str(path),
        columns={name: arrays[name] for name in _COLUMNS if name in arrays},
        conventions=settings.over(stored),
    )


def read_codebook(path: Path, num_antennas: int) -> ComplexArray:
    beams = next(iter(_load(path).values())).reshape(-1, num_antennas)
    return np.asarray(beams / np.linalg.norm(beams, axis=1, keepdims=True), dtype=np.complex64)


def _load(path: Path) -> dict[str, Array]:
    loaded = np.load(require_path(path), allow_pickle=False)
    return {"h": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
