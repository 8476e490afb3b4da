"""One suite for both clients, then what the remote one does when its optimizer fails."""

import dataclasses
import os
import signal
import threading
import time

import numpy as np
import pytest
from services import free_address

from fedbeam.errors import InputError
from fedbeam.tuning.client import LocalTunerClient, TunerClientState
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.convergence import ConvergenceModel
from fedbeam.tuning.costs import Costs
from fedbeam.tuning.hyperparameters import Hyperparameters, RoundReport
from fedbeam.tuning.tuners import make_tuner
from fedbeam.wire.optimizer_client import MAX_BACKLOG, RemoteTunerClient
from fedbeam.wire.optimizer_link import OptimizerLink

FEDTUNE = TunerConfig(
    tuner="fedtune",
    start=Hyperparameters(20, 25, 9),
    highest=Hyperparameters(40, 99, 9),
    tunes_edge_rounds=True,
)
PRICED = dataclasses.replace(
    FEDTUNE,
    tuner="priced",
    convergence=ConvergenceModel(target=0.9, max_rounds=100, difficulty=0.3),
)
NO_TUNER = dataclasses.replace(FEDTUNE, tuner=None)
PATIENT = {"timeout_s": 30}


def decisions(config, reports):
    tuner = make_tuner(config)
    return [tuner.update(report) or tuner.hyperparameters for report in reports]


def wait_until_current(client):
    """Report no round, again and again, until the client has found its optimizer."""
    nothing = RoundReport(
        accuracy=None, costs=Costs(), hyperparameters=client.hyperparameters, num_rounds=0
    )
    for _ in range(1200):
        client.report(nothing)
        if client.is_current:
            return
        time.sleep(0.05)
    pytest.fail("the client never caught up")


@pytest.fixture(params=["local", "remote"])
def make_client(request):
    made = []

    def make(config, state=None):
        if request.param == "local":
            return LocalTunerClient(config, state)
        endpoint = request.getfixturevalue("optimizer").endpoint
        made.append(RemoteTunerClient(endpoint, "suite", config, state, **PATIENT))
        return made[-1]

    yield make
    for client in made:
        client.close()


@pytest.mark.parametrize("config", [FEDTUNE, PRICED, NO_TUNER])
def test_decisions_are_the_tuners_own_across_a_checkpoint(make_client, config, reports):
    first = make_client(config)
    assert first.hyperparameters == make_tuner(config).hyperparameters
    before = [first.report(report) for report in reports[:17]]
    second = make_client(config, first.state())

    assert second.hyperparameters == before[-1]
    assert before + [second.report(report) for report in reports[17:]] == decisions(config, reports)
    assert (len(set(decisions(config, reports))) > 2) == (config.tuner is not None)


@pytest.mark.parametrize("config", [FEDTUNE, PRICED])
def test_restart_gives_a_fresh_tuner(make_client, config, reports):
    client = make_client(config)
    for _ in range(2):
        assert [client.report(report) for report in reports] == decisions(config, reports)
        client.restart()
        assert client.hyperparameters == make_tuner(config).hyperparameters


def test_a_run_may_resume_with_fewer_ues(make_client):
    smaller = dataclasses.replace(
        FEDTUNE, start=Hyperparameters(5, 25, 9), highest=Hyperparameters(5, 99, 9)
    )
    assert make_client(smaller, make_client(FEDTUNE).state()).hyperparameters == Hyperparameters(
        5, 25, 9
    )


def test_numpys_numbers_can_wait_in_a_backlog(tmp_path):
    client = RemoteTunerClient(f"ipc://{tmp_path}/s", "run", FEDTUNE, timeout_s=0.01, startup_s=0)
    half, two = np.float32(0.5), np.int64(2)
    client.report(
        RoundReport(
            accuracy=half, costs=Costs(half), hyperparameters=Hyperparameters(two, 1), num_late=two
        )
    )
    client.close()

    plain = RoundReport(
        accuracy=0.5, costs=Costs(0.5), hyperparameters=Hyperparameters(2, 1), num_late=2
    )
    assert TunerClientState.load(client.state()).backlog[0].report == plain


def test_a_damaged_state_is_refused(make_client):
    with pytest.raises(InputError, match="damaged"):
        make_client(FEDTUNE, LocalTunerClient(FEDTUNE).state()[:-9])


