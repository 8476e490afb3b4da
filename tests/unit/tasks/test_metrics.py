"""Scores as sums, on cases that can be worked by hand."""

import numpy as np
import pytest

from fedbeam.tasks import metrics
from fedbeam.tasks.metrics import BOUNDS, MetricSums, Ranked, sum_rows

POWER_DB = np.array([0, -1, -2.5, -5, -15, -np.inf])


def by_row(first, **known):
    """Beam 0 is always best. A row ranks the beams downwards from its `first`, then the others."""
    scores = -((np.array(first)[:, None] - np.arange(6.0)) % 6)
    power, labels = np.tile(10 ** (POWER_DB / 10), (len(first), 1)), np.zeros(len(first), int)
    ranking = metrics.best_of(scores, 3)
    basic = metrics.beam_scores(ranking, ranking[:, 0], labels, power)
    ranked = Ranked(scores, **{name: np.array(values) for name, values in known.items()})
    return basic | metrics.detailed_scores(ranked, labels, basic["loss_db"])


def test_top_k_and_the_distribution_of_the_loss():
    means = sum_rows(by_row([0, 1, 2, 3, 4, 5])).means()

    assert [6 * means[f"top{k}"] for k in range(1, 6)] == pytest.approx([1, 2, 3, 4, 5])
    assert [6 * means[name] for name in metrics.WITHIN_DB] == pytest.approx([1, 2, 2, 3, 4, 4, 5])
    assert not means.keys() & {"measurements", "rsrp_error_db", "calibration_error"}


def test_too_much_confidence_in_some_rows_does_not_make_up_for_too_little_in_others():
    means = sum_rows(by_row([0, 1, 0, 0], probability=[1, 1, 0.5, 0.5])).means()

    assert means["confidence"] == means["top1"] == 0.75
    assert means["calibration_error"] == 0.5


def test_sums_of_parts_add_up_to_the_whole_and_stay_in_their_bounds():
    known = {"measurements": [2, 4, 66], "stages": [1, 2, 3], "probability": [0.9, np.nan, 0.2]}
    rows = by_row([0, 5, 1], power_error_db=[-3, np.inf, np.nan], **known)
    parts = [sum_rows(rows, np.arange(3) == row) for row in range(3)]

    total = sum((MetricSums.of(1, part.totals()) for part in parts), MetricSums())

    assert total.means() == pytest.approx(sum_rows(rows).means())
    assert [total.means()[name] for name in ("measurements", "rsrp_error_db")] == [24, 41]
    assert (np.array([part.totals() for part in parts]) <= list(BOUNDS.values())).all()


def test_sums_without_details_are_six_and_take_the_details_out_of_a_total():
    plain = MetricSums(2, 1, 2, 1.5, 3, 2, 0)

    assert plain.totals() == [1, 2, 1.5, 3, 2, 0]
    assert MetricSums.of(2, plain.totals()) == plain
    assert not (plain + sum_rows(by_row([0]))).details
