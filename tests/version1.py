"""The files that release 0.1.0 has stored, and what it made of them. See formats/README.md."""

import json
from pathlib import Path

import numpy as np
import pytest

from fedbeam import BeamPredictor

FROZEN = Path(__file__).parent / "formats" / "v1"


def frozen_json(name):
    return json.loads((FROZEN / name).read_text())


EXPECTED = frozen_json("expected.json")


def rows_of(data):
    path = FROZEN / data
    if path.suffix == ".csv":
        return np.loadtxt(path, delimiter=",", skiprows=1)
    return np.load(path)["h"]


def assert_same_model(model, expected):
    """Compare the beams' scores, to within 1% of their spread.

    Another processor's rounding can move a value of an update to the next level, which is far less
    than that. A run that has lost its optimizer's state, or its remainders, is off by over 3%.
    """
    scores = BeamPredictor(model).scores(rows_of(expected["data"])[:8])
    spread = np.ptp(expected["scores"])
    np.testing.assert_allclose(scores, expected["scores"], rtol=0, atol=0.01 * spread)


def assert_same_scores(scores, expected):
    """The rows must be as many. One of them may be a near tie, and get another beam."""
    assert scores["rows"] == expected["rows"]
    for name in ("top1", "top3", "gain"):
        assert scores[name] == pytest.approx(expected[name], abs=1.01 / expected["rows"]), name


def assert_same_run(folder, expected):
    """Compare a finished run with the one that the release has finished."""
    summary, old = json.loads(Path(folder, "summary.json").read_text()), expected["summary"]
    counts = [key for key in old if key in ("rounds", "parameters") or key.endswith("_rows")]
    assert {key: summary[key] for key in counts} == {key: old[key] for key in counts}
    assert_same_scores(summary["test"], old["test"])
    assert_same_scores(summary["validation"], old["validation"])
    assert_same_model(folder, expected)
    lines = map(json.loads, Path(folder, "rounds.jsonl").read_text().splitlines())
    schedule = [[line["participants"], line["local_steps"], line["edge_rounds"]] for line in lines]
    assert schedule == expected["schedule"]
    for cost in ("comp_time", "comp_load"):
        assert summary["costs"][cost] == pytest.approx(old["costs"][cost])
