import gzip
import shutil

import numpy as np
import pytest
from support import fedbeam, fedbeam_json, shared

from fedbeam.data.images import read_images
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError


def test_mnist_has_its_reference_values():
    rows = read_images(shared("data/mnist"))

    assert rows.values.shape == (70_000, 1, 28, 28)
    assert rows_of(rows, Part.TEST).tolist() == list(range(60_000, 70_000))
    assert rows.columns["label"][[0, 1, 2, 3, 4, 60_000, 60_001]].tolist() == [5, 0, 4, 1, 9, 7, 2]
    assert len(rows_of(rows, Part.VALIDATION)) == pytest.approx(2000, abs=200)


def test_cifar_has_its_reference_values():
    rows = read_images(shared("data/cifar10"))

    assert rows.values[0, :, 0, 0].tolist() == [59, 62, 63]
    assert (rows.values[:2000].sum(), rows.values[2000:].sum()) == (742_506_465, 189_685_566)
    assert rows.columns["label"][[0, 1, 2, 2000, 2001]].tolist() == [6, 9, 9, 3, 8]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (gzip.compress(bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 28, 0, 0, 0, 28, 1])), "cut short"),
        (gzip.compress(bytes([0, 0, 8, 3, *[127] * 12])), "over the limit"),
        (gzip.compress(b"<html>Not found</html>"), "not an IDX file"),
        (gzip.compress(bytes(100))[:12], "cannot be read"),
    ],
    ids=["cut", "huge", "html", "broken"],  # The bytes hold the time, so they vary.
)
def test_a_damaged_idx_file_is_named(tmp_path, content, expected):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(content)

    with pytest.raises(InputError, match=expected):
        read_images(tmp_path)


def test_a_cut_cifar_batch_is_named(tmp_path):
    shutil.copy(shared("data/cifar10/test_batch.bin"), tmp_path)
    (tmp_path / "data_batch_1.bin").write_bytes(bytes(5000))

    with pytest.raises(InputError, match=r"data_batch_1\.bin is not whole records"):
        read_images(tmp_path)


def test_inspect_counts_images_by_class(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.zeros((3, 1, 16, 16), np.uint8), label=[2, 0, 2])

    facts = fedbeam_json("data", "inspect", tmp_path / "a.npz")

    assert (facts["rows"], facts["class_counts"]) == (3, [1, 0, 2, *[0] * 7])
    assert "3 images of 1 x 16 x 16" in fedbeam("data", "inspect", tmp_path / "a.npz").stdout


def test_dealt_images_read_back(tmp_path):
    fedbeam("data", "split", shared("data/cifar10"), "--ues", 2, "--out", tmp_path)

    shares = [read_images(tmp_path / f"ue{index}.npz") for index in range(2)]

    assert sum(share.values.sum() for share in shares) == 742_506_465 + 189_685_566
    assert np.sum([len(rows_of(share, Part.TEST)) for share in shares]) == 500
