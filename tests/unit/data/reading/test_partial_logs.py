"""A beam that was not measured is not one that was not heard."""

import numpy as np
import pytest

from fedbeam.data.dataset import NOT_MEASURED_DB as SKIPPED
from fedbeam.data.reading import read_dataset
from fedbeam.data.store import write_dataset
from fedbeam.settings.data import ReadSettings

WIDE = "rsrp_0,rsrp_1,rsrp_2\n-80,,-inf\n-90,-85,-99\n,,\n,-70,\n"
LONG = "time,beam,rsrp\n1,0,-80\n1,2,-inf\n2,0,-90\n2,1,-85\n2,2,-99\n"
ROWS = [[-80, SKIPPED, -np.inf], [-90, -85, -99]]


@pytest.mark.parametrize("text", [WIDE, LONG])
def test_what_is_missing_is_not_measured_only_if_the_user_says_so(tmp_path, text):
    (path := tmp_path / "log.csv").write_text(text)

    partial = read_dataset(path, ReadSettings.parse({"missing": "not-measured"}))
    usual = read_dataset(path, ReadSettings.parse({}))

    assert partial.values[:2].tolist() == ROWS
    assert partial.partial()[:2].tolist() == [True, False]
    assert usual.values[0].tolist() == [-80, -np.inf, -np.inf]
    assert partial.blocked().tolist() == usual.blocked().tolist()


def test_a_written_file_stays_partial_with_no_flag(tmp_path):
    (path := tmp_path / "log.csv").write_text(LONG)
    rows = read_dataset(path, ReadSettings.parse({"missing": "not-measured"}))

    write_dataset(rows, tmp_path / "ue.npz")

    assert read_dataset(tmp_path / "ue.npz", ReadSettings.parse({})).values.tolist() == ROWS
