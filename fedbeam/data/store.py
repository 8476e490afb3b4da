"""Writes rows as an .npz file that reads back the same, with no flags."""

from pathlib import Path
from typing import Any

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.files import replacing


def write_dataset(dataset: Dataset, path: Path) -> None:
    arrays: dict[str, Any] = {**dataset.conventions.stated(), **dict(dataset.columns.items())}
    if dataset.kind == "image":
        arrays["image"] = dataset.values
    elif dataset.kind == "power":
        arrays |= {"power_db": dataset.values, "axes": "row,beam"}
    elif dataset.values.shape[1] == 1:
        arrays |= {"h": dataset.values[:, 0], "axes": "row,antenna"}
    else:
        arrays |= {"h": dataset.values, "axes": "row,subcarrier,antenna"}
    with replacing(path) as file:
        np.savez(file, **arrays)
