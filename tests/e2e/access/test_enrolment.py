"""Devices that enrol and renew at a real `fedbeam certs serve`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import pytest
from relay import Relay
from services import Service, free_address, logged_rounds, until
from support import PATIENT, SERVER, fedbeam

from fedbeam.errors import TransientError
from fedbeam.pki.credentials import CertsFolder, held_certificate
from fedbeam.wire import enrolment
from fedbeam.wire.v1.enrolment_pb2 import CertifyRequest

DAY_S = 86_400


class Ca:
    def __init__(self, root, *flags):
        self.root = root
        self.run("init")
        self.fingerprint = self.run("fingerprint")
        self.service = Service(["certs", "serve", "--dir", root, "--listen", "127.0.0.1:0", *flags])

    def run(self, *words):
        return fedbeam("certs", *words, "--dir", self.root).stdout.strip()

    def enrol(self, folder, *flags, **options):
        trust = "--ca", self.service.address, "--fingerprint", self.fingerprint
        return fedbeam("certs", "enrol", *trust, "--certs", folder, *flags, **options).stderr

    def age(self, folder, days):
        """Give a device a certificate of 90 days that was signed this many days ago."""
        with mock.patch("time.time", return_value=time.time() - days * DAY_S):
            self.run("renew", folder.name, "--days", 90)
        (self.root / folder.name / "cert.pem").replace(folder / "cert.pem")


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    made = Ca(tmp_path_factory.mktemp("ca"))
    yield made
    made.service.process.terminate()
    made.service.result()
    made.service.end()


def test_a_fleet_enrols_and_in_mid_run_renews_and_hears_of_a_revocation(ca, start, ues, tmp_path):
    names, out = ["ue0", "ue1", "ue2", "ue3"], tmp_path / "run"
    ca.run("token", *names, "--out", tmp_path)
    for name, role in (("cloud", "server"), ("edge", "edge")):
        ca.run("token", name, "--role", role, "--hosts", "127.0.0.1", "--out", tmp_path)
    folders = [tmp_path / name for name in ("cloud", "edge", *names)]
    for folder in folders:
        ca.enrol(folder, "--token-file", folder.with_suffix(".token"))
    keys = [(folder / "key.pem").read_bytes() for folder in folders]
    run = "--ues", 4, "--rounds", 10**6, "--out", out, *PATIENT
    cloud = start(*SERVER, "--certs", folders[0], *run)
    edge = start(*SERVER, "--certs", folders[1], "--parent", cloud.address, "--ues", 4)
    agents = [
        start("agent", "--server", edge.address, "--certs", folder, "--data", rows)
        for folder, rows in zip(folders[2:], ues, strict=True)
    ]
    until(lambda: logged_rounds(out))

    for folder in folders:
        ca.age(folder, days=46)

    until(lambda: all(time.time() < held_certificate(each).renews_at for each in folders))
    until(lambda: all(edge.log.count(f"{name} has joined") > 1 for name in names))
    num_rounds = len(logged_rounds(out))
    until(lambda: len(logged_rounds(out)) > num_rounds + 3)
    assert [(folder / "key.pem").read_bytes() for folder in folders] == keys
    assert "Regrouping" not in edge.log
    for folder in folders[2:]:
        team = json.loads((folder / "teams.json").read_text())
        assert (team["used"], team["changed_at"]) == (names, [])

    ca.run("revoke", "ue0")
    ca.age(folders[0], days=46)  # Or the root would take up to a minute to ask.

    assert "'ue0' is revoked" in agents[0].result(status=2)["error"]
    assert "is revoked" in ca.enrol(folders[2], status=2)
    assert not list(ca.root.rglob("key.pem"))
    for token in tmp_path.glob("*.token"):
        assert token.read_text().strip() not in ca.service.log


def test_a_lost_reply_is_made_up_for_and_enrolling_again_needs_no_token_or_ca(ca, tmp_path):
    (token := tmp_path / "token").write_text(ca.run("token", "lossy"), encoding="utf-16")
    folder, call, replies = tmp_path / "device", enrolment._call, []

    def lose_the_first(*arguments):
        replies.append(call(*arguments))
        if len(replies) == 1:
            raise TransientError("The link broke.")
        return replies[-1]

    with Relay() as proxy, mock.patch.object(enrolment, "_call", lose_the_first):
        flags = "--token-file", token, "--proxy", f"127.0.0.1:{proxy.port}"
        with mock.patch.dict("os.environ", no_proxy="", no_grpc_proxy=""):
            ca.enrol(folder, *flags)
    token.unlink()

    assert replies[0] == replies[1]
    assert len(proxy.requests) == 4
    assert "enrolled already" in ca.enrol(folder, *flags)
    assert CertsFolder(folder, ["ue"]).name == "lossy"


def test_a_copied_folder_can_enrol_and_an_expired_one_fetches_its_renewal(ca, tmp_path):
    ca.run("operator", "alice")
    folder = (ca.root / "alice").rename(tmp_path / "alice")
    fedbeam("certs", "enrol", "--ca", ca.service.address, "--certs", folder)
    ca.age(folder, days=91)
    listing = "job", "list", "--server", free_address(), "--certs", folder

    # Each has a process of its own, which ends the thread that renews.
    assert "certs renew alice" in fedbeam(*listing, status=2, input="").stderr
    ca.run("renew", "alice")
    assert "nothing listens" in fedbeam(*listing, status=1, input="").stderr


def test_a_token_goes_neither_to_another_ca_nor_to_a_server_of_the_same_ca(ca, tmp_path):
    token, folder, heard = ca.run("token", "wary"), tmp_path / "device", []
    ca.run("server", "curious", "--hosts", "127.0.0.1")
    authority, key, own = CertsFolder(
        (ca.root / "curious").rename(tmp_path / "curious"), ["server"]
    ).current.pems

    class Listener(grpc.GenericRpcHandler):
        def service(self, details):
            heard.append(details)

    server = grpc.server(ThreadPoolExecutor(1), [Listener()])
    credentials = grpc.ssl_server_credentials([(key, own + authority)])
    elsewhere = f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    server.start()
    flags = "--token", token, "--timeout-s", 0

    assert "sent nothing" in ca.enrol(folder, *flags, "--fingerprint", "0" * 64, status=2)
    assert not folder.exists()
    assert "not the CA's own service" in ca.enrol(folder, *flags, "--ca", elsewhere, status=1)
    server.stop(0)
    assert heard == []
    ca.enrol(folder, "--token-file", "-", input=token)


def test_requests_are_limited_in_size_and_rate(tmp_path):
    ca = Ca(tmp_path / "ca", "--max-requests", 1)
    try:
        where = enrolment.Enrolment(ca=ca.service.address, fingerprint=ca.fingerprint)
        large = CertifyRequest(certificate=bytes(20_000))
        with pytest.raises(TransientError, match="larger than max"):
            enrolment._call(where, (ca.root / "ca/ca.pem").read_bytes(), large)

        assert "needs a token" in ca.enrol(tmp_path / "device", status=2)
        assert "too often" in ca.enrol(tmp_path / "device", "--timeout-s", 0, status=1)
    finally:
        ca.service.end()
