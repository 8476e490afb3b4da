"""The loop of a search, run on a scripted model."""

import numpy as np
import pytest

from fedbeam.bundle.search import SearchResult, checked_powers, run_search
from fedbeam.errors import InputError

NUM_BEAMS = 6


def scripted(inputs):
    """Ask for s + 1 beams in stage s, for `accept_db` stages, and count the steps of a drive."""
    num_rows = len(inputs["accept_db"])
    stage = inputs.get("state", np.zeros((num_rows, 1)))[:, 0]
    heard = inputs.get("power_db", np.zeros((num_rows, NUM_BEAMS)))
    return {
        "num_probes": np.where(stage < inputs["accept_db"], np.minimum(stage + 1, 6), 0).astype(
            int
        ),
        "probe_beams": np.tile(np.arange(NUM_BEAMS), (num_rows, 1)),
        "beam": heard.argmax(axis=1),
        "probabilities": np.ones((num_rows, NUM_BEAMS), np.float32) / NUM_BEAMS,
        "beam_power_db": heard.max(axis=1),
        "expected_loss_db": np.zeros(num_rows),
        "next_state": stage[:, None] + 1,
        "next_history": inputs.get("history", np.zeros((num_rows, 1))) + 1,
    }


def look_up(rows, beams):
    return 10.0 * rows[:, None] + beams


def test_each_row_is_measured_until_it_stops_and_is_charged_for_that():
    found = run_search(scripted, look_up, {"accept_db": np.array([2, 0, 3, 1])})

    assert found["num_stages"].tolist() == [2, 0, 3, 1]
    assert found["num_measurements"].tolist() == [3, 0, 6, 1]
    assert found["beam_power_db"].tolist() == [1, 0, 22, 30]
    assert SearchResult.of(found).beam == 1


def test_history_goes_from_row_to_row_of_a_drive_and_no_further():
    next_rows = np.array([-1, 3, -1, 0, -1])

    found = run_search(scripted, look_up, {"accept_db": np.ones(5)}, next_rows)

    assert found["next_history"][:, 0].tolist() == [3, 1, 1, 2, 1]


def test_a_model_that_never_stops_is_stopped():
    found = run_search(scripted, look_up, {"accept_db": np.array([np.inf])})

    assert found["num_stages"].tolist() == [64]


def test_no_rows_give_empty_results():
    assert run_search(scripted, look_up, {"accept_db": np.zeros(0)})["beam"].shape == (0,)


def test_a_power_that_is_nan_counts_as_not_heard():
    assert checked_powers([np.nan, -80], 2).tolist() == [-np.inf, -80]


@pytest.mark.parametrize("returned", [None, [1], [1j, 2], [np.inf, 0], ["a", "b"], [[1], [2, 3]]])
def test_anything_but_the_powers_asked_for_is_refused(returned):
    with pytest.raises(InputError, match="measure should return 2 real powers"):
        checked_powers(returned, 2)
