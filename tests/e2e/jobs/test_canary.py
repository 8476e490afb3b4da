"""A canary on real agents: it reaches some, is promoted, and its job is cancelled and retried."""

from services import until


def test_a_canary_reaches_one_ue_until_it_is_promoted(site, ues):
    site.serve("--plain-updates")
    outs = [site.folder / f"out{number}" for number in range(2)]
    for rows, out in zip(ues, outs, strict=False):
        site.start("agent", "--server", site.address, "--data", rows, "--out", out)
    site.await_ues(2)

    def num_holding(job):
        model = (site.folder / "jobs" / job / "run-1/model.onnx").read_bytes()
        return sum((out / "model.onnx").read_bytes() == model for out in outs)

    site.summary(first := site.submit(rounds=2))
    second = site.submit(rounds=3, canary=0.5, repeat=2, every_s=1e6)
    until(lambda: site.state(second).canary_run)
    until(lambda: (num_holding(first), num_holding(second)) == (1, 1), "the canary")

    assert site.job("promote", second)["deployed_run"] == 1
    until(lambda: num_holding(second) == 2, "the promotion")

    site.job("cancel", second)
    site.job("retry", second)
    assert site.summary(second, run=2)
    assert "is done" in site.job("retry", second, status=2)["error"]
