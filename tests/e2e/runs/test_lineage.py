"""A run that starts from another's model is never scored on rows that the model has trained on."""

import re
import shutil

import numpy as np
import pytest

import fedbeam
from fedbeam.data.seen_rows import SEEN_FILE, read_seen_rows
from fedbeam.data.split import Part, hash_rows, rows_of
from fedbeam.errors import InputError
from fedbeam.evaluation.evaluate import evaluate
from fedbeam.radio.channels import complex_normal
from fedbeam.run.federation import gather_federation, stored_federation
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import load_settings
from fedbeam.settings.results import EvaluateSettings

CHANNELS = complex_normal((900, 16), np.random.default_rng(0))


def site(path, rows=slice(None), **columns):
    np.savez(path, h=CHANNELS[rows], **{name: column[rows] for name, column in columns.items()})
    return path


def train(data, out, **flags):
    return fedbeam.train(data, out=out, rounds=2, ues=2, in_process=True, report=False, **flags)


def keys(federation, part):
    return set(hash_rows(federation.rows.values)[rows_of(federation.rows, part)])


def parts_of(run):
    return [keys(stored_federation(run)[1], part) for part in Part]


def as_of_the_first_release(run):
    """Take out of a run that has rule 1 what release 0.1.0 did not write."""
    settings = run / "run.toml"
    settings.write_text(re.sub(r"split_(rule|seed) = .*\n", "", settings.read_text()))
    (run / "inherited_rows.npz").unlink(missing_ok=True)
    if (run / SEEN_FILE).exists():
        with np.load(run / SEEN_FILE) as stored:
            kept = {name: stored[name] for name in ("model", "train", "validation")}
        np.savez(run / SEEN_FILE, **kept)


@pytest.mark.parametrize("is_stored", [False, True])
def test_rows_keep_their_part_through_three_generations(tmp_path, is_stored):
    spots = np.column_stack([np.arange(900) % 30, np.zeros(900)]) * 10.0
    flags = {"split_rule": 1} if is_stored else {"split_seed": 5}
    train(site(tmp_path / "a.npz", slice(600), position=spots), tmp_path / "a", **flags)
    first = parts_of(tmp_path / "a")
    if is_stored:
        as_of_the_first_release(tmp_path / "a")
    train(site(tmp_path / "b.npz", slice(600, 900)), tmp_path / "b", init=tmp_path / "a")
    shutil.rmtree(tmp_path / "a")

    train(site(tmp_path / "c.npz", group=np.arange(900) // 9), tmp_path / "c", init=tmp_path / "b")

    last = parts_of(tmp_path / "c")
    assert all(first[part] | parts_of(tmp_path / "b")[part] == last[part] for part in Part)
    scored = evaluate(EvaluateSettings(model=tmp_path / "b", data=tmp_path / "a.npz"))
    assert scored["test"]["rows"] == len(first[Part.TEST])


def test_a_stored_child_stands_for_its_parent_too(tmp_path):
    train(site(tmp_path / "a.npz", slice(600)), tmp_path / "a", split_seed=5)
    trained_on = parts_of(tmp_path / "a")[Part.TRAIN]
    train(site(tmp_path / "b.npz", slice(600, 900)), tmp_path / "b", split_rule=1)
    as_of_the_first_release(tmp_path / "b")
    with (tmp_path / "b/run.toml").open("a") as settings:
        settings.write(f'init = "{tmp_path / "a"}"\n')

    flags = {"data": tmp_path / "a.npz", "init": tmp_path / "b"}
    _, federation = gather_federation(TrainSettings.parse(flags))

    assert keys(federation, Part.TRAIN) == trained_on


def test_a_test_file_loses_the_rows_that_the_parent_saw_and_may_be_trained_on_later(tmp_path):
    old, new = site(tmp_path / "old.npz", slice(600)), site(tmp_path / "new.npz", slice(600, 900))
    train(old, tmp_path / "a", test=new)
    flags = {"data": new, "init": tmp_path / "a"}

    _, federation = gather_federation(TrainSettings.parse(flags))
    assert len(keys(federation, Part.TRAIN)) > 200
    mixed = site(tmp_path / "mixed.npz", slice(550, 650))
    _, federation = gather_federation(TrainSettings.parse(flags | {"test": mixed}))
    assert len(keys(federation, Part.TEST)) == 50
    with pytest.raises(InputError, match=r"already seen every row of .*old\.npz"):
        gather_federation(TrainSettings.parse(flags | {"test": old}))


def test_a_stored_run_is_repeated_with_its_own_split(tmp_path):
    data = site(tmp_path / "drives.npz", group=np.arange(900) % 4)
    first = train(data, tmp_path / "a", split_rule=1)
    as_of_the_first_release(tmp_path / "a")

    _, again = gather_federation(load_settings(TrainSettings, tmp_path / "a/run.toml", {}))

    assert keys(again, Part.TRAIN) == set(read_seen_rows(first.folder / SEEN_FILE).train)
    with pytest.raises(InputError, match="--split-seed"):
        gather_federation(TrainSettings.parse({"data": data}))


def test_agents_follow_the_rule_of_their_servers_stored_run(start, tmp_path):
    """Five fixed devices: rule 1 splits them by row, and rule 2 by position."""
    spots = np.column_stack([np.arange(900) % 5, np.zeros(900)]) * 10.0
    data = site(tmp_path / "ue.npz", position=spots)
    flags = {"data": data, "ues": 1, "split_rule": 1}
    by_row = len(keys(gather_federation(TrainSettings.parse(flags))[1], Part.TEST))

    def serve(out, *flags):
        server = start("server", "--listen", "127.0.0.1:0", "--no-report", "--out", out, *flags)
        start("agent", "--server", server.address, "--data", data)
        return server.result()

    serve(tmp_path / "old", "--ues", 1, "--rounds", 2, "--split-rule", 1)
    as_of_the_first_release(tmp_path / "old")
    (tmp_path / "old/summary.json").unlink()

    assert by_row % 180
    assert serve(tmp_path / "old", "--resume")["test"]["rows"] == by_row
    child = serve(tmp_path / "new", "--ues", 1, "--rounds", 2, "--init", tmp_path / "old")
    assert child["test"]["rows"] == by_row
