import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from fedbeam.data.dataset import Dataset
from fedbeam.data.partition import deal
from fedbeam.data.prepare import split_for_agent, split_rows
from fedbeam.data.reading import read_dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.data.store import write_dataset
from fedbeam.errors import InputError
from fedbeam.radio.channels import complex_normal
from fedbeam.run.federation import gather_federation
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.data import SplitSettings

PLAIN = SplitSettings.parse({})


def channels(num_rows, seed=0, **columns):
    values = complex_normal((num_rows, 1, 8), np.random.default_rng(seed))
    return Dataset(kind="channel", values=values, source="rows", columns=columns)


def parts(dataset, settings=PLAIN):
    return split_rows(dataset, settings).columns["split"]


def test_shares_are_80_10_10_and_blocked_rows_are_left_out():
    dataset = channels(21_000)
    dataset.values[::21] = 0

    # Four standard errors of a binomial share of 20,000 rows.
    np.testing.assert_allclose(np.bincount(parts(dataset)) / 20_000, [0.8, 0.1, 0.1], atol=0.012)
    assert len(parts(dataset)) == 20_000


def test_copies_stay_together_and_new_rows_move_no_old_ones():
    dataset = channels(600)
    order = np.random.default_rng(1).integers(600, size=2000)

    np.testing.assert_array_equal(parts(dataset.take(order)), parts(dataset)[order])
    np.testing.assert_array_equal(parts(dataset.take(slice(400))), parts(dataset)[:400])


@pytest.mark.parametrize("column", ["group", "position"])
def test_noisy_copies_stay_together_by_group_or_position(column):
    original = np.arange(1500) % 300
    tag = original if column == "group" else np.column_stack([original, 2 * original]).astype(float)

    by_copy = parts(channels(1500, **{column: tag})).reshape(5, 300)

    assert (by_copy == by_copy[0]).all()
    assert set(by_copy[0]) == set(Part)


@given(st.sampled_from(["group", "position", None]), st.integers(1, 300), st.integers(0, 99))
def test_a_rows_part_depends_on_no_other_row(column, num_kept, seed):
    rng = np.random.default_rng(seed)
    tags = {"group": rng.integers(12, size=300), "position": rng.uniform(0, 99, (300, 2))}
    tags["position"][::7] = np.nan
    dataset = channels(300, seed, **({column: tags[column]} if column else {}))
    kept = rng.choice(300, num_kept)

    np.testing.assert_array_equal(parts(dataset.take(kept)), parts(dataset)[kept])
    np.testing.assert_array_equal(
        split_for_agent(dataset.take(kept), PLAIN).columns["split"], parts(dataset)[kept]
    )


def test_rows_with_no_fix_are_split_by_their_values():
    position = np.full((500, 2), np.nan)

    np.testing.assert_array_equal(parts(channels(500, position=position)), parts(channels(500)))


@pytest.mark.parametrize("spelling", ["{}", "{:03}", "{}.0", "scenario4:{}"])
def test_a_numbered_group_has_one_part_however_it_is_written(spelling):
    written = np.array([spelling.format(number) for number in range(60)])

    np.testing.assert_array_equal(
        parts(channels(60, group=written)), parts(channels(60, group=np.arange(60)))
    )


def test_a_deepsense_scenario_splits_alone_as_in_its_folder():
    folder = shared("data/deepsense6g")
    alone = read_dataset(next(folder.glob("scenario1_unit1_pwr*")), PLAIN)

    np.testing.assert_array_equal(parts(read_dataset(folder, PLAIN))[: len(alone)], parts(alone))


def test_a_square_does_not_depend_on_the_latitude_of_the_first_row():
    position = np.random.default_rng(1).uniform((33.499, -112), (33.501, -111.99), (400, 2))
    position[[0, -1], 0] = 33.499, 33.501
    dataset, by_area = channels(400, position=position), SplitSettings(test_area_m=20)

    backwards = parts(dataset.take(np.arange(400)[::-1]), by_area)

    np.testing.assert_array_equal(backwards[::-1], parts(dataset, by_area))


@pytest.mark.parametrize("column", ["group", "position"])
def test_an_empty_part_is_refused_with_a_seed_that_fills_it(tmp_path, column):
    number = np.arange(600) % 3
    tag = number if column == "group" else np.column_stack([number, 200 * number]).astype(float)
    write_dataset(channels(600, **{column: tag}), tmp_path / "few.npz")
    flags = {"data": tmp_path / "few.npz"}

    with pytest.raises(InputError, match=f"3 distinct {column}s.*--split-seed") as refusal:
        gather_federation(TrainSettings.parse(flags))
    seed = re.search(r"--split-seed (\d+)", str(refusal.value))[1]
    _, federation = gather_federation(TrainSettings.parse(flags | {"split_seed": seed}))

    assert set(federation.rows.columns["split"]) == set(Part)


def test_ues_that_override_the_ue_column_say_so(caplog):
    rows = split_rows(channels(300, ue=np.arange(300) % 3), PLAIN)

    deal(rows, 3)
    assert not caplog.text
    deal(rows, 2)
    assert "names 3 UEs with training rows, but --ues 2 has regrouped" in caplog.text


