import numpy as np
import pytest

from fedbeam.data.reading import read_dataset
from fedbeam.radio.channels import complex_normal
from fedbeam.settings.data import ReadSettings


@pytest.fixture(scope="session")
def read():
    def read(path, expect=None, **flags):
        return read_dataset(path, ReadSettings.parse(flags), expect=expect)

    return read


@pytest.fixture(scope="session")
def channels():
    return lambda *shape: complex_normal(shape, np.random.default_rng(7))


@pytest.fixture
def save(tmp_path):
    """Write one array as .npy, several by name as .npz, or text as it is."""

    def save(name, content=None, **arrays):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8", newline="")
        elif arrays:
            np.savez(path, **arrays)
        else:
            np.save(path, content)
        return path

    return save
