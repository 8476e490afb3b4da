"""MNIST and CIFAR-10 in their official formats, and images that `data split` has dealt."""

import gzip
import logging
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from fedbeam.data.dataset import Column, Dataset
from fedbeam.data.fit import describe
from fedbeam.data.split import Part, hash_rows
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array
from fedbeam.plurals import counted

logger = logging.getLogger(__name__)

NUM_CLASSES = 10
MAX_BYTES = 1 << 30
_CIFAR_SHAPE = (3, 32, 32)
# Servers score these after every round, so they are few: 2,000 of MNIST's training images.
_ONE_VALIDATION_ROW_IN = 30

Labelled = tuple[Array, Array]


def read_images(path: Path) -> Dataset | None:
    """Return the images at `path`, or None if it holds something else."""
    try:
        if path.suffix == ".npz":
            return _read_dealt(path)
        if any(path.glob("train-images?idx3-ubyte*")):
            return _with_official_split(path, _read_mnist(path, "train"), _read_mnist(path, "t10k"))
        if batches := sorted(path.glob("data_batch_*.bin")):
            return _with_official_split(
                path, _read_cifar(batches), _read_cifar([path / "test_batch.bin"])
            )
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The images in {path} cannot be read: {error}") from None
    if any(path.glob("data_batch_[1-5]")):
        raise InputError(
            f"{path} holds CIFAR-10 as pickles, which can run code. Use its binary version."
        )
    return None


def _with_official_split(folder: Path, train: Labelled, test: Labelled) -> Dataset:
    if train[0].shape[1:] != test[0].shape[1:]:
        raise InputError(f"The training and test images in {folder} differ in size.")
    is_validation = hash_rows(train[0]) % np.uint64(_ONE_VALIDATION_ROW_IN) == 0
    split = [np.where(is_validation, Part.VALIDATION, Part.TRAIN), np.full(len(test[0]), Part.TEST)]
    images, labels = (np.concatenate(pair) for pair in zip(train, test, strict=True))
    return _dataset(folder, images, {"label": labels, "split": np.concatenate(split)})


def _dataset(source: Path, images: Array, columns: dict[Column, Array]) -> Dataset:
    are_planes_of_bytes = images.dtype == np.uint8 and images.ndim == 4
    if not are_planes_of_bytes or min(images.shape[2:]) < 16 or not images.size:
        raise InputError(f"{source} needs uint8 images [rows, planes, 16 or more, 16 or more].")
    for name, column in columns.items():
        limit = NUM_CLASSES if name == "label" else len(Part)
        if column.shape != (len(images),):
            raise InputError(f"{source} has {len(images)} images, but {column.size} of '{name}'.")
        if len(wrong := np.flatnonzero(~np.isin(column, range(limit)))):
            raise InputError(
                f"{source}, row {wrong[0]}: {name} {column[wrong[0]]} is not 0 to {limit - 1}."
            )
    whole = {name: column.astype(np.int64) for name, column in columns.items()}
    rows = Dataset(kind="image", values=images, source=str(source), columns=whole)
    logger.info("Read %s as %s: %s.", source, counted(len(rows), "row"), describe(rows.shape))
    return rows


def _read_mnist(folder: Path, part: str) -> Labelled:
    images, labels = _read_idx(folder, f"{part}-images", 3), _read_idx(folder, f"{part}-labels", 1)
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images)} {part} images, but {len(labels)} labels.")
    return images[:, None], labels


def _read_idx(folder: Path, stem: str, num_axes: int) -> Array:
    """IDX: two zero bytes, 8 for uint8, the number of axes, each size as big-endian int32."""
    path = min(folder.glob(f"{stem}?idx{num_axes}-ubyte*"), default=None)
    if path is None:
        raise InputError(f"{folder} lacks {stem}-idx{num_axes}-ubyte.gz.")
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        header = file.read(4 + 4 * num_axes)
        if len(header) < 4 + 4 * num_axes or header[:4] != bytes([0, 0, 8, num_axes]):
            raise InputError(f"{path} is not an IDX file of bytes with {num_axes} axes.")
        shape = np.frombuffer(header, dtype=">u4", offset=4).tolist()
        if (size := math.prod(shape)) > MAX_BYTES:
            raise InputError(f"{path} declares {size:,} bytes, over the limit of 1 GiB.")
        content = file.read(size + 1)
    if len(content) != size:
        raise InputError(f"{path} is cut short or too long: its header declares {size:,} bytes.")
    return np.frombuffer(content, dtype=np.uint8).reshape(shape)


def _read_cifar(paths: list[Path]) -> Labelled:
    """Each record is a label byte, then the red, green and blue planes."""
    record_bytes = 1 + math.prod(_CIFAR_SHAPE)
    for path in paths:
        if not 0 < (size := path.stat().st_size) <= MAX_BYTES or size % record_bytes:
            raise InputError(f"{path} is not whole records of {record_bytes} bytes, up to 1 GiB.")
    records = np.concatenate([np.fromfile(path, dtype=np.uint8) for path in paths])
    records = records.reshape(-1, record_bytes)
    return records[:, 1:].reshape(-1, *_CIFAR_SHAPE), records[:, 0]


def _read_dealt(path: Path) -> Dataset | None:
    if not zipfile.is_zipfile(path):
        return None
    try:
        with np.load(path) as arrays:
            if not {"image", "label"} <= set(arrays) or {"h", "power"} & set(arrays):
                return None
            names: tuple[Column, ...] = ("label", "split")
            return _dataset(path, arrays["image"], {n: arrays[n] for n in names if n in arrays})
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
