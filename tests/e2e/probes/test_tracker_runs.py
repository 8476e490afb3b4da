"""The tracker, trained over gRPC on a partial log, and then used as a handset would."""

import numpy as np
import pytest
from drives import NUM_BEAMS, drive_log
from support import PATIENT, TRAIN, fedbeam, fedbeam_json

from fedbeam import BeamPredictor

SEARCH = "--search", "--use", "position,history"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("tracker"), drive_log()
    far = np.abs(np.arange(NUM_BEAMS) - log["power_db"].argmax(axis=1)[:, None]) > 2
    log["power_db"][far & (np.arange(len(far)) % 3 > 0)[:, None]] = np.nan
    log["position"][::17] = np.nan
    np.savez(folder / "log.npz", **log)
    flags = "--missing", "not-measured", "--ues", 4, "--rounds", 30, "--out", folder / "run"
    return folder, fedbeam_json(*TRAIN, *PATIENT, "--data", folder / "log.npz", *SEARCH, *flags)


def test_a_run_scores_its_audits_beside_tracking_without_learning(run):
    _, summary = run

    assert summary["test"]["loss_db"] < 1
    assert summary["test"]["measurements"] < NUM_BEAMS / 2
    assert {"model", "tracking"} <= summary["curves"].keys()


def test_history_saves_measurements_and_predict_follows_the_drives(run):
    predictor, log = BeamPredictor(run[0] / "run"), drive_log(num_drives=4, seed=1)
    along, alone, found = [], [], None
    for step, (power_db, position) in enumerate(zip(log["power_db"], log["position"], strict=True)):
        found = predictor.search(power_db.take, position, found if step % 12 else None)
        along.append(found)
        alone.append(predictor.search(power_db.take))

    assert sum(x.num_measurements for x in along) < sum(x.num_measurements for x in alone)
    np.savez(path := run[0] / "new.npz", **log)
    assert fedbeam_json("predict", run[0] / "run", path)["beams"] == [x.beam for x in along]


def test_two_sites_may_give_their_drives_the_same_numbers_and_times(run, tmp_path):
    evaluate, scores = ("evaluate", "--rows", "all", run[0] / "run"), []
    for seed, site in enumerate(("east", "west")):
        np.savez(path := tmp_path / f"{site}.npz", **drive_log(num_drives=4, seed=seed))
        scores.append(fedbeam_json(*evaluate, path)["test"])

    both = fedbeam_json(*evaluate, tmp_path, "--site-from", "file")

    alone = np.mean([each["measurements"] for each in scores])
    assert both["test"]["measurements"] == pytest.approx(alone)


def test_an_audit_is_counted_and_shows_what_the_model_lost(run):
    predictor, power_db = BeamPredictor(run[0] / "run"), drive_log()["power_db"][0]

    found = predictor.search(power_db.take, accept_db=60)
    audited = predictor.search(power_db.take, accept_db=60, audit=True)

    assert audited.beam == power_db.argmax()
    assert audited.num_measurements == found.num_measurements + NUM_BEAMS
    assert audited.audit_loss_db == pytest.approx(power_db.max() - power_db[found.beam], abs=1e-4)


def test_history_without_drives_is_refused(run, tmp_path):
    flags = "--data", run[0] / "log.npz", "--group-from", "none", "--out", tmp_path / "run"

    assert "no 'group'" in fedbeam(*TRAIN, *SEARCH, *flags, status=2).stderr
    assert not (tmp_path / "run").exists()  # It is refused before anything is compiled.
