"""The quick ways through a large text file give what the plain ways would."""

from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.reading import read_dataset
from fedbeam.data.reading.tables import sources
from fedbeam.settings.data import ReadSettings


@given(st.lists(st.text(",1 é", max_size=5), max_size=20), st.sampled_from(["", "\n"]))
def test_cells_are_counted_alike_wherever_blocks_end(lines, ending):
    content = ("\n".join(lines) + ending).encode()

    with mock.patch.multiple(sources, MAX_LINE_BYTES=11, _BLOCK_BYTES=12):
        widths = [width for block in sources._widths(Path(), content, ",") for width in block]

    assert widths == [line.count(b",") + 1 if line.strip() else 0 for line in content.splitlines()]


def test_words_for_no_reading_hold_beyond_the_lines_that_were_sampled(tmp_path):
    def read(last_line):
        path = tmp_path / "log.csv"
        path.write_text("p0,p1,p2,p3\n" + "-70,N/A,-80,-90\n" * 200 + last_line)
        return read_dataset(path, ReadSettings.parse({})).values[200:].tolist()

    unheard = -np.inf
    assert read("N/A,-60,-80,-90") == [[unheard, -60, -80, -90]]
    assert read("null,-60,-80,-90") == [[unheard, -60, -80, -90]]
    assert read("N/A,N/A,N/A,N/A") == [[unheard] * 4]
