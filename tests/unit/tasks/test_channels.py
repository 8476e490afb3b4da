"""Batches of whole channels."""

import numpy as np
import pytest

from fedbeam.data.dataset import Dataset
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import complex_normal
from fedbeam.settings.task import CodebookSettings, ExampleSettings
from fedbeam.tasks.channels import WholeChannelTask
from fedbeam.tasks.codebook import choose_codebook


@pytest.mark.parametrize("num_subcarriers", [1, 3])
@pytest.mark.parametrize("label", [{}, {"label": "direction"}], ids=str)
def test_labelling_rows_beforehand_changes_no_batch(num_subcarriers, label):
    rng, array = np.random.default_rng(0), AntennaArray(num_rows=1, num_columns=16, sign=-1)
    task = WholeChannelTask(
        choose_codebook(CodebookSettings.parse({}), array), ExampleSettings.parse(label)
    )
    channels, direction = complex_normal((600, num_subcarriers, 16), rng), rng.uniform(-1, 1, 600)
    rows = Dataset(kind="channel", values=channels, source="", columns={"direction": direction})

    anew, kept = (
        task.draw_batch(each, np.arange(100, 600), 64, None, np.random.default_rng(1))
        for each in (rows, task.with_labels(rows))
    )

    assert ("beam_power" in kept) == (num_subcarriers > 1)
    np.testing.assert_array_equal(kept["target"], anew["target"])
    np.testing.assert_array_equal(kept["channel"], anew["channel"])
