"""When a running device asks its CA, on a clock that the tests move."""

import time

import pytest

from fedbeam.errors import TransientError
from fedbeam.wire import enrolment
from fedbeam.wire.renewal import Renewer

HOUR_S = 3600


@pytest.fixture
def asked_at(pki, monkeypatch):
    """Returns the seconds at which a device asks a CA that is down, over a span of hours."""
    began, now, times = time.time(), [0], []

    def fail(_):
        times.append(now[0])
        raise TransientError("The CA is down.")

    def run(name, first_hour, last_hour):
        renewer = Renewer(pki / name)
        for now[0] in range(int(first_hour * HOUR_S), int(last_hour * HOUR_S), 10):
            renewer.check()
        return times

    monkeypatch.setattr(enrolment, "renew", fail)
    monkeypatch.setattr(time, "time", lambda: began + now[0])
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return run


def test_a_ue_asks_from_halfway_through_its_ten_days_and_warns_once(asked_at, caplog):
    times = asked_at("ue0", 119.5, 121)

    assert times[0] == pytest.approx(120 * HOUR_S, abs=300)
    assert 6 <= len(times) <= 13
    assert caplog.text.count("The CA is down.") == 1


def test_a_server_asks_every_minute_from_the_start(asked_at):
    assert 15 <= len(asked_at("cloud", 0, 0.25)) <= 30
