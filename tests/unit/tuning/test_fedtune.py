import json
import math

import pytest
from support import shared

from fedbeam.errors import InputError
from fedbeam.settings.tuning import MAX_HYPERPARAMETER
from fedbeam.tuning.client import LocalTunerClient
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport


def step(client, accuracy, *costs):
    return client.report(
        RoundReport(accuracy=accuracy, costs=Costs(*costs), hyperparameters=client.hyperparameters)
    )


def fedtune(**config):
    return TunerConfig(tuner="fedtune", **{"start": Hyperparameters(60, 20, 8)} | config)


@pytest.mark.parametrize("comparison", ["paper", "reference"])
def test_fedtune_replays_every_trace_exactly(comparison):
    paths = sorted(shared("vectors/fedtune").glob("trace_*.json"))
    assert paths
    for path in paths:
        trace = json.loads(path.read_text())
        for case in trace["cases"]:
            config = fedtune(
                start=Hyperparameters(*trace["initial"]),
                lowest=Hyperparameters(*(bound or 1 for bound in trace["min"])),
                highest=Hyperparameters(*(bound or MAX_HYPERPARAMETER for bound in trace["max"])),
                preferences=tuple(case["weights"]),
                comparison=comparison,
                threshold=trace["epsilon"],
                penalty=trace["penalty"],
            )
            client = LocalTunerClient(config)
            decisions = [list(step(client, *row).as_tuple()[:2]) for row in trace["steps"]]
            assert decisions == case[comparison], (path.name, case["weights"])


@pytest.mark.parametrize(
    ("tuned", "signs", "edge_rounds"),
    [(True, (-1, -1, -1, -1), 7), (True, (-1, 1, -1, -1), 9), (False, (-1, -1, -1, -1), 8)],
)
def test_edge_rounds_follow_their_signs_from_the_second_window(tuned, signs, edge_rounds):
    client = LocalTunerClient(
        fedtune(preferences=(0, 1, 0, 0), tunes_edge_rounds=tuned, edge_signs=signs)
    )
    assert step(client, 0.5, 1, 1, 1, 1) == Hyperparameters(60, 20, 8)
    assert step(client, 0.6, 1, 1, 1, 1) == Hyperparameters(61, 21, edge_rounds)


@pytest.mark.parametrize("comparison", ["paper", "reference"])
def test_costs_of_zero_move_every_hyperparameter_down(comparison):
    client = LocalTunerClient(fedtune(comparison=comparison))
    decisions = [step(client, number / 10, 0, 0, 0, 0) for number in range(1, 6)]
    assert decisions[-1] == Hyperparameters(56, 16, 8)


def test_slopes_are_capped_so_that_a_run_of_bad_moves_can_be_saved():
    config = fedtune(penalty=1e300)
    client = LocalTunerClient(config)
    for number in range(1, 20):
        step(client, number / 20, *[2.0**number] * 4)

    over_selection = json.loads(json.loads(client.state())["tuner"])
    slopes = json.loads(over_selection["tuner"])["slopes"]
    assert max(map(max, slopes)) == 1e200


def test_a_round_without_a_score_only_adds_its_costs(reports):
    whole, halved = LocalTunerClient(fedtune()), LocalTunerClient(fedtune())
    for report in reports:
        half = [round(cost) for cost in report.costs.as_tuple()]
        step(halved, None, *half)
        expected = step(whole, report.accuracy, *(2 * cost for cost in half))
        assert step(halved, report.accuracy, *half) == expected


@pytest.mark.parametrize("row", [(math.nan, 1), (1.5, 1), (-0.1, 1), (0.5, -1), (0.5, math.inf)])
def test_negative_and_non_finite_inputs_are_refused(row):
    with pytest.raises(InputError):
        step(LocalTunerClient(fedtune()), *row)
