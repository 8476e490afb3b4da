"""A tuner asks more UEs than it wants updates, to make up for those that are lost."""

from dataclasses import replace

import pytest

from fedbeam.tuning.client import LocalTunerClient
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.fedtune import FedTune
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.priced import Priced

STEADY = TunerConfig(
    tuner="fedtune", start=Hyperparameters(12, 5), highest=Hyperparameters(30, 100)
)


def lossy_round(client, share):
    """With no score FedTune stays put, so only the margin moves."""
    asked = client.hyperparameters.participants
    lost = round(share * asked)
    hyperparameters = replace(client.hyperparameters, participants=asked - lost)
    client.report(
        RoundReport(
            accuracy=None, costs=Costs(1, 1, 1, 1), hyperparameters=hyperparameters, num_lost=lost
        )
    )
    return hyperparameters.participants


def test_as_many_updates_arrive_as_the_tuner_wants_and_the_margin_goes_with_the_losses():
    client = LocalTunerClient(STEADY)

    arrived = [lossy_round(client, 1 / 3) for _ in range(10)]
    client.restart()
    client = LocalTunerClient(STEADY, client.state())

    assert arrived == [8] + [12] * 9
    assert client.hyperparameters.participants == 18
    assert [lossy_round(client, 0) for _ in range(30)][-1] == 12
    for _ in range(10):
        lossy_round(client, 0.9)
    assert client.hyperparameters.participants == STEADY.highest.participants


def test_a_fixed_k_and_losses_that_spares_made_up_for_get_no_margin():
    fixed, tuned = LocalTunerClient(replace(STEADY, tuner=None)), LocalTunerClient(STEADY)

    lossy_round(fixed, 0.5)
    tuned.report(
        RoundReport(accuracy=None, costs=Costs(), hyperparameters=STEADY.start, num_lost=6)
    )

    assert fixed.hyperparameters == tuned.hyperparameters == STEADY.start


@pytest.mark.parametrize(("name", "kind"), [("fedtune", FedTune), ("priced", Priced)])
def test_a_run_that_loses_nothing_is_advised_as_by_the_bare_tuner(name, kind):
    config, chosen = replace(STEADY, tuner=name), set()
    client, bare = LocalTunerClient(config), kind(config)

    for number in range(100):
        costs = Costs(1 + number % 3, 2, 1 + number % 5, 4)
        report = RoundReport(
            accuracy=0.7 * (1 - 0.9**number), costs=costs, hyperparameters=Hyperparameters(1, 20)
        )
        bare.update(report)
        assert client.report(report) == bare.hyperparameters
        chosen.add(bare.hyperparameters)
    assert len(chosen) > 1
