"""Runs under differential privacy, as users start them."""

import json
import shutil

from services import logged_rounds, until
from support import fedbeam

import fedbeam as library


def ledger(path):
    return json.loads(path.read_text())["epsilon"]


def test_train_learns_says_what_is_protected_and_resumes_within_its_budget(small_cell, tmp_path):
    out = tmp_path / "run"
    flags = "--data", small_cell, "--in-process", "--out", out, "--rounds", 30

    done = fedbeam("train", *flags, "--epsilon", 3, "--target", "gain=0.5")

    summary = library.TrainResult(out).summary
    assert (summary["epsilon"], summary["rounds"], summary["validation"]) == (3, 30, None)
    assert summary["test"]["gain"] > 0.8
    assert summary["test"]["rows"] == summary["test_rows"]
    assert summary["noised_test"]["top1"] != summary["test"]["top1"]
    assert {line["loss"] for line in logged_rounds(out)} == {None}
    assert "cannot stop at a target" in done.stderr
    for text in (done.stdout, (out / "report.html").read_text()):
        assert "protects each row in the model, at ε = 3" in text

    # As after a crash that has lost every checkpoint: all rounds are asked for again.
    spent = ledger(out / "ues/ue0.ledger.json")
    (out / "summary.json").unlink()
    shutil.rmtree(out / "checkpoints")
    again = fedbeam("train", *flags, "--resume", "--no-report")

    assert "further ones in this run are empty" in again.stderr
    assert 1.5 < ledger(out / "ues/ue0.ledger.json") == spent <= 3


def test_an_agent_holds_to_its_own_epsilon_through_kill_9_and_refuses_a_second_run(
    start, hold, ues, tmp_path
):
    hold.after_round(10)
    run = "--ues", 1, "--rounds", 20, "--no-report"
    server = start(
        "server", "--listen", "127.0.0.1:0", *run, "--out", tmp_path / "a", env=hold.env()
    )
    flags = "--data", ues[0], "--out", tmp_path / "ue", "--epsilon", 2
    agent = start("agent", "--server", server.address, *flags)
    until(lambda: len(logged_rounds(tmp_path / "a")) >= 9)
    agent.end()
    halfway = ledger(tmp_path / "ue/ledger.json")
    hold.release()

    fedbeam("agent", "--server", server.address, *flags)

    summary = server.result()
    assert (summary["epsilon"], summary["rounds"], summary["baselines"]) == (2, 20, {})
    assert 0 <= summary["test"]["gain"] <= 1
    assert summary["score_error"] > 0
    assert 1 < halfway < ledger(tmp_path / "ue/ledger.json") <= 2

    second = start("server", "--listen", "127.0.0.1:0", *run, "--out", tmp_path / "b")
    refusal = fedbeam("agent", "--server", second.address, *flags, status=2)
    assert "would pass its --max-epsilon of 2" in refusal.stderr
