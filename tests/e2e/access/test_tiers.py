"""Real commands, with keys on every link."""

import json
import shlex
import shutil
import subprocess

import pytest
from services import logged_rounds, until
from support import FEDBEAM, PATIENT, SERVER, TRAIN, fedbeam, fedbeam_json, program

ANY_PORT = "--listen", "127.0.0.1:0"
NAMES = ["ue0", "ue1", "ue2"]
PLAIN = "--plain-updates"


@pytest.fixture
def agent(start, small_cell, pki):
    def start_agent(name, server, *flags):
        rows = small_cell.parent / "ues" / f"{name}.npz"
        return start("agent", "--server", server, "--data", rows, "--certs", pki / name, *flags)

    return start_agent


def test_three_tiers_with_signed_masks_give_the_simulations_model(
    pki, start, agent, small_cell, tmp_path
):
    fedbeam("certs", "optimizer", "tuner", "--clients", "cloud", "--dir", pki.root)
    tuner = start("optimizer", *ANY_PORT, "--certs", pki / "tuner")
    run = "--ues", 3, "--rounds", 5, "--out", tmp_path / "run", "--optimizer", tuner.address
    run += "--no-report", *PATIENT
    cloud = start("server", *ANY_PORT, "--certs", pki / "cloud", *run)
    edge = start("server", *ANY_PORT, "--certs", pki / "edge0", "--parent", cloud.address)
    agents = [agent(name, edge.address) for name in NAMES]

    summary, results = cloud.result(), [each.result() for each in agents]

    assert [result["name"] for result in (edge.result(), *results)] == ["edge0", *NAMES]
    assert {result["parameters_sha256"] for result in results} == {summary["parameters_sha256"]}
    assert "cloud" in tuner.log
    assert json.loads((pki / "ue0/teams.json").read_text())["used"] == NAMES
    (data := tmp_path / "data").mkdir()
    for name in NAMES:
        shutil.copy(small_cell.parent / "ues" / f"{name}.npz", data)
    same = "--data", data, "--ue-from", "file", "--edges", 1, "--rounds", 5, "--in-process"
    simulated = fedbeam_json(*TRAIN, *same, "--out", tmp_path / "simulated")
    assert (summary["team_size"], summary["parameters_sha256"]) == (
        4,
        simulated["parameters_sha256"],
    )


def test_with_keys_neither_end_goes_plain_by_itself(pki, start, agent, tmp_path):
    serve = *SERVER, "--certs", pki / "cloud", "--ues", 2, "--out", tmp_path / "run"

    assert "--plain-updates" in fedbeam(*serve, status=2).stderr
    server = start(*serve, "--plain-updates", "--ues", 1)
    assert "--plain-updates" in agent("ue0", server.address).result(status=2)["error"]


def test_renewal_and_revocation_reach_a_running_edge(pki, start, agent, tmp_path):
    # Copies stand for other hosts: the CA writes to neither.
    at_cloud, at_edge = (
        shutil.copytree(pki / name, tmp_path / name) for name in ("cloud", "edge0")
    )
    out = tmp_path / "run"
    cloud = start(
        "server", *ANY_PORT, "--certs", at_cloud, "--ues", 2, "--rounds", 10**6, "--out", out, PLAIN
    )
    edge_flags = "--certs", at_edge, "--parent", cloud.address
    edge = start("server", *ANY_PORT, *edge_flags)
    stolen, honest = agent("ue0", edge.address, PLAIN), agent("ue1", edge.address, PLAIN)
    until(lambda: logged_rounds(out))

    pki.renew("ue1")
    pki.renew("edge0")
    shutil.copy(pki / "edge0/cert.pem", at_edge)
    until(lambda: min(edge.log.count("ue1 has joined"), cloud.log.count("edge0 has joined")) > 1)
    shutil.copy(pki.revoke("ue0"), at_cloud)

    assert "'ue0' is revoked" in stolen.result(status=2)["error"]
    num_rounds = len(logged_rounds(out))
    until(lambda: len(logged_rounds(out)) > num_rounds + 3)
    assert honest.process.poll() is None

    cloud.process.kill()
    edge.process.kill()
    restarted = start("server", *ANY_PORT, *edge_flags)
    assert "'ue0' is revoked" in agent("ue0", restarted.address).result(status=2)["error"]


@pytest.mark.parametrize(
    ("line", "name", "needed"),
    [
        ("agent --server 127.0.0.1:1 --data unread.npz", "cloud", "ue"),
        ("server --listen 127.0.0.1:0", "ue0", "server"),
        ("server --listen 127.0.0.1:0 --parent 127.0.0.1:1", "cloud", "edge"),
    ],
)
def test_a_command_refuses_another_roles_folder(pki, line, name, needed):
    done = fedbeam(*line.split(), "--certs", pki / name, cwd=pki.root, status=2)

    assert f"`fedbeam certs {needed}`" in done.stderr


def test_beyond_loopback_a_command_prints_the_line_that_makes_its_keys(tmp_path):
    lines = {
        "cloud": "server --listen 0.0.0.0:50051",
        "edge-1": "server --listen 127.0.0.1:0 --parent 192.0.2.1:50051",
        "my_phone_": "agent --server 192.0.2.1:50051 --data 'my phone;.npz'",
    }
    for name, line in lines.items():
        # In a namespace with no interface up, a socket opened first would fail in another way.
        command = [program("unshare"), "--net", "--map-root-user", *FEDBEAM, *shlex.split(line)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
        assert done.returncode == 2, done.stderr

        for advice in done.stderr.splitlines()[1].split("&&"):
            fedbeam(*advice.split()[1:], cwd=tmp_path)
        assert f"--certs certs/{name}" in done.stderr
        assert (tmp_path / "certs" / name / "key.pem").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["certs"]
