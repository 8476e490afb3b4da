import itertools
from contextlib import ExitStack
from dataclasses import replace

from scripted import join
from services import free_address, logged_rounds
from support import PATIENT, SERVER, TRAIN, fedbeam, fedbeam_json

from fedbeam import TunedRun, UeWork, ask_analytics
from fedbeam.tuning.analytics import Spread

SIZES = {"num_ues": 40, "participants": 10, "local_steps": 4, "batch_size": 8, "num_parameters": 99}


def by_name(optimizer):
    return {edge.name: edge for edge in ask_analytics(optimizer.address)}


def test_analytics_give_back_what_was_reported(optimizer):
    work = [UeWork(f"ue{n}", 32, 1000, compute_s=0.4 * n, transfer_s=n) for n in (1, 2, 4, 8, 10)]
    with TunedRun(optimizer.address, "[red]cell", **SIZES) as run:
        run.report(0.5, work * 2)
        run.report(0.6, work, num_ues=37)
        edge = by_name(optimizer)["[red]cell"]

    assert (edge.is_open, edge.num_rounds, edge.num_ues, edge.lost_share) == (True, 2, 37, 0.25)
    assert (edge.uplink_bps, edge.compute_s) == (Spread(800, 2000, 8000), Spread(0.1, 0.4, 1))
    table = fedbeam("analytics", "--optimizer", optimizer.address).stdout
    assert all(text in table for text in ("[red]cell", "25.0%", "400 (100 to 1000)", "ended"))


def test_more_edges_than_fit_in_a_reply_are_all_told(optimizer):
    names = {f"{number}{'塔' * 120}" for number in range(70)}
    with ExitStack() as runs:
        for name in names:
            run = runs.enter_context(TunedRun(optimizer.address, name, **SIZES))
            run.report(None, [UeWork("ue", 1, 1, 1, 1)])

        assert names <= set(by_name(optimizer))


def test_each_edge_of_a_real_run_is_told_apart(optimizer, small_cell, tmp_path):
    flags = "--edges", 2, "--rounds", 5, "--optimizer", optimizer.address, *PATIENT
    fedbeam(*TRAIN, "--data", small_cell, "--out", tmp_path / "cloud", *flags)

    edges = by_name(optimizer)

    assert "cloud" not in edges
    for edge in (edges["edge0"], edges["edge1"]):
        assert (edge.num_ues, edge.num_rounds, edge.lost_share) == (2, 5, 0)
        assert 0 < edge.compute_s.lowest < edge.compute_s.highest < 60
        assert 0 < edge.uplink_bps.lowest < edge.uplink_bps.highest


def test_a_server_that_loses_updates_is_told_to_ask_more_ues(
    optimizer, start, small_cell, tmp_path
):
    flags = "--ues", 4, "--participants", 2, "--rounds", 30, "--optimizer", optimizer.address
    steady = "--tuner", "fedtune", "--fedtune-threshold", 0.99, "--plain-updates", *PATIENT
    server = start(*SERVER, "--out", tmp_path / "lossy", *flags, *steady)
    turns = itertools.count()

    def cut_every_third(update, codec):
        return update if next(turns) % 3 else replace(update, payload=b"cut")

    for path in small_cell.parent.glob("ues/*.npz"):
        join(server.address, path, cut_every_third)
    server.result()

    rounds = logged_rounds(tmp_path / "lossy")
    asked = [line["participants"] + line["rejected"] for line in rounds]
    assert asked[0] == 2
    assert set(asked[-15:]) == {3}
    assert by_name(optimizer)["lossy"].lost_share == sum(r["rejected"] for r in rounds) / sum(asked)


def test_asking_an_absent_optimizer_fails_with_the_reason():
    answer = fedbeam_json("analytics", "--optimizer", free_address(), "--timeout-s", 0.2, status=1)

    assert "does not answer" in answer["error"]
