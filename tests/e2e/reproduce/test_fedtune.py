"""`fedbeam reproduce fedtune`, as small as it goes."""

import csv
import json
import shutil
from unittest import mock

import pytest
from support import fedbeam, fedbeam_json, only_in_ci, shared

from fedbeam_tools.reproduce.fedtune.paper import FEDERATION
from fedbeam_tools.reproduce.fedtune.plan import find_images

SMALL = ("--quick", "--mixes", 1, "--target", 0.4, "--curve-targets", 0.75)

pytestmark = only_in_ci


@pytest.fixture(scope="module", autouse=True)
def fewer_ues():
    with mock.patch.dict(FEDERATION, ues=20, participants=12):
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("fedtune")
    arguments = ("reproduce", "fedtune", "--data", shared("data/mnist"), "--out", out, *SMALL)
    return out, arguments, fedbeam(*arguments)


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_table_holds_the_engines_costs(study):
    out, _, done = study
    (entry,) = json.loads((out / "summary.json").read_text())["tasks"]
    fixed, *tuned = entry["by_mix"]
    runs = {r["mode"]: r["folder"] for r in read_csv(out / "runs.csv") if r["target"] == "0.4"}

    assert fixed["trans_load"] == 12 * 8 * fixed["epochs"]
    assert fixed["comp_load"] == 20 * 10 * fixed["trans_load"]
    assert [row["mode"] for row in tuned] == ["local", "hybrid", "global", "priced"]
    for row in tuned:
        run = json.loads((out / "runs" / runs[row["mode"]] / "summary.json").read_text())
        saved = 1 - run["costs"]["comp_time"] / fixed["comp_time"]
        assert (row["gain"], run["bounded"]) == (pytest.approx(100 * saved), 0)
        assert row["test_accuracy"] == run["test"]["top1"] > 2 * entry["most_frequent_class"]
    assert "the model dense, not cnn" in done.stdout
    assert "<svg" in (out / "report.html").read_text()
    assert len(read_csv(out / "figures/mnist-comp-time.csv")) == 5 * 2
    assert not list(out.glob("runs/*/model.*"))


def test_a_stopped_study_goes_on_and_a_lower_target_is_cut_from_a_higher(study, tmp_path):
    earlier, arguments, _ = study
    out = shutil.copytree(earlier, tmp_path / "copy")
    before = read_csv(out / "runs.csv")
    shutil.rmtree(out / "runs" / before[1]["folder"])

    # The two targets change places, so fixed and global at 0.4 now come from the runs to 0.75.
    swapped = ("--out", out, "--resume", "--target", 0.75, "--curve-targets", 0.4)
    done = fedbeam(*arguments, *swapped)

    def measured(rows):
        return sorted(tuple((row | {"folder": "", "test_accuracy": ""}).values()) for row in rows)

    after = read_csv(out / "runs.csv")
    assert "Runs already finished: 7 of 8" in done.stderr
    assert measured(after) == measured(before)
    assert len({row["epochs"] for row in after if row["mode"] == "fixed"}) == 2


def test_both_data_sets_are_found_and_a_sample_is_called_one(tmp_path):
    (tmp_path / "mnist").symlink_to(shared("data/mnist"))
    (tmp_path / "cifar-10-batches-bin").symlink_to(shared("data/cifar10"))

    mnist, cifar = find_images(tmp_path)

    assert (mnist.task.name, mnist.is_sample, mnist.most_frequent) == ("mnist", False, 0.1135)
    assert "only a sample" in str(cifar)


def test_a_folder_with_no_images_is_refused_before_anything_is_written(tmp_path):
    flags = ("--data", tmp_path, "--out", tmp_path / "out")

    assert "neither MNIST" in fedbeam_json("reproduce", "fedtune", *flags, status=2)["error"]
    assert not (tmp_path / "out").exists()
