"""A model's life behind an edge: checked, decayed, replaced, handed to a late UE, rolled back."""

from urllib.request import ProxyHandler, build_opener

import numpy as np
from services import until
from support import fedbeam_json

NAMES = "ue0", "ue1", "ue2"


def add_powers(folder, day, is_changed=False):
    """Add a day's sweeps of 16 beams. The change moves each user's best beam off its usual one."""
    rng = np.random.default_rng([day, NAMES.index(folder.name)])
    direction = rng.uniform(2, 13, (1000 if day else 400, 1))
    power = np.exp(-((np.arange(16) - direction) ** 2) / 4) + 1e-3 * rng.random(
        (len(direction), 16)
    )
    if is_changed:
        power[:, 7] = 3
    folder.mkdir(exist_ok=True)
    np.savez(folder / ".new.npz", power=power)
    (folder / ".new.npz").rename(folder / f"day{day}.npz")


def test_a_changed_site_gets_a_new_model_which_can_be_rolled_back(site):
    flags = "--keep-runs", 1, "--metrics", "127.0.0.1:0"
    server = site.serve(*flags)
    edge = site.start("server", "--listen", "127.0.0.1:0", "--parent", site.address)

    def start_agent(name):
        own = "--data", site.folder / name, "--name", name, "--out", site.folder / f"{name}-out"
        return site.start("agent", "--server", edge.address, *own, "--power-unit", "linear")

    def held():
        """Return the run whose model each UE holds."""
        runs = {m.read_bytes(): int(m.parent.name[4:]) for m in site.folder.glob("jobs/*/*/*.onnx")}
        return [runs[(site.folder / f"{name}-out/model.onnx").read_bytes()] for name in NAMES]

    def arrive(day, is_changed):
        for name in NAMES:
            add_powers(site.folder / name, day, is_changed)

    arrive(0, is_changed=False)
    agents = list(map(start_agent, NAMES))
    site.await_ues(3)
    job = site.submit(rounds=150, repeat=3, on_decay=True, check_every_s=0.2, min_deadline_s=60)
    until(lambda: site.state(job).runs)
    assert held() == [1, 1, 1]

    arrive(1, is_changed=False)
    until(lambda: site.state(job).models[0].num_rows, "a check")
    (model,) = site.job("list")["jobs"][0]["models"]
    assert (model["num_rows"], model["is_decayed"], site.state(job).runs) == (3000, False, 1)

    site.job("pin", job)
    for name in NAMES:
        for old in (site.folder / name).iterdir():
            old.unlink()
    arrive(2, is_changed=True)
    until(lambda: site.state(job).runs == 2, "the run that the decay starts")
    status = fedbeam_json("status", *site.flags)
    assert [(each["kind"], each["names"]) for each in status["troubles"]] == [("decayed", [job])]
    assert {each["model"] for each in status["members"][1:]} == {f"run 1 of job {job}"}
    with build_opener(ProxyHandler({})).open(server.says(r"Metrics are at (\S+)\n")) as page:
        assert b'fedbeam_models{state="decayed"} 1.0' in page.read()
    assert held() == [1, 1, 1]

    agents[2].process.kill()
    site.await_ues(2)
    assert not site.job("unpin", job)["is_decayed"]
    assert held() == [2, 2, 1]

    server.process.kill()
    server.process.wait()
    site.serve(*flags)
    for file in (site.folder / "ue2-out").glob("jobs/*/*.trained"):  # As if it had missed the run.
        file.unlink()
    start_agent("ue2").says("Received the model of run 2")
    until(lambda: held() == [2, 2, 2])
    site.await_ues(3)
    assert site.job("rollback", job)["deployed_run"] == 1
    assert held() == [1, 1, 1]
