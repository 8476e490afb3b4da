"""A UE's check of its own rows, in short runs on the sample's beam powers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from toy_federation import ToyUe, toy_root, toy_rounds, toy_ues

from benchmarks.faulty_runs import Fault, db_as_linear, linear_as_db, run, shuffled
from fedbeam.learning.data_check import DataCheck
from fedbeam.privacy.ledger import Ledger
from fedbeam.privacy.rules import Rules


@pytest.fixture(scope="module")
def flagged(sample, tmp_path_factory):
    rows = np.load(sample)
    is_heard = rows["h"].any(axis=1)
    power = np.abs(np.fft.fft(rows["h"][is_heard])) ** 2

    def train(spoil, order=slice(None), **flags):
        data = tmp_path_factory.mktemp("powers") / "powers.npz"
        np.savez(data, power=power[:, order], position=rows["position"][is_heard])
        flags |= {"data": data, "probes": 8, "rounds": 30}
        outcome = run(Fault(spoil_rows=spoil), validates_on=slice(0), **flags)
        return {"faulty" if name == outcome.faulty else name for name in outcome.flagged}

    return train


@pytest.mark.parametrize("spoil", [shuffled, linear_as_db, db_as_linear])
def test_only_the_ue_with_wrong_rows_raises_a_flag_and_only_one(flagged, spoil, caplog):
    assert flagged(spoil) == {"faulty"}
    assert sum("has raised a flag" in message for message in caplog.messages) == 1


@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(64)])
def test_no_flag_is_raised_in_a_fleet_whose_beams_are_in_one_order(flagged, order):
    assert flagged(lambda rows: rows, order) == set()


def test_a_ue_that_hears_little_but_noise_raises_no_flag(flagged):
    def weak(rows):
        power = 10 ** ((rows.values - rows.values.max(axis=1, keepdims=True)) / 10)
        return replace(rows, values=10 * np.log10(0.2 + 0.06 * power**0.3))

    assert flagged(weak) == set()


@pytest.mark.parametrize(
    ("losses", "is_raised"),
    [((3.9, 4.2, 3.7), True), ((2.5, 3.2, 3.3, 3.2), False), ((3.4, 5.4, 10.8, 11.0), False)],
)
def test_a_loss_that_stays_high_raises_a_flag_and_one_that_rises_does_not(losses, is_raised):
    manifest = SimpleNamespace(loss_at_chance=4.0, spec=SimpleNamespace(output_grid=(8,)))
    settings = SimpleNamespace(seed=0, noise_floor_db=None)
    model = SimpleNamespace(bundle=SimpleNamespace(manifest=manifest), settings=settings, task=None)
    check = DataCheck("ue0", SimpleNamespace(kind="channel"), model)

    for loss in losses:
        check.observe(None, loss, usual_loss=1.0)

    assert check.is_raised == is_raised


def test_under_differential_privacy_no_flag_leaves_a_ue_and_no_loss_reaches_one(tmp_path):
    private, others = (
        ToyUe(0, rules=Rules(epsilon=1.0, ledger=Ledger(tmp_path / "l"))),
        toy_ues(3)[1:],
    )
    server = toy_root([private, *others], rounds=12)
    list(toy_rounds(server))
    assert private.data_check is None
    assert not any(each.train.usual_loss for sent in server.network.sent.values() for each in sent)

    list(toy_rounds(server := toy_root(toy_ues(3), rounds=12)))
    told = [each.train for each in server.network.sent["ue0"] if each.train.usual_loss]
    assert [each.round_key[0] for each in told] == [5, 10]
