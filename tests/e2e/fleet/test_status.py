"""`fedbeam status`, `exclude` and `readmit`, against real servers of each kind."""

import signal

import grpc
import pytest
from services import free_address, until
from support import SERVER, fedbeam, fedbeam_json

from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.v1.fleet_pb2 import GetStatusRequest
from fedbeam.wire.v1.fleet_pb2_grpc import FleetServiceStub

# The run never ends by itself, and one UE is a quorum.
ENDLESS = "--rounds", 10**8, "--plain-updates", "--quorum", 0.1


def when(address, condition, *flags):
    """Wait until the status meets a condition on its members' states, and return it."""

    def ask():
        status = fedbeam_json("status", "--server", address, *flags)
        states = {member["name"]: member["state"] for member in status["members"]}
        return condition(states, status) and status

    return until(ask, "a status", every_s=0.2)


def test_a_root_shows_every_tier_and_its_exclusions_outlast_a_restart(start, ues, tmp_path):
    address = str(free_address())
    command = *SERVER, *ENDLESS, "--listen", address, "--ues", 2, "--out", tmp_path, "--resume"
    root = start(*command, "--name", "cloud")
    edge = start(*SERVER, "--parent", root.address, "--name", "roof", "--ues", 2)
    agents = [start("agent", "--server", edge.address, "--data", file) for file in ues[:2]]

    status = when(address, lambda _, status: any("score" in point for point in status["curve"]))
    assert status["troubles"] == []
    assert [(each["name"], each["parent"]) for each in status["servers"]] == [
        ("cloud", ""),
        ("roof", "cloud"),
    ]
    assert [(each["name"], each["server"], each["connected"]) for each in status["members"]] == [
        ("roof", "cloud", True),
        ("ue0", "roof", True),
        ("ue1", "roof", True),
    ]
    assert all(each["model"].startswith("round ") for each in status["members"])

    assert "Did you mean" in fedbeam("exclude", "ue11", "--server", address, status=2).stderr
    assert "Ask the root" in fedbeam("exclude", "ue1", "--server", edge.address, status=2).stderr
    assert fedbeam_json("exclude", "ue1", "--server", address) == {"excluded": ["ue1"]}
    edge.says("ue1 has left")
    root.process.kill()
    root.process.wait()
    root = start(*command, "--name", "cloud")
    root.says("roof has joined")
    when(address, lambda states, _: states == {"roof": "ok", "ue0": "ok", "ue1": "excluded"})
    assert edge.log.count("ue1 has joined") == edge.log.count("ue1 has left") == 1

    assert fedbeam_json("readmit", "ue1", "--server", address)["excluded"] == []
    until(lambda: edge.log.count("ue1 has joined") > 1)
    agents[0].process.send_signal(signal.SIGKILL)
    when(address, lambda states, _: states == {"roof": "ok", "ue0": "missing", "ue1": "ok"})
    shown = fedbeam("status", "--server", address).stdout
    assert shown.startswith("1 trouble; 1 of 2 UEs connected.\n\n- At roof: ue0 is missing. Last")


def test_only_operators_see_a_fleet_and_only_admins_change_that_of_a_job_server(
    start, pki, ues, tmp_path
):
    fedbeam("certs", "operator", "bob", "--dir", pki.root)
    flags = "--jobs", "--certs", pki / "cloud"
    opened = start(*SERVER, *flags, "--out", tmp_path / "open").address
    guarded = start(*SERVER, *flags, "--out", tmp_path / "guarded", "--admins", "bob").address
    start("agent", "--server", guarded, "--data", ues[0], "--certs", pki / "ue0")
    alice, bob = ("--certs", pki / "alice"), ("--certs", pki / "bob")

    status = when(guarded, lambda states, _: states == {"ue0": "ok"}, *bob)
    assert status["servers"][0]["activity"] == "waiting for a job"
    limited = fedbeam("status", "--server", guarded, *alice, "--json").stdout
    assert '"is_limited": true' in limited
    assert "ue0" not in limited
    assert not fedbeam_json("status", "--server", opened, *alice)["is_limited"]
    for address, cure in ((opened, "with --admins alice"), (guarded, "only its --admins")):
        assert cure in fedbeam("exclude", "ue0", "--server", address, *alice, status=2).stderr
    as_a_ue = Dialler(Address.parse(opened), CertsFolder(pki / "ue1", ["ue"]))
    with as_a_ue.connect() as channel:
        with pytest.raises(grpc.RpcError, match="only operators"):
            FleetServiceStub(channel).GetStatus(GetStatusRequest())
        with pytest.raises(grpc.RpcError, match="only edges"):
            next(FleetServiceStub(channel).Relay(iter([])))

    pki.revoke("ue0").replace(pki / "cloud" / "revoked.pem")
    status = when(guarded, lambda states, _: states == {"ue0": "refused"}, *bob)
    assert status["troubles"][0]["text"] == "ue0 was refused. Its certificate is revoked."
