"""Links that are slow, frozen, refused or behind a proxy."""

import base64
import queue
import socket
from contextlib import ExitStack, closing

import pytest
from relay import Relay
from services import until
from support import fedbeam

from bs_server.auth import TlsAuth
from bs_server.health import check_health
from bs_server.transport import GrpcTransport
from fedbeam.errors import FedbeamError, InputError
from fedbeam.pki import curve
from fedbeam.pki.authority import open_authority
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.network import Address
from fedbeam.wire import limits
from fedbeam.wire.grpc_client import Dialler
from fedbeam.wire.optimizer_link import OptimizerLink
from fedbeam.wire.serialization import METHOD
from fedbeam.wire.v1 import tuning_pb2

BYTES_PER_S = 32_000
THREE_SECONDS_WORTH = bytes(3 * BYTES_PER_S)


@pytest.fixture(autouse=True)
def no_exempt_hosts(monkeypatch):
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def slow_link(monkeypatch):
    """Yield a server, a stream to it at 256 kbit/s, its outbox and the link between them.

    gRPC's timers are cut to close a link after 2 s of silence, and heartbeats to 0.05 s.
    """
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.05)
    quick = {
        "grpc.keepalive_time_ms": 1500,
        "grpc.http2.ping_timeout_ms": 500,
        "grpc.http2.min_ping_interval_without_data_ms": 100,
    }
    for name in ("SERVER_OPTIONS", "CLIENT_OPTIONS"):
        options = [(key, quick.get(key, value)) for key, value in getattr(limits, name)]
        monkeypatch.setattr(limits, name, options)
    with ExitStack() as stack:
        server = stack.enter_context(GrpcTransport(Address("127.0.0.1", 0)))
        link = stack.enter_context(Relay(server.address.port, BYTES_PER_S))
        channel = stack.enter_context(Dialler(Address("127.0.0.1", link.port)).open_channel())
        outbox = queue.SimpleQueue()
        stack.callback(outbox.put, None)
        outbox.put(b"hello")
        yield server, channel.stream_stream(METHOD)(iter(outbox.get, None), 100), outbox, link


def test_a_link_stays_up_while_a_message_outlasts_the_ping_timeout(slow_link):
    server, stream, outbox, _ = slow_link

    server.send([(server.receive(60)[0].link, THREE_SECONDS_WORTH)])
    assert next(stream) == THREE_SECONDS_WORTH
    outbox.put(THREE_SECONDS_WORTH)
    assert [event.message for event in server.receive(60)] == [THREE_SECONDS_WORTH]

    assert stream.is_active()


def test_both_ends_notice_a_frozen_link(slow_link):
    server, stream, _, link = slow_link
    server.receive(60)

    link.is_frozen = True

    assert [event.message for event in server.receive(60)] == [None]
    assert stream.code().name == "UNAVAILABLE"


def test_a_proxy_is_used_when_asked_for_and_never_unasked(pki, monkeypatch):
    tls, certs = TlsAuth(CertsFolder(pki / "cloud", ["server"])), CertsFolder(pki / "ue0", ["ue"])
    with GrpcTransport(Address("127.0.0.1", 0), tls) as server, Relay() as proxy:
        url = f"http://ann:secret@127.0.0.1:{proxy.port}"
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, url)

        check_health(Dialler(server.address, certs), 60)
        assert proxy.requests == []
        fedbeam("health", "--server", server.address, "--certs", certs.path, "--proxy", url)
        (request,) = proxy.requests
        assert request.startswith(f"CONNECT {server.address} ")
        assert base64.b64encode(b"ann:secret").decode() in request

        elsewhere = Address("localhost", server.address.port)
        with pytest.raises(InputError, match="not for the host localhost"):
            check_health(Dialler(elsewhere, certs, proxy=url), 60)
    with pytest.raises(FedbeamError, match="through the proxy, nothing listens there"):
        check_health(Dialler(server.address, certs, proxy=url), 0.4)
    with pytest.raises(InputError, match="--proxy needs --certs"):
        Dialler(server.address, proxy=url)


def test_an_agent_an_edge_and_an_operator_dial_through_a_proxy(pki, start, small_cell, tmp_path):
    serve = "server", "--listen", "127.0.0.1:0", "--certs"
    with Relay() as proxy:
        via = "--proxy", f"127.0.0.1:{proxy.port}"
        cloud = start(*serve, pki / "cloud", "--jobs", "--out", tmp_path / "jobs").address
        edge = start(*serve, pki / "edge0", "--jobs", "--parent", cloud, *via).address
        start("agent", "--server", edge, "--certs", pki / "ue0", "--data", small_cell, *via)
        until(lambda: {request.split()[1] for request in proxy.requests} == {cloud, edge})

    with Relay() as proxy:
        via = "--proxy", f"127.0.0.1:{proxy.port}"
        fedbeam("job", "list", "--server", cloud, "--certs", pki / "alice", *via)
        assert len(proxy.requests) == 1


def test_a_server_that_its_optimizer_refused_gets_in_once_its_key_is_listed(pki, start):
    with open_authority(pki.root) as authority:
        curve.add_clients(authority, "tuner", ["cloud", "edge0"])
    key = (pki / "tuner/clients/cloud.key").rename(pki / "cloud.key")
    optimizer = start("optimizer", "--listen", "127.0.0.1:0", "--certs", pki / "tuner")
    ping = tuning_pb2.OptimizerRequest(ping=tuning_pb2.OptimizerPing())

    with closing(OptimizerLink(optimizer.address, pki / "cloud", 1)) as link:
        until(lambda: link.ask(ping, 0.1) is None and "Refused the key" in optimizer.log)
        link.failed()
        key.rename(pki / "tuner/clients/cloud.key")

        until(link.is_worth_asking)
        assert link.ask(ping, 60).HasField("pong")


def test_failed_handshakes_stay_out_of_a_servers_log(pki, other_pki, start, tmp_path, monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    flags = "--listen", "127.0.0.1:0", "--certs", pki / "cloud", "--out", tmp_path / "jobs"
    server = start("server", "--jobs", *flags)
    address = Address.parse(server.address)

    with socket.create_connection(address) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        plain.recv(1)
    with pytest.raises(InputError, match="not from the CA"):
        check_health(Dialler(address, CertsFolder(other_pki / "ue0", ["ue"])), 60)
    check_health(Dialler(address, CertsFolder(pki / "ue0", ["ue"])), 60)

    assert ".cc:" not in server.log
