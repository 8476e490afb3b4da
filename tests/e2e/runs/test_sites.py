"""Several sites: a shared model that each one fits to its own UEs."""

import json

import numpy as np
import pytest
from services import free_address, logged_rounds, until
from support import PATIENT, SERVER, TRAIN, fedbeam, fedbeam_json

from fedbeam.radio.probes import spread_beams

ROUNDS = "--rounds", 60


def site_powers(offset, seed, num_rows=600):
    """The same probe readings mean a beam that lies `offset` beams aside, as after a reflection."""
    rng = np.random.default_rng(seed)
    angle, beams = rng.uniform(8, 56, (num_rows, 1)), np.arange(64)
    power_db = -70 - np.minimum(0.15 * (beams - angle - offset) ** 2, 25)
    probes = spread_beams((64,), 8)
    power_db[:, probes] = -76 - np.minimum(0.15 * (probes - angle) ** 2, 25)
    return power_db.astype(np.float32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    np.savez(folder / "east.npz", power_db=site_powers(3, seed=1))
    np.savez(folder / "west.npz", power_db=site_powers(-3, seed=2))
    return folder


def flags(data):
    return "--data", data, "--site-from", "file", "--ues", 3, *ROUNDS, *PATIENT


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    fedbeam("train", *flags(data), "--in-process", "--alone", "--out", out)
    return out


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def model_hashes(run):
    return {path.name: summary_of(path)["parameters_sha256"] for path in run.glob("sites/*")}


def test_each_site_gets_a_model_that_beats_the_shared_one_there(run, data):
    summary = summary_of(run)

    for name, site in summary["sites"].items():
        assert site["has_own_model"]
        # No one model can serve both sites: it loses about 1 dB, and a site's own about 0.1.
        assert site["test"]["loss_db"] < site["baselines"]["shared_model"]["loss_db"] / 2
        scored = fedbeam_json("evaluate", run / "sites" / name, data / f"{name}.npz")
        assert scored["test"]["rows"] == site["test"]["rows"]
        assert scored["test"]["loss_db"] == pytest.approx(site["test"]["loss_db"], abs=1e-4)


def test_a_sites_model_is_exported_and_scored_on_that_sites_test_rows(run, tmp_path):
    site = run / "sites" / "west"

    result = fedbeam_json("export", site, "--batch-size", 1, "--out", tmp_path / "west.onnx")

    scored, own = result["accuracy"]["exported"], summary_of(site)["test"]
    assert scored["rows"] == own["rows"]
    assert scored["loss_db"] == pytest.approx(own["loss_db"], abs=1e-4)


def test_the_totals_cover_every_site_and_its_fitting(run):
    summary = summary_of(run)
    tests = [site["test"] for site in summary["sites"].values()]

    losses, rows = ([test[key] for test in tests] for key in ("loss_db", "rows"))
    assert losses == sorted(losses, reverse=True)
    assert summary["test"]["loss_db"] == pytest.approx(np.average(losses, weights=rows))
    assert summary["ues"] == 6
    logs = [run, *run.glob("sites/*")]
    in_rounds = sum(line["uplink_bytes"] for log in logs for line in logged_rounds(log))
    assert in_rounds <= summary["uplink_bytes"] < 1.1 * in_rounds


def test_training_alone_is_scored_on_the_whole_sites_rows(run):
    for site in summary_of(run)["sites"].values():
        alone = [site["baselines"][name] for name in ("site_alone", "ue_alone")]
        assert [each["rows"] for each in alone] == [site["test"]["rows"]] * 2
        assert all(each["loss_db"] < site["baselines"]["shared_model"]["loss_db"] for each in alone)
    assert "Each site, worst first" in (run / "report.html").read_text()
    assert (run / "figures/sites.csv").read_text().count("own") == 2


def test_processes_give_the_simulations_models_and_so_does_resuming(run, data, tmp_path):
    first = fedbeam_json(*TRAIN, *flags(data), "--out", tmp_path)
    assert model_hashes(tmp_path) == model_hashes(run)
    assert first["uplink_bytes"] == pytest.approx(summary_of(run)["uplink_bytes"], rel=0.01)

    for unfinished in (tmp_path, tmp_path / "sites/east"):
        (unfinished / "summary.json").unlink()
    resumed = fedbeam_json(*TRAIN, *flags(data), "--out", tmp_path, "--resume", "--in-process")

    assert model_hashes(tmp_path) == model_hashes(run)
    assert resumed["test"] == first["test"]


def test_a_site_whose_validation_rows_do_not_gain_keeps_the_shared_model(tmp_path):
    """The validation rows of both sites are like the first site's, and the second is small."""
    usual, odd = site_powers(3, seed=1, num_rows=1500), site_powers(-3, seed=2, num_rows=100)
    split = np.concatenate([np.arange(1300) % 10 // 8, np.tile([1, 2], 100), np.zeros(100, int)])
    split[:20] = 2
    site = np.repeat(["usual", "odd"], [1300, 300])
    np.savez(tmp_path / "rows.npz", power_db=np.concatenate([usual, odd]), split=split, site=site)
    out = tmp_path / "run"

    summary = fedbeam_json(
        *TRAIN, "--data", tmp_path / "rows.npz", *ROUNDS, "--in-process", "--out", out
    )

    assert not summary["sites"]["odd"]["has_own_model"]
    assert (out / "sites/odd/model.onnx").read_bytes() == (out / "model.onnx").read_bytes()


def test_under_epsilon_no_site_spends_more_on_a_fitting(data, tmp_path):
    private = "--data", data, "--site-from", "file", "--rounds", 3, "--epsilon", 8
    summary = fedbeam_json(*TRAIN, *private, "--in-process", "--out", tmp_path)

    for name, site in summary["sites"].items():
        assert site["test"]["rows"] == site["test_rows"]
        shared = (tmp_path / "model.onnx").read_bytes()
        assert (tmp_path / "sites" / name / "model.onnx").read_bytes() == shared


def test_a_deployed_site_goes_on_without_its_cloud_and_a_new_one_joins_later(
    data, start, hold, tmp_path
):
    fedbeam("data", "split", data, "--site-from", "file", "--ues", 3, "--out", tmp_path / "ues")

    def site(name, parent, num_ues=3, **options):
        flags = "--parent", parent, "--name", name, "--ues", num_ues, "--out", tmp_path / name
        return start("server", "--listen", addresses[name], *flags, **options)

    def agents(name, count=3):
        files = sorted((tmp_path / "ues" / name).iterdir())[:count]
        flags = "agent", "--server", addresses[name]
        return [start(*flags, "--data", file, "--out", tmp_path / file.stem) for file in files]

    def check_models(name, its_agents):
        own = (tmp_path / name / "sites" / name / "model.onnx").read_bytes()
        assert own != (tmp_path / "cloud/model.onnx").read_bytes()
        for number, agent in enumerate(its_agents):
            agent.result()
            assert (tmp_path / f"{name}-ue{number}/model.onnx").read_bytes() == own

    addresses = {name: free_address() for name in ("east", "west")}
    cloud_flags = *SERVER, "--ues", 3, *ROUNDS, "--out", tmp_path / "cloud"
    cloud = start(*cloud_flags)
    hold.after_round(10)
    east, east_agents = site("east", cloud.address, env=hold.env()), agents("east")
    assert list(cloud.result()["sites"]) == ["east"]
    until(lambda: len(logged_rounds(tmp_path / "east/sites/east")) == 10)
    east.end()

    assert site("east", free_address()).result()["rounds"] == 60
    check_models("east", east_agents)

    west_agents = agents("west")
    joined = site("west", (cloud := start(*cloud_flags, "--resume")).address).result()
    assert joined["has_own_model"]
    check_models("west", west_agents)
    # From the shared model, the new site starts 6 beams off. An untrained one loses about 20 dB.
    assert joined["test"]["loss_db"] < joined["untrained"]["loss_db"] < 10

    # A site that has finished fits nothing again, and gives a single late UE its own model.
    cloud.end()
    (tmp_path / "west-ue0/model.onnx").unlink()
    site("west", start(*cloud_flags, "--resume").address, num_ues=1)
    check_models("west", agents("west", count=1))
