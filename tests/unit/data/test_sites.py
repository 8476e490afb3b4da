import numpy as np
import pytest

from fedbeam.data.partition import deal_site, ues_at_each_site
from fedbeam.data.prepare import split_rows
from fedbeam.data.reading import read_dataset
from fedbeam.data.sites import by_site
from fedbeam.data.split import Part, rows_of
from fedbeam.errors import InputError
from fedbeam.report.site_table import scored_columns, site_table
from fedbeam.settings.data import ReadSettings, SplitSettings


def powers(num_rows, seed=0):
    return np.random.default_rng(seed).uniform(-100, -60, (num_rows, 8)).astype(np.float32)


def read(path, **flags):
    return read_dataset(path, ReadSettings.parse(flags))


def saved(tmp_path, name="rows", **arrays):
    np.savez(path := tmp_path / f"{name}.npz", **arrays)
    return path


def test_each_file_is_a_site_and_keeps_the_files_beside_it(tmp_path):
    for number, num_rows in ((1, 5), (2, 7)):
        np.save(tmp_path / f"site{number}_power.npy", powers(num_rows))
        np.save(tmp_path / f"site{number}_position.npy", np.full((num_rows, 2), 10.0 * number))

    sites = by_site(read(tmp_path, site_from="file"))

    assert {name: len(rows) for name, rows in sites.items()} == {"site1_power": 5, "site2_power": 7}
    assert (sites["site2_power"].columns["position"] == 20).all()


def test_two_sites_in_a_long_log_may_sweep_at_the_same_time(tmp_path):
    lines = [
        f"{time},{site},{beam},{level - beam}"
        for time in (0, 1)
        for beam in range(3)
        for site, level in (("North", -60), ("South", -80))
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(["time,Site ID,beam,rsrp", *lines]))

    sites = by_site(read(path))

    assert sites["North"].values.tolist() == [[-60, -61, -62]] * 2
    assert sites["South"].values.tolist() == [[-80, -81, -82]] * 2


@pytest.mark.parametrize("flags", [{"site_from": "none"}, {"read_rule": 1}])
def test_the_column_can_be_left_out_and_stored_runs_leave_it_out(tmp_path, flags):
    assert not by_site(read(saved(tmp_path, power_db=powers(4), site=[1, 1, 2, 2]), **flags))


def test_a_label_names_a_folder_inside_the_run(tmp_path):
    path = saved(tmp_path, power_db=powers(3), site=["../up", "a/b&c", "Étoile 2."])

    assert list(by_site(read(path))) == ["_._up", "a_b_c", "Étoile 2_"]


def test_labels_that_would_share_a_folder_are_refused(tmp_path):
    rows = read(saved(tmp_path, power_db=powers(2), site=["roof", "Roof"]))

    with pytest.raises(InputError, match="'Roof' and 'roof', which would share the folder"):
        by_site(rows)


def test_a_site_is_split_as_it_would_be_alone_however_far_the_others_are(tmp_path):
    near = np.random.default_rng(1).uniform(0, 0.003, (300, 2))
    position = np.concatenate([near + np.array([48.1, 11.5]), near + np.array([33.4, -111.9])])
    both = saved(tmp_path, power_db=powers(600), position=position, site=np.repeat([1, 2], 300))
    alone = saved(tmp_path, "alone", power_db=powers(600)[300:], position=position[300:])
    settings = SplitSettings.parse({"test_area_m": 20})

    together = split_rows(read(both), settings)

    assert together.shape.in_degrees
    own = split_rows(read(alone), settings).columns["split"]
    assert set(own) == set(Part)
    np.testing.assert_array_equal(by_site(together)["2"].columns["split"], own)


def test_test_rows_go_to_their_own_site(tmp_path):
    rows = read(saved(tmp_path, power_db=powers(40), site=["a", "b"] * 20))
    test = saved(tmp_path, "test", power_db=powers(3, seed=1), site=["b"] * 3)

    sites = by_site(split_rows(rows, SplitSettings.parse({"test": test})))

    np.testing.assert_array_equal(sites["b"].values[rows_of(sites["b"], Part.TEST)], powers(3, 1))


@pytest.mark.parametrize(
    ("columns", "message"), [({}, "needs a 'site' column"), ({"site": "c"}, "of the site c")]
)
def test_a_test_file_must_name_known_sites(tmp_path, columns, message):
    rows = read(saved(tmp_path, power_db=powers(40), site=["a", "b"] * 20))
    test = saved(tmp_path, "test", power_db=powers(3, seed=1), **columns)

    with pytest.raises(InputError, match=message):
        split_rows(rows, SplitSettings.parse({"test": test}))


def test_each_site_keeps_the_ues_that_the_data_names(tmp_path):
    site, ue = np.repeat(["a", "b"], 60), np.concatenate([np.arange(60) % 3, np.arange(60) % 5])
    rows = read(saved(tmp_path, power_db=powers(120), site=site, ue=ue))
    sites = by_site(split_rows(rows, SplitSettings.parse({})))

    num_ues = ues_at_each_site(sites.values())

    assert list(deal_site("a", sites["a"], num_ues)) == ["a-ue0", "a-ue1", "a-ue2"]
    assert len(deal_site("b", sites["b"], num_ues)) == 5


def test_a_search_shows_its_measurements_beside_those_of_training_alone():
    def site(stages):
        scores = {"rows": 9, "loss_db": 0.1, "top1": 0.9, "stages": stages, "measurements": 2.5}
        alone = scores | {"measurements": 1.3}
        return {"a": {"test": scores, "baselines": {"site_alone": alone}, "has_own_model": True}}

    (searched,), (probed,) = site_table(site(stages=2.2)).rows, site_table(site(stages=1)).rows

    assert (searched["model measures"], searched["alone measures"]) == (2.5, 1.3)
    assert scored_columns([searched]) == ["model", "site alone"]
    assert "model measures" not in probed
