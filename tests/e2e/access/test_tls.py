"""Who gets through to a real gRPC server, and what the others are told."""

import queue
import shutil
from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest
from services import free_address, until

from bs_server.auth import TlsAuth
from bs_server.health import check_health
from bs_server.transport import GrpcTransport
from fedbeam.errors import FedbeamError, InputError
from fedbeam.pki.credentials import CertsFolder, Identity, Pems
from fedbeam.settings.network import Address
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.limits import MAX_STREAMS_PER_DEVICE
from fedbeam.wire.serialization import METHOD


def folder(path):
    return path and CertsFolder(path, ["server", "edge", "ue", "operator"])


@pytest.fixture
def stack():
    with ExitStack() as open_things:
        yield open_things


@pytest.fixture
def serve(stack):
    def start(certs):
        tls = certs and TlsAuth(certs)
        return stack.enter_context(GrpcTransport(Address("127.0.0.1", 0), tls))

    return start


@pytest.fixture
def join(stack):
    def open_stream(channel):
        outbox = queue.SimpleQueue()
        outbox.put(b"first")
        stack.callback(outbox.put, None)
        stream = stack.enter_context(channel).stream_stream(METHOD)(iter(outbox.get, None), 60)
        stack.callback(stream.cancel)  # Also keeps it from being collected, which would end it.
        return stream

    return open_stream


def dial(server, path):
    return Dialler(server.address, folder(path))


def past_its_date(pki, name):
    """A folder as a device holds it that has been running since before the expiry."""
    certs = folder(pki / name)
    pki.renew(name, days=-0.1)
    pems = certs.current.pems._replace(certificate=(pki / name / "cert.pem").read_bytes())
    certs.current = replace(certs.current, pems=pems, expires_at=0)
    return certs


def test_events_carry_the_certificates_identity(pki, serve, join):
    server = serve(folder(pki / "cloud"))

    join(dial(server, pki / "edge0").open_channel())

    assert server.receive(60)[0].identity == Identity("edge0", "edge")


@pytest.mark.parametrize("name", ["cloud", "alice"])
def test_other_roles_may_check_health_but_not_join(pki, serve, join, name):
    server = serve(folder(pki / "cloud"))
    dialler = dial(server, pki / name)

    check_health(dialler, 60)
    with pytest.raises(InputError, match="only UEs and edges may join"):
        dialler.explain(join(dialler.open_channel()).exception())
    assert server.receive(0) == []


def test_health_waits_for_a_server_that_is_still_starting(start, tmp_path):
    address, attempts = free_address(), []

    class Early(Dialler):
        def connect(self, **options):
            attempts.append(None)
            if len(attempts) == 2:
                start("server", "--jobs", "--listen", address, "--out", tmp_path)
            return super().connect(**options)

    with pytest.raises(FedbeamError, match="nothing listens there"):
        check_health(Dialler(Address.parse(address)), 1)
    check_health(Early(Address.parse(address)), 120)

    assert len(attempts) >= 2


def test_a_client_that_trusts_the_server_still_needs_its_ca(pki, other_pki, serve, join):
    server = serve(folder(pki / "cloud"))
    trusted = (pki / "ca/ca.pem").read_bytes()
    foreign = folder(other_pki / "ue0").current.pems._replace(authority=trusted)

    for pems in (foreign, Pems(trusted, None, None), past_its_date(pki, "ue0").current.pems):
        credentials = grpc.ssl_channel_credentials(*pems)
        channel = grpc.secure_channel(
            str(server.address), credentials, [("grpc.enable_http_proxy", 0)]
        )
        assert join(channel).code() == grpc.StatusCode.UNAVAILABLE
    assert server.receive(0) == []


def test_a_fault_that_waiting_cannot_cure_ends_the_dialling(pki, other_pki, serve):
    pki.renew("edge0", hosts=["elsewhere.example"])
    shutil.copy(pki / "ca/revoked.pem", pki / "ue1")
    cases = {
        "not from the CA": (other_pki / "cloud", pki / "ue0"),
        "not for the host 127.0.0.1": (pki / "edge0", pki / "ue0"),
        "not that of a server": (pki / "ue1", pki / "ue0"),
        "has no certificate": (pki / "cloud", None),
        "does not use TLS": (None, pki / "ue0"),
    }
    for complaint, (servers, clients) in cases.items():
        with pytest.raises(InputError, match=complaint):
            check_health(dial(serve(folder(servers)), clients), 60)


def test_a_device_that_has_got_through_before_keeps_dialling(pki, other_pki, serve, join):
    dialler = dial(serve(folder(other_pki / "cloud")), pki / "ue0")
    dialler.explain(None, was_answered=True)

    assert "not from the CA" in dialler.explain(join(dialler.open_channel()).exception())


def test_an_expired_server_is_waited_for_and_renewed_without_a_restart(pki, serve):
    dialler = dial(serve(past_its_date(pki, "cloud")), pki / "ue0")
    with pytest.raises(FedbeamError, match="server's certificate has expired") as raised:
        check_health(dialler, 60)
    assert not isinstance(raised.value, InputError)

    pki.renew("cloud")

    check_health(dialler, 60)


def test_a_stream_ends_with_its_certificate_and_the_renewed_one_gets_in(pki, serve, join):
    server = serve(folder(pki / "cloud"))
    pki.renew("ue0", days=4 / 86400)
    dialler = dial(server, pki / "ue0")
    stream = join(dialler.open_channel())

    assert "'ue0' has expired" in dialler.explain(stream.exception())

    pki.renew("ue0")
    check_health(dialler, 60)


def test_revocation_closes_a_stream_whose_member_has_stopped_reading(pki, serve, join):
    server = serve(folder(pki / "cloud"))
    join(dial(server, pki / "ue0").open_channel())
    link = server.receive(60)[0].link
    server.send([(link, bytes(8 << 20))] * 8)

    pki.revoke("ue0")

    assert [(event.link, event.message) for event in server.receive(60)] == [(link, None)]


def test_one_certificate_holds_few_streams(pki, serve, join):
    server = serve(folder(pki / "cloud"))
    dialler, streams = dial(server, pki / "ue0"), []
    for _ in range(MAX_STREAMS_PER_DEVICE):
        streams.append(join(dialler.open_channel()))
        assert server.receive(60)[0].message == b"first"

    assert join(dialler.open_channel()).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    streams[0].cancel()
    until(lambda: server.receive(1))
    join(dialler.open_channel())
    assert server.receive(60)[0].message == b"first"
