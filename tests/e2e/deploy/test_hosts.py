"""The manual's commands and the units' command lines, on separate hosts."""

import re
import shlex

import pytest
from services import PATIENCE_S, until
from support import ROOT

CLOUD, EDGE = "cloud.example.net", "edge.example.net"
HOSTS = "admin", CLOUD, EDGE, "phone-a", "phone-b"
SYSTEMD = ROOT / "deploy/systemd"
MANUAL = re.findall(r"```sh\n# On (\S+)\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
# A host's home is a folder of its name, so HOST:PATH is ../HOST/PATH.
SCP = '#!/bin/bash\nexec cp "${@:1:$#-1}" "../$(tr : / <<< "${!#}")"\n'


@pytest.fixture
def homes(network, tmp_path):
    """The hosts' home folders, after the manual's steps on the admin's machine."""
    network.add(*HOSTS)
    for name in (*HOSTS, "bin"):
        (tmp_path / name).mkdir()
    (tmp_path / "bin/scp").write_text(SCP)
    (tmp_path / "bin/scp").chmod(0o755)
    for host, script in MANUAL:
        if host == "admin":
            network.run(host, "bash", "-ec", script, cwd=tmp_path / host)
    return tmp_path


def finishes(service):
    assert service.process.wait(PATIENCE_S) == 0, service.log
    return service.log


def test_the_manual_sets_up_a_federation(network, homes):
    services = [
        network.start(host, *shlex.split(line), cwd=homes / host)
        for host, line in reversed(MANUAL)
        if host != "admin"
    ]

    assert "phone-a has joined" in [finishes(service) for service in services][-1]
    model = (homes / CLOUD / "run/model.onnx").read_bytes()
    for phone in ("phone-a", "phone-b"):
        assert (homes / phone / "trained/model.onnx").read_bytes() == model


def test_the_units_resume_after_a_kill_and_stay_finished(network, homes, hold):
    def start(host, role, home=None, edits=()):
        home = home or homes / host

        def placed(text):
            return re.sub(rf"/etc/fedbeam|/var/lib/fedbeam-{role}", str(home), text)

        config = (SYSTEMD / f"config/{role}.toml").read_text()
        for old, new in edits:
            config = config.replace(old, new)
        if role not in ("optimizer", "ca"):  # The manual's two phones are too few for masks.
            config = config.replace("ues = 3", f"ues = {1 + (role == 'server')}")
            config += "plain_updates = true\n"
        (home / f"{role}.toml").write_text(placed(config))
        unit = (SYSTEMD / f"fedbeam-{role}.service").read_text().replace("\\\n", "")
        line = re.search("ExecStart=/opt/fedbeam/bin/(.*)", unit)[1]
        return network.start(
            host, *map(placed, line.split()), cwd=home, hold=hold if role == "server" else None
        )

    keys = """fedbeam certs optimizer tuner --clients cloud
        scp -r certs/cloud/. cloud.example.net:certs
        mkdir ../tuner; scp -r certs/tuner tuner:certs"""
    network.run("admin", "bash", "-ec", keys, cwd=homes / "admin")
    optimizer = start(CLOUD, "optimizer", homes / "tuner")
    start("admin", "ca").says("Listening on")
    enrol = "fedbeam certs enrol --ca admin:50052 --certs certs"
    network.run("phone-a", *enrol.split(), cwd=homes / "phone-a")
    edits = ("# optimizer", "optimizer"), ("rounds = 100", "rounds = 20\nreport = false")
    hold.after_round(10)
    server = start(CLOUD, "server", edits=edits)
    members = start(EDGE, "edge"), start("phone-a", "agent")
    members += (start("phone-b", "agent", edits=[(CLOUD, EDGE)]),)

    until(lambda: list((homes / CLOUD / "run/checkpoints").glob("[!.]*")))
    server.process.kill()
    server.process.wait()
    hold.release()

    assert "Resuming after round" in finishes(start(CLOUD, "server", edits=edits))
    for member in members:
        finishes(member)
    assert "already finished" in finishes(start(CLOUD, "server", edits=edits))
    assert (homes / "phone-b/model.onnx").exists()
    assert "Run 'cloud' opened" in optimizer.log