def test_totals_are_exact_even_when_a_run_goes_back_to_a_checkpoint(optimizer, reports):
    killed = RemoteTunerClient(optimizer.endpoint, "resumed", FEDTUNE, **PATIENT)
    states = [killed.report(report) and killed.state() for report in reports[:30]]
    resumed = RemoteTunerClient(optimizer.endpoint, "resumed", FEDTUNE, states[19], **PATIENT)
    later = [resumed.report(report) for report in reports[20:]]
    resumed.close()
    killed.close()

    assert later == decisions(FEDTUNE, reports)[20:]
    total, scraped = sum((r.costs for r in reports), Costs()), optimizer.scrape("resumed")
    assert scraped["fedbeam_rounds_total"] == len(reports)
    for name, value in dataclasses.asdict(total).items():
        assert scraped[f"fedbeam_{name}_total"] == value


@pytest.mark.parametrize("fault", ["killed", "hung"])
def test_training_goes_on_and_tuning_resumes_where_it_was(
    start_optimizer, reports, fault, monkeypatch, caplog
):
    optimizer, expected = start_optimizer(listen=free_address()), decisions(FEDTUNE, reports)
    client = RemoteTunerClient(optimizer.endpoint, "run", FEDTUNE, timeout_s=5)
    assert [client.report(report) for report in reports[:10]] == expected[:10]
    waits, ask = [], OptimizerLink.ask
    monkeypatch.setattr(OptimizerLink, "ask", lambda *given: waits.append(1) or ask(*given))

    if fault == "killed":
        optimizer.stop()
    else:
        optimizer.process.send_signal(signal.SIGSTOP)
        os.waitpid(optimizer.process.pid, os.WUNTRACED)
    assert {client.report(report) for report in reports[10:20]} == {expected[9]}
    assert len(waits) == caplog.text.count("does not answer") == 1
    assert LocalTunerClient(FEDTUNE, client.state()).hyperparameters == expected[19]

    if fault == "killed":
        optimizer = start_optimizer(listen=optimizer.endpoint)
    else:
        optimizer.process.send_signal(signal.SIGCONT)
    wait_until_current(client)
    assert [client.report(report) for report in reports[20:]] == expected[20:]
    assert optimizer.scrape("run")["fedbeam_rounds_total"] == {"killed": 50, "hung": 60}[fault]
    client.close()


def test_an_expired_run_goes_on_without_missing_a_decision(start_optimizer, reports):
    optimizer = start_optimizer("--idle-expiry-s", 0.5)
    client = RemoteTunerClient(optimizer.endpoint, "idle", FEDTUNE, **PATIENT)
    before = [client.report(report) for report in reports[:10]]
    next(line for line in optimizer.process.stderr if "expired" in line)

    assert before + [client.report(r) for r in reports[10:]] == decisions(FEDTUNE, reports)
    client.close()


def test_the_first_advice_waits_for_an_optimizer_that_is_starting(start_optimizer, tmp_path):
    endpoint = f"ipc://{tmp_path}/s"
    starter = threading.Thread(target=start_optimizer, kwargs={"listen": endpoint})
    starter.start()
    client = RemoteTunerClient(endpoint, "early", PRICED, startup_s=60)
    starter.join()

    assert client.hyperparameters == make_tuner(PRICED).hyperparameters != PRICED.start
    client.close()


def test_a_long_absence_keeps_the_backlog_bounded_and_loses_no_bytes(
    start_optimizer, reports, tmp_path
):
    endpoint = f"ipc://{tmp_path}/s"
    client = RemoteTunerClient(endpoint, "away", FEDTUNE, timeout_s=0.01, startup_s=0)
    assert {client.report(report) for report in 30 * reports} == {FEDTUNE.start}
    client.close()
    assert len(TunerClientState.load(client.state()).backlog) == MAX_BACKLOG

    optimizer = start_optimizer(listen=endpoint)
    RemoteTunerClient(endpoint, "away", FEDTUNE, client.state(), **PATIENT).close()
    scraped = optimizer.scrape("away")
    assert scraped["fedbeam_rounds_total"] == 30 * len(reports)
    assert scraped["fedbeam_uplink_bytes_total"] == 30 * sum(r.uplink_bytes for r in reports)