@pytest.mark.parametrize("in_degrees", [False, True])
def test_areas_are_held_back_whole(in_degrees):
    squares = np.random.default_rng(2).integers(10, size=(3000, 2))
    metres = 20 * squares + np.random.default_rng(3).uniform(1, 19, (3000, 2))
    position = metres / 111_320 if in_degrees else metres

    split = parts(channels(3000, position=position), SplitSettings(test_area_m=20))

    assert len(np.unique(np.column_stack([squares, split]), axis=0)) == 100
    assert set(split) == set(Part)


def test_a_test_file_is_the_whole_test_part_and_its_copies_leave_training(tmp_path):
    dataset, fresh = channels(500), channels(30, seed=1)
    test = Dataset(
        kind="channel", values=np.concatenate([fresh.values, dataset.values[:20]]), source=""
    )
    write_dataset(test, tmp_path / "test.npz")

    rows = split_rows(dataset, SplitSettings(test=tmp_path / "test.npz"))

    np.testing.assert_array_equal(rows.values[rows_of(rows, Part.TEST)], test.values)
    np.testing.assert_array_equal(
        rows.values[rows.columns["split"] != Part.TEST], dataset.values[20:]
    )


def test_a_test_file_of_images_keeps_its_labels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 1, 16, 16), dtype=np.uint8)
    np.savez(tmp_path / "train.npz", image=pixels[:50], label=np.zeros(50, dtype=int))
    np.savez(tmp_path / "test.npz", image=pixels[50:], label=np.arange(10))
    settings = SplitSettings(test=tmp_path / "test.npz")

    rows = split_rows(read_dataset(tmp_path / "train.npz", settings), settings)

    assert rows.columns["label"][rows_of(rows, Part.TEST)].tolist() == list(range(10))


def test_no_row_of_a_validation_file_is_trained_or_tested_on(tmp_path):
    dataset = channels(500)
    files = {name: tmp_path / f"{name}.npz" for name in ("data", "validation", "test")}
    for path, rows in zip(files.values(), (slice(500), slice(100), slice(80, 120)), strict=True):
        write_dataset(dataset.take(rows), path)

    _, federation = gather_federation(TrainSettings.parse(files))

    np.testing.assert_array_equal(federation.validation.values, dataset.values[:80])
    np.testing.assert_array_equal(
        federation.rows.values, np.concatenate([dataset.values[120:], dataset.values[80:120]])
    )
    with pytest.raises(InputError, match=r"Every row of .*test\.npz is also in"):
        gather_federation(TrainSettings.parse(files | {"validation": files["test"]}))


@given(st.integers(1, 40), st.sampled_from(["position", "ue", "group", None]))
def test_dealing_gives_every_row_to_one_ue_and_each_an_equal_share(num_ues, column):
    rng = np.random.default_rng(num_ues)
    tags = {
        "position": rng.uniform(0, 99, (300, 3)),
        "ue": np.arange(300),
        "group": np.arange(300) // 3,
    }
    tags["position"][::9] = np.nan
    rows = split_rows(channels(300, **({column: tags[column]} if column else {})), PLAIN)

    shares = deal(rows.with_column("label", np.arange(300)), num_ues).values()

    assert sorted(np.concatenate([share.columns["label"] for share in shares])) == list(range(300))
    assert np.ptp([len(rows_of(share, Part.TRAIN)) for share in shares]) <= 1


def test_ues_get_separate_areas():
    position = np.random.default_rng(4).uniform(0, 100, (2000, 2))
    places = [
        s.columns["position"]
        for s in deal(split_rows(channels(2000, position=position), PLAIN), 8).values()
    ]

    for index, one in enumerate(places):
        for other in places[:index]:
            assert ((one.min(0) >= other.max(0)) | (one.max(0) <= other.min(0))).any()


def test_ues_keep_the_names_that_the_data_gives_them_unless_those_could_be_paths():
    def names(ids):
        return list(deal(split_rows(channels(200, ue=np.array(ids).repeat(100)), PLAIN), 2))

    assert names(["bus", "van"]) == ["bus", "van"]
    assert names([7, 12]) == ["ue7", "ue12"]
    assert names(["../bus", "van"]) == ["ue0", "ue1"]


def test_more_ues_than_rows_is_refused():
    with pytest.raises(InputError, match="too few for --ues 50"):
        deal(split_rows(channels(30), PLAIN), 50)


@pytest.mark.parametrize("num_subcarriers", [1, 3])
def test_written_rows_read_back_the_same(tmp_path, num_subcarriers):
    values = complex_normal((50, num_subcarriers, 8), np.random.default_rng(5))
    conventions = SplitSettings.parse({"array": "2x4", "preset": "sionna"})
    rows = split_rows(
        Dataset(kind="channel", values=values, source="", conventions=conventions), PLAIN
    )

    write_dataset(rows, tmp_path / "rows.npz")
    again = read_dataset(tmp_path / "rows.npz", PLAIN)

    np.testing.assert_array_equal(again.values, values)
    np.testing.assert_array_equal(again.columns["split"], rows.columns["split"])
    assert again.conventions.stated() == conventions.stated()
