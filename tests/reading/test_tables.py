"""CSV files as numpy, pandas, MATLAB and spreadsheets write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedbeam.errors import InputError

POWERS = [[-60.5, -70, -np.inf], [-61, -71.25, -81]]


@pytest.mark.parametrize(
    "text",
    [
        "-60.5,-70,-inf\n-61,-71.25,-81",
        "-60.5,-70,\r\n\r\n-61,-71.25,-81\r\n",
        "\ufeffbeam_0,beam_1,beam_2\n-60.5,-70,\n-61,-71.25,-81\n",
        "Beam 10 (dBm),Beam 9 (dBm),Beam 8 (dBm),note\n,-70,-60.5,a\n-81,-71.25,-61,b\n,,,\n",
        ",0,1,2\n0,-60.5,-70,\n1,-61,-71.25,-81\n",
        "# b0 b1 b2\n -60.5  -70 -Inf \n-61 -71.25 -81\n",
        "Drive test\n\n-60.5,-70,\n-61,-71.25,-81\n",
        "# Drive test\n-60.5\t-70\t\n-61\t-71.25\t-81\n",
        "sep=;\nb1;b2;b3;\n-60,5;-70;;\n-61;\N{MINUS SIGN}71,25;-81;\n",
        'Survey\nRows,2\n\n"p0", "p1", "p2"\n"-60.5", "-70", ""\n"-61", "-71.25", "-81"\n',
    ],
)
def test_spellings_of_one_table(read, save, text):
    np.testing.assert_array_equal(read(save("p.csv", text)).values, POWERS)


@pytest.mark.parametrize(
    "text",
    [
        "1+2i,3-4i\n0+0i,0.5 + 6i\n",
        " (1+2j), (3+-4j)\n0,(0.5+6j)\n",
        "re0,im0,re1,im1\n1,2,3,-4\n0,0,0.5,6\n",
        "h_0_imag,h_1_imag,h_0_real,h_1_real\n2,-4,1,3\n0,6,0,0.5\n",
    ],
)
def test_spellings_of_channels(read, save, text):
    dataset = read(save("h.csv", text), axes="row,antenna")

    np.testing.assert_array_equal(dataset.values[:, 0], [[1 + 2j, 3 - 4j], [0, 0.5 + 6j]])


def test_named_columns(read, save):
    text = "UE,y,x,group,b0,b1\n Zoe\u0308 ,2,1,7.0,-1,-2\nZo\u00eb,4,3,8,,\n"

    dataset = read(save("p.csv", text))

    assert dataset.columns["ue"].tolist() == ["Zo\u00eb"] * 2
    assert dataset.columns["group"].tolist() == [7, 8]
    assert dataset.columns["position"].tolist() == [[1, 2], [3, 4]]
    assert dataset.blocked().tolist() == [False, True]


def test_a_line_of_empty_cells_is_a_blocked_row(read, save):
    assert read(save("p.csv", "b0,b1\n-1,-2\n,\n-3,-4\n")).blocked().tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b0,b1\n-1,-2\n-3,n/a\n", "line 3, column 'b1': 'n/a'"),
        ("-1,-2\n\nNaN,-4\n-5,-6\n", "line 3, column 1: 'NaN'"),
        ("-1,-2,-3\n-1,-2,-3\n-4,-5\n", "line 3: 2 cells, where the first row has 3"),
        ("b0\tb1\n1,234\t2\n", "line 2, column 'b0': '1,234'"),
        ("b0,b1,b3\n-1,-2,-3\n", "missing between 'b1' and 'b3'"),
        ("b0,b1,b1\n-1,-2,-3\n", "the same name"),
        ("#DIV/0!,-2\n-3,-4\n-5,-6\n", "line 1, column 1: '#DIV/0!'"),
        ("re0,im0,re1,im1,re2\n1,2,3,4,5\n", "is 1 x 3, but its other part"),
        ("b0,b1\n", "no rows"),
        ("north,south\n-1,-2\n-3,-4\n", "numbered columns"),
        ("ue,b0,b1\na,-1,-2\n,-3,-4\n", "row 1: '' is an empty label"),
        ("-1," * 400_000, "line over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_faults_are_located(read, save, text, message):
    with pytest.raises(InputError, match=rf"p\.csv.*{message}"):
        read(save("p.csv", text))


@given(
    powers=hnp.arrays(
        np.float32,
        hnp.array_shapes(min_dims=2, max_dims=2, min_side=2),
        elements=st.floats(-200, 50, width=32) | st.just(-np.inf),
    ),
    separator=st.sampled_from(",;\t "),
    has_header=st.booleans(),
)
def test_what_numpy_writes_comes_back(tmp_path_factory, read, powers, separator, has_header):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    header = separator.join(f"b{beam}" for beam in range(powers.shape[1])) if has_header else ""
    np.savetxt(path, powers, delimiter=separator, header=header)

    np.testing.assert_array_equal(read(path, power_unit="db", axes="row,beam").values, powers)


@given(cells=st.lists(st.sampled_from([*',,,;\t \n\n\n"#\0', "-1", "2.5", "1j", "b0", "b1", "ue"])))
def test_any_text_gives_data_or_a_message(tmp_path_factory, read, cells):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(cells))

    try:
        outcome = not np.isnan(read(path).values).any()
    except InputError as error:
        outcome = "any.csv" in str(error)
    assert outcome
