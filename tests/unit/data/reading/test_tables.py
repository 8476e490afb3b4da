"""Tables as numpy, pandas, MATLAB and spreadsheets write them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fedbeam.data.store import read_given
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
        "b0,b1,b2\ndBm,dBm,dBm\n-60.5,-70,N/A\n# pause\nb0,b1,b2\n-61,-71.25,-81\n",
        "```csv\rat,b0,b1,b2\ra,(60.5),70-,<-140\rb,-61 dBm,-71.25,-81\rTotal,-121,-141,-81\r```",
        'note\tb0\tb1\tb2\n5" mast\t-60,5\t-70\t-\n"a\nb"\t-61\t-71,25\t-81\n',
        "beam_C,beam_B,beam_A\n,-70,-60.5\n-81,-71.25,-61\n",
        "rsrq_0,rsrq_1,rsrp_0,rsrp_1 (dBm),rsrp_2\n-1,-2,-60.5,-70,\n-1,-2,-61,-71.25,-81",
        "rsrp,speed,time,rsrp_serving,rsrp0,rsrp1,rsrp2\n-5,3,0,-6,-60.5,-70,\n-5,4,1,-6,-61,-71.25,-81",
        "b0,b1,b2\n-60.5,-70,\n-61,-71.25,-81\nEnd of log\n",
        "rsrp,rsrp,rsrp\n0,1,2\n-60.5,-70,-nan(ind)\n-61,-71.25,-81\n\x1a",
        "position,b0,b1,b2\ndoor,-60.5,-70,\nhall,-61,-71.25,-81\n",
        # A line for each time and beam: with one time for a sweep, for each line, or none at all.
        "t,ssb,rsrq,rsrp\n0,1,-9,-70\n0,0,-9,-60.5\n1,2,-9,-81\n1,0,-9,-61\n1,1,-9,-71.25\n",
        "t,beam,rsrp\n0,0,-60.5\n1,1,-70\n2,0,-61\n3,1,-71.25\n4,2,-81\n",
        "t,beam,rsrp\n0,0,-60.5\n,1,-70\n1,0,-61\n,1,-71.25\n,2,-81\n",
        "spot,variable,value\na,b0,-60.5\nb,b0,-61\na,b1,-70\nb,b1,-71.25\na,b2,\nb,b2,-81\n",
        "ue,t,beam,rsrp\na,0,0,-60.5\nb,0,0,-61\na,0,1,-70\nb,0,1,-71.25\nb,0,2,-81\n",
        # The numbers of these columns are ranks, not beams.
        "ssb_id_1,rsrp_1,ssb_id_2,rsrp_2,ssb_id_3,rsrp_3\n1,-70,0,-60.5,,\n2,-81,0,-61,1,-71.25\n",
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


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Beam 1,Beam 2,Beam 10", "1 2 10"),
        ("beam-1,beam-2,beam-3", "1 2 3"),
        ("az-30,az0,az22.5", "-30 0 22.5"),
        ("-30,0,30", "-30 0 30"),
        ("L1_RSRP_04,L1_RSRP_05,L1_RSRP_07", "4 5 7"),
        ("tx0_rx0,tx0_rx1,tx1_rx0", "0_0 0_1 1_0"),
        ("az_m5,az_0,az_p5", "-5 0 5"),
        ("sector_0x09,sector_0x0A,sector_0x1F", "9 10 31"),
        ("0,1,2", ""),
        ("probe_1,probe_2,probe_3", ""),
    ],
)
def test_beams_keep_their_names_in_any_order_of_columns(read, save, header, names):
    rows = read(save("a.csv", f"{header}\n-60,-70,-85\n"))

    assert rows.beam_names == (tuple(names.split()) or None)
    if names:
        turned = read(save("b.csv", ",".join(header.split(",")[::-1]) + "\n-85,-70,-60\n"))
        assert turned.beam_names == rows.beam_names
        assert turned.values.tolist() == rows.values.tolist() == [[-60, -70, -85]]


def test_the_same_beam_of_two_cells_is_two_beams(read, save):
    rows = read(save("a.csv", "t,pci,ssb,rsrp\n0,77,0,-60\n0,9,0,-70\n0,9,1,-80\n"))

    assert (rows.beam_names, rows.values.tolist()) == (("9_0", "9_1", "77_0"), [[-70, -80, -60]])


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.assign(azimuth=log.time * 10),
        lambda log: log.rename(columns={"rsrp": "ss_rsrp"}).assign(rsrp=-60).iloc[:, ::-1],
        lambda log: log.assign(azimuth=log.beam // 2, elevation=log.beam % 2).drop(columns="beam"),
        lambda log: log.rename(columns={"beam": "csi_rs_id", "time": "location_id"}),
        lambda log: log.assign(sample=range(12)).sort_values(["time", "rsrp"]),
        lambda log: log.assign(frame=log.time % 2).sort_values(["time", "rsrp"]),
        lambda log: pd.concat([log[:6], log[5:]]),
    ],
    ids=["user's angle", "serving", "two angles", "names", "counter", "frames wrap", "line twice"],
)
def test_a_long_log_among_other_columns(change):
    powers = -60.0 - np.arange(12)
    log = pd.DataFrame({"time": np.arange(12) // 4, "beam": np.arange(12) % 4, "rsrp": powers})

    rows = read_given("data", change(log), None, ())

    np.testing.assert_array_equal(rows.values, powers.reshape(3, 4))


def test_the_serving_beam_beside_numbered_columns_makes_no_long_log():
    powers = -60.0 - np.arange(24).reshape(4, 6)
    frame = pd.DataFrame(powers).assign(beam=range(4), rsrp=powers[:, 0], note="a", other="b")

    rows = read_given("data", frame.rename(columns={"other": "note"}), None, ())

    np.testing.assert_array_equal(rows.values, powers)


def test_files_are_joined_by_the_names_of_their_beams(tmp_path, read, save):
    save("a.csv", "t,beam,rsrp\n0,1,-60\n0,10,-70\n")
    save("b.csv", "beam,rsrp\n2,-80\n10,-90\n")

    rows = read(tmp_path)

    assert rows.beam_names == ("1", "2", "10")
    assert rows.values.tolist() == [[-60, -np.inf, -70], [-np.inf, -80, -90]]
    np.testing.assert_array_equal(rows.columns["time"], [0, np.nan])
    assert read(tmp_path / "b.csv", beam_names="1,2,10").values.tolist() == rows.values[1:].tolist()
    save("c.csv", "b0,b1,b2\n-60,-70,-80\n")
    with pytest.raises(InputError, match=r"c\.csv has the beams 0 to 2, but .*a\.csv has 1, 10"):
        read(tmp_path)


def test_beam_names_choose_columns_of_any_name(read, save):
    rows = read(save("a.csv", "south,speed,north\n-1,5,-2\n"), beam_names="north,south")

    assert (rows.beam_names, rows.values.tolist()) == (("north", "south"), [[-2, -1]])


@pytest.mark.parametrize("header", ["", ",".join(map(str, range(8)))])
@pytest.mark.parametrize("is_linear", [False, True])
def test_unnamed_times_and_labels_are_no_beams(tmp_path, read, header, is_linear):
    power_db = np.random.default_rng(0).uniform(-100, -60, (20, 6))
    powers = 10 ** (power_db / 10) if is_linear else power_db
    table = np.column_stack([np.arange(20) * 5, powers, powers.argmax(axis=1)])
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header=header, comments="")

    np.testing.assert_allclose(read(tmp_path / "a.csv").values, power_db, atol=1e-4)


def test_unnamed_places_and_serving_powers_are_no_beams(tmp_path, read):
    rng = np.random.default_rng(0)
    powers, place = rng.uniform(-100, -60, (20, 6)), rng.uniform(0, 0.01, (20, 2))
    table = np.column_stack([place + np.array([33.4, -111.9]), powers, powers.max(axis=1)])
    np.savetxt(tmp_path / "a.csv", table, delimiter=",")

    np.testing.assert_allclose(read(tmp_path / "a.csv").values, powers, atol=1e-4)


@pytest.mark.parametrize("stem", ["b", "beam_"])
@pytest.mark.parametrize("other", ["cell{}_rsrp", "tx_power_{}", "h{}", "top{}_beam"])
def test_a_few_numbered_columns_do_not_outrank_the_beams(stem, other):
    beams = {f"{stem}{k}": [-60.0 - k] for k in range(8)}

    rows = read_given("data", beams | {other.format(k): [-3.0] for k in (1, 2)}, None, ())

    assert rows.values.tolist() == [[-60 - k for k in range(8)]]


def test_ids_stay_text_unless_a_stored_run_took_them_for_numbers(read, save):
    path = save("a.csv", "ue,group,b0,b1\n007,1.10,-1,-999\n7,1.1,-3,-4\n")

    rows = read(path)
    stored = read(path, read_rule=1)

    assert (rows.columns["ue"].tolist(), stored.columns["ue"].tolist()) == (["007", "7"], [7, 7])
    assert rows.columns["group"].tolist() == ["1.10", "1.1"]
    assert (rows.values[0, 1], stored.values[0, 1]) == (-np.inf, -999)


@pytest.mark.parametrize(
    ("name", "first", "second", "first_s"),
    [
        ("time_ms", "500", "2000", 0.5),
        ("time", "500 ms", "2000 ms", 0.5),
        ("timestamp", "1706702400000", "1706702401500", 1706702400),
        ("Time", "2024-01-31T12:00:00Z", "2024-01-31T13:00:01.5+01:00", 1706702400),
        ("timestamp", "1/31/2024 12:00:00 PM", "1/31/2024 12:00:01.5 PM", 1706702400),
        ("date,time", "31.01.2024,12:00:00", "31.01.2024,12:00:01.500", 1706702400),
        ("time", "9:00:00", "9:00:01.5", 32400),
    ],
)
def test_times_become_seconds(read, save, name, first, second, first_s):
    rows = read(save("a.csv", f"{name},b0,b1\n{first},-1,-2\n{second},-3,-4\n"))

    np.testing.assert_allclose(rows.columns["time"], [first_s, first_s + 1.5], rtol=0, atol=1e-3)


def test_ids_that_look_alike_stay_apart_with_a_warning(read, save, caplog):
    rows = read(save("a.csv", "ue,b0,b1\nAnna,-1,-2\nanna.,-3,-4\n"))

    assert rows.columns["ue"].tolist() == ["Anna", "anna."]
    assert "'Anna' and 'anna.', which count as two" in caplog.text


def test_times_in_arrays(read, save):
    dates = np.array(["1970-01-02T00:00:01.5", "NaT"], "M8[ms]")

    for time in (dates, dates.astype(str), [86401.5, np.nan]):
        rows = read(save("a.npz", power_db=[[-1, -2], [-3, -4]], time=time))
        np.testing.assert_array_equal(rows.columns["time"], [86401.5, np.nan])


def test_columns_that_cannot_be_used_stop_nothing_and_are_reported(read, save, caplog):
    text = (
        "date,direction,Lat (deg),Lng (deg),b0,b1\n"
        "01/02/2024,north,48.1,11.5,-1,-2\n01/03/2024,south,no fix,,-3,-4\n"
        "01/04/2024,north,0,0,-5,-6\n"
    )

    with caplog.at_level("INFO"):
        rows = read(save("a.csv", text))

    assert rows.columns.keys() == {"position"}
    np.testing.assert_array_equal(rows.columns["position"], [[48.1, 11.5], *[[np.nan] * 2] * 2])
    assert all(part in caplog.text for part in ("2 rows with no fix", "the direction", "the time"))


def test_every_kind_of_table_gives_the_same_rows(tmp_path, read):
    frame = pd.DataFrame({f"power_{k}": [1.25e-12 * k, np.nan, 3e-11 / k] for k in (2, 1, 61)})
    frame["ue"], frame["speed"], frame["label"] = ["007", "7", "a"], 3.5, [2, 0, 0]
    frame["time"] = pd.to_datetime([0, 1500, 86_400_000], unit="ms") + pd.Timedelta(days=20_000)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "a.txt", sep="\t", decimal=",", encoding="utf-16")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["A drive"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="log", startrow=2, startcol=1)
    columns = {name: frame[name].to_numpy() for name in frame}
    pl.read_csv(tmp_path / "a.csv", try_parse_dates=True).write_parquet(tmp_path / "a.parquet")
    given = (frame, frame.set_index("time"), columns, pl.read_parquet(tmp_path / "a.parquet"))

    datasets = [read(path) for path in tmp_path.iterdir()]
    datasets += [read_given("data", table, None, ()) for table in given]

    for rows in datasets:
        assert rows.beam_names == ("1", "2", "61")
        powers = np.nan_to_num(frame[["power_1", "power_2", "power_61"]].to_numpy())
        np.testing.assert_allclose(10 ** (rows.values / 10), powers, rtol=1e-4)
        assert rows.columns["ue"].tolist() == ["007", "7", "a"]
        assert (rows.columns["time"] - 20_000 * 86_400).tolist() == [0, 1.5, 86_400]


def test_a_workbook_of_two_tables_needs_a_sheet(tmp_path, read):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        for name, power in {"one": -60, "two": -70}.items():
            pd.DataFrame({"b0": [power], "b1": [-80]}).to_excel(book, sheet_name=name, index=False)

    with pytest.raises(InputError, match=r"sheets one, two\. Choose with --sheet"):
        read(path)
    assert read(path, sheet="two").values.tolist() == [[-70, -80]]


def test_frames_of_channels_and_of_lists(channels):
    h = channels(5, 4)

    np.testing.assert_array_equal(read_given("data", pd.DataFrame(h), None, ()).values[:, 0], h)
    listed = [[-1.0, -2.0], [-3.0, -4.0]]
    for frame in (pd.DataFrame, pl.DataFrame):
        assert read_given("data", frame({"rsrp": listed}), None, ()).values.tolist() == listed


@pytest.mark.parametrize(
    "data", [{"h": np.ones((5, 4), complex)}, {"beam_0": -np.ones(5), "beam_1": -np.ones(5)}]
)
def test_an_unknown_key_of_a_dict_is_refused(data):
    with pytest.raises(InputError, match=r"unknown key 'grup'\. Did you mean 'group'"):
        read_given("data", data | {"grup": np.arange(5)}, None, ())


def test_a_line_of_empty_cells_is_a_blocked_row(read, save):
    assert read(save("p.csv", "b0,b1\n-1,-2\n,\n-3,-4\n")).blocked().tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b0,b1\n-1,-2\n-3,ca. 5\n", "line 3, column 'b1': 'ca. 5'"),
        ("-1,-2\n\nx,-4\n-5,-6\n", "line 3, column 1: 'x'"),
        ("-1,-2,-3\n-1,-2,-3\n-4,-5\n", "line 3: 2 cells, where the first row has 3"),
        ("b0\tb1\n1,234\t2\n", "line 2, column 'b0': '1,234'"),
        ("h0,h1,h3\n1j,2,3\n", "no column for the antennas between"),
        ("t,beam,rsrp\n0,3,-80\n1,3,-81\n2,1,-70\n3,1,-75\n", "which lines belong to one sweep"),
        ("beam,t0,t1\n1,-1,-2\n2,-3,-4\n3,-5,-6\n4,-7,-8\n", "add --axes beam,row"),
        ("speed_1,speed_2,top1_beam,top2_beam\n-1,-2,3,4\n", "no array of channels or powers"),
        ("b0,b1,b1\n-1,-2,-3\n", "the same name"),
        ("b0,b1,b1.1\n-1,-2,-3\n", "the same name"),
        ("rsrp0,rsrp1\n-80,1\n1,-90\n-85,1\n", "row 0, entry 1: 1.0 lies far above"),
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
        elements=st.floats(-130, -2, width=32) | st.just(-np.inf),
        unique=True,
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


@pytest.mark.parametrize(
    ("column", "flags", "is_told"),
    [("Drive no", {}, True), ("Drive no", {"group_from": "none"}, False), ("speed", {}, False)],
)
def test_a_column_that_seems_to_name_drives_is_pointed_out(
    read, tmp_path, caplog, column, flags, is_told
):
    (path := tmp_path / "log.csv").write_text(f"{column},rsrp_0,rsrp_1\n1,-60,-70\n2,-61,-71\n")

    read(path, **flags)

    assert (f"add --group-from '{column}'" in caplog.text) == is_told
