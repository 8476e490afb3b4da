"""What UEs let out in a check: sums over whole teams, in which no row comes twice."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from job_cell import SHAPE
from toy_federation import BUNDLE, FIRST, SIZE, toy_root

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.errors import QuorumLostError
from fedbeam.jobs.calls import Call
from fedbeam.learning.downlink import ModelVersion
from fedbeam.privacy.rules import Rules
from fedbeam.settings.commands import AgentSettings
from ue_agent.job_client import JobClient
from ue_agent.new_rows import UsedRows, mark_used

NAMES = ("a", "b", "c", "d")
CHECK = Call("t", "0" * 8, "alice", SHAPE, run=1, is_check=True)


def rows(count, first=0):
    values = np.random.default_rng(0).integers(0, 256, (first + count, 2, 1, SIZE), np.uint8)
    columns = dict.fromkeys(("split", "label"), np.zeros(count, np.int64))
    return Dataset(kind="image", values=values[first:], source="", columns=columns)


@pytest.fixture
def check(tmp_path):
    """Ask the UEs, who hold so many rows each, for a check. They trained as one team on 20 each."""
    for name in NAMES:
        mark_used(tmp_path / name / "jobs" / CHECK.job, rows(20), NAMES)

    def ask(num_rows, team_size=4, **flags):
        ues = []
        for name, count in num_rows.items():
            given = {"server": "127.0.0.1:1", "data": "x", "out": tmp_path / name} | flags
            settings = AgentSettings.parse(given)
            ues.append(JobClient(name, rows(count), CHECK, settings, Rules.of(settings, None)))
        server = ask.server = toy_root(ues, team_size=team_size, patience_s=1)
        server.start(BUNDLE, server.settings)
        server.clients.poll(1)
        server.clients.poll(1)
        with suppress(QuorumLostError):
            if sums := server.evaluate(ModelVersion.whole(FIRST), Part.VALIDATION).sums:
                return sums["model"].num_rows
        return 0

    return ask


def test_a_team_reports_each_new_row_once_and_no_count_of_its_other_rows(check):
    assert check(dict.fromkeys(NAMES, 35)) == 4 * 15
    assert check.server.clients.stats().num_rows == 4
    assert check(dict.fromkeys(NAMES, 35)) == 0
    assert check(dict.fromkeys(NAMES, 47)) == 4 * 12


def test_no_sum_opens_if_any_member_has_too_few_new_rows(check):
    assert check({"a": 90, "b": 90, "c": 90, "d": 29}) == 0


def test_three_can_go_on_but_two_cannot_and_nobody_joins(check):
    assert check({"a": 40, "b": 40}) == 0
    assert check({"a": 40, "b": 40, "c": 40}) == 60
    assert check(dict.fromkeys(NAMES, 60)) == 0


def test_a_ue_that_trained_under_masks_gives_no_scores_of_its_own(check):
    assert check({"a": 40}, team_size=None) == 0

    assert "only in the team of its last run" in check.server.network.errors["a"]


def test_a_ue_under_epsilon_gives_nothing_and_its_ledger_is_not_charged(check, tmp_path):
    assert check(dict.fromkeys(NAMES, 40), epsilon=1) == 0

    assert "no part in checks" in check.server.network.errors["a"]
    assert not list(tmp_path.rglob("ledger.json"))


def test_rows_that_come_back_are_not_new_and_the_record_stays_bounded(tmp_path):
    for day in range(50):
        mark_used(tmp_path, rows(100, first=20 * day), NAMES)
    mark_used(tmp_path, rows(10, first=20 * day), NAMES)

    used = UsedRows.read(tmp_path)

    assert len(used.keys) == 200
    assert len(used.new_rows(rows(105, first=20 * day))) == 5


def test_only_audits_count_in_the_log_of_a_search(tmp_path):
    power = np.random.default_rng(0).random((100, 8), np.float32)
    power[12:, 0] = np.finfo(np.float32).min
    log = Dataset(kind="power", values=power, source="")
    mark_used(tmp_path, replace(log, values=power[:2]), NAMES)

    assert UsedRows.read(tmp_path).has_enough(log)
    assert not UsedRows.read(tmp_path).has_enough(log.take(slice(3, None)))
