"""A UE's ledger outlives its jobs."""

import json


def test_repeated_runs_are_not_compared_and_end_when_the_ledger_is_full(site, ues):
    site.serve("--epsilon", 4)
    flags = "--data", ues[0], "--out", site.folder / "ue", "--epsilon", 5, "--max-epsilon", 6
    agent = site.start("agent", "--server", site.address, *flags)
    site.await_ues(1)

    first = site.submit(rounds=3, batch_size=1000, repeat=2)
    summary = site.summary(first, run=2)
    site.submit(rounds=3)

    assert (summary["epsilon"], summary["accepted"], summary["compared"]) == (4, True, None)
    agent.says("would pass its --max-epsilon of 6")
    assert 5.5 < json.loads((site.folder / "ue/ledger.json").read_text())["epsilon"] <= 6
