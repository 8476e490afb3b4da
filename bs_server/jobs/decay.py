"""Decides from the checks of a model whether it has decayed.

Its score on new rows is compared with what the same teams scored on their test rows, at the end of
its run. Both are means of a limited number of rows, so a drop counts only beyond their chance.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

_STANDARD_ERRORS = 2.0


class Score(NamedTuple):
    """The mean of a metric that lies between 0 and 1, over a number of rows."""

    mean: float
    num_rows: float


class Check(BaseModel):
    """One check of a run's model, summed over all who reported. `at` is Unix time."""

    model_config = ConfigDict(frozen=True)

    run: int
    at: float
    score: Score
    expected: Score
    is_decayed: bool = False


def pooled(scores: Sequence[Score]) -> Score:
    num_rows = sum(each.num_rows for each in scores)
    return Score(sum(each.mean * each.num_rows for each in scores) / num_rows, num_rows)


def expected_score(new: Mapping[str, Score], tested: Mapping[str, Score]) -> Score:
    """Return the test scores of the teams and edges in `new`, weighted as their new rows are.

    Teams differ, so the total of all would mislead when only some report. The rows returned are as
    many as would give a plain mean the same variance.
    """
    overall, num_rows = pooled([*tested.values()]), sum(each.num_rows for each in new.values())
    weights = dict.fromkeys([*tested, ""], 0.0)
    by_member = {member: name for name in tested for member in name.split("&")}
    for name, score in new.items():
        weights[by_member.get(name.split("&")[0], "")] += score.num_rows / num_rows
    parts = [(weight, tested.get(name, overall)) for name, weight in weights.items()]
    mean = sum(weight * each.mean for weight, each in parts)
    return Score(mean, 1 / sum(weight**2 / each.num_rows for weight, each in parts))


def has_decayed(checks: Sequence[Check], max_drop: float) -> bool:
    """Return whether the last check, or the last few together, show a drop of over `max_drop`.

    A score from 0 to 1 with the mean m has a variance of at most m(1 − m). With n new rows and r
    test rows, their means differ by chance with a standard error of at most √(m(1 − m)(1/n + 1/r)).
    """
    for first in range(len(checks)):
        recent = checks[first:]
        score = pooled([each.score for each in recent])
        expected = pooled([Score(each.expected.mean, each.score.num_rows) for each in recent])
        num_tested = max(each.expected.num_rows for each in recent)
        lowest = max(0.0, expected.mean - max_drop)
        error = math.sqrt(lowest * (1 - lowest) * (1 / score.num_rows + 1 / num_tested))
        if score.mean < lowest - _STANDARD_ERRORS * error:
            return True
    return False
