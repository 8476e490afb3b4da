"""Without keys, links and files are for their owner alone."""

import os
import queue
import socket
import stat
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import grpc
import psutil
import pytest
import relay
import zmq
from support import fedbeam

from bs_server.health import check_health
from bs_server.transport import GrpcTransport
from fedbeam.errors import InputError
from fedbeam.run.bundles import check_can_obtain
from fedbeam.settings.network import Address
from fedbeam.wire import loopback
from fedbeam.wire.grpc_client import Dialler, NotDialledError, take_part
from fedbeam.wire.optimizer_link import OptimizerLink
from fedbeam.wire.serialization import METHOD
from fedbeam.wire.v1 import federation_pb2, fleet_pb2, jobs_pb2, tuning_pb2

PING = tuning_pb2.OptimizerRequest(ping=tuning_pb2.OptimizerPing())


@pytest.fixture(params=["sock_diag", "tables", "windows"])
def either_source(request, monkeypatch):
    if request.param == "tables":
        monkeypatch.setattr(loopback, "_has_sock_diag", lambda: False)
    if request.param == "windows":
        monkeypatch.setattr(loopback, "sys", SimpleNamespace(platform="win32"))


def plain_channel(address):
    return grpc.insecure_channel(str(address), [("grpc.enable_http_proxy", 0)])


class Hello:
    """A member that has nothing to say but hello."""

    is_finished = needs_tending = False

    def hello(self):
        return b"hello"

    def respond(self, received):
        pytest.fail("followed an order")

    def idle(self):
        pass


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost"])
def test_only_the_owner_may_join_but_anyone_may_check_health(as_another_user, either_source, host):
    with GrpcTransport(Address(host, 0)) as server, plain_channel(server.address) as own:
        if host != "127.0.0.2":
            with plain_channel(stranger := as_another_user(server.address)) as channel:
                refused = channel.stream_stream(METHOD)(iter([b"stranger"]), 60)
                assert refused.code() == grpc.StatusCode.PERMISSION_DENIED
            check_health(Dialler(stranger), 60)

        _stream = own.stream_stream(METHOD)(iter([b"owner"]), 60)
        assert server.receive(60)[0].message == b"owner"


def test_another_user_can_call_no_method_of_a_job_server(as_another_user, start, tmp_path):
    server = start("server", "--jobs", "--listen", "127.0.0.1:0", "--out", tmp_path / "jobs")
    services = [
        jobs_pb2.DESCRIPTOR.services_by_name["JobService"],
        fleet_pb2.DESCRIPTOR.services_by_name["FleetService"],
    ]

    with plain_channel(as_another_user(server.address)) as channel:
        for method in (method for service in services for method in service.methods):
            call = channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")(
                b"", 60
            )
            with pytest.raises(grpc.RpcError):
                next(call)
            assert call.code() == grpc.StatusCode.PERMISSION_DENIED, method.name
    fedbeam("job", "list", "--server", server.address)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_agent_tells_another_users_server_nothing(as_another_user, either_source, host):
    with GrpcTransport(Address("127.0.0.1", 0)) as server:
        dialler = Dialler(Address(host, as_another_user(server.address).port))

        with pytest.raises(InputError, match="it is another user's"):
            take_part(dialler, Hello())
        assert server.receive(0) == []


def test_on_macos_a_socket_that_is_not_shown_is_not_trusted(as_another_user, monkeypatch):
    def own_sockets(process, kind, listed=psutil.Process.net_connections):
        if process.uids().effective != os.geteuid():
            raise psutil.AccessDenied
        return listed(process, kind)

    monkeypatch.setattr(loopback, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(psutil, "net_connections", Mock(side_effect=psutil.AccessDenied))
    monkeypatch.setattr(psutil.Process, "net_connections", own_sockets)
    with GrpcTransport(Address("127.0.0.1", 0)) as server:
        with plain_channel(stranger := as_another_user(server.address)) as channel:
            refused = channel.stream_stream(METHOD)(iter([b"stranger"]), 60)
            assert "no open socket of this user" in refused.details()
        with pytest.raises(NotDialledError):
            Dialler(stranger).connect()

        with Dialler(server.address).connect() as own:
            _stream = own.stream_stream(METHOD)(iter([b"owner"]), 60)
            assert server.receive(60)[0].message == b"owner"


def test_an_agent_follows_no_order_if_the_port_changed_hands_as_it_dialled(monkeypatch):
    owners = iter([os.geteuid(), relay.NOBODY, relay.NOBODY])
    monkeypatch.setattr(loopback, "listener", lambda _: loopback.TcpSocket(next(owners), 1, True))
    order = federation_pb2.JoinResponse(setup=federation_pb2.Setup()).SerializeToString()
    errors = queue.SimpleQueue()

    def dial():
        try:
            take_part(dialler, Hello())
        except BaseException as error:
            errors.put(error)

    with GrpcTransport(Address("127.0.0.1", 0)) as server:
        dialler = Dialler(server.address)
        threading.Thread(target=dial, daemon=True).start()
        server.send([(server.receive(60)[0].link, order)])

        assert "it is another user's" in str(errors.get(timeout=60))


def test_a_closed_socket_is_nobodys(either_source):
    """The kernel lists it as root's, so a stranger could send a request and close at once."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with server.accept()[0] as accepted:
            assert loopback.is_own_connection(accepted.fileno())
            client.close()
            assert not loopback.is_own_connection(accepted.fileno())


def test_an_optimizer_and_its_servers_trust_only_their_own_user(as_another_user, start, caplog):
    optimizer = start("optimizer", "--listen", "127.0.0.1:0").address
    strangers = f"tcp://{as_another_user(optimizer)}"

    with zmq.Context() as context, context.socket(zmq.REQ) as client:
        client.linger, client.rcvtimeo = 0, 60_000
        client.connect(strangers)
        client.send(PING.SerializeToString())
        assert (
            "only its own user" in tuning_pb2.OptimizerReply.FromString(client.recv()).error.message
        )

    wary, own = OptimizerLink(strangers, None, 1), OptimizerLink(optimizer, None, 1)
    while "not this user's" not in caplog.text:
        assert wary.ask(PING, 0.3) is None
    assert own.ask(PING, 60).HasField("pong")
    wary.close()
    own.close()


def open_to_others(folder):
    """Return what another user could read: files and folders that no private folder hides."""
    if not folder.stat().st_mode & 0o077:
        return []
    inside = folder.iterdir() if folder.is_dir() else ()
    return [folder, *(path for entry in inside for path in open_to_others(entry))]


def test_runs_are_private_and_an_old_one_becomes_so(small_cell, tmp_path):
    tmp_path.chmod(0o755)
    train = "train", "--in-process", "--data", small_cell, "--rounds", 1, "--no-report"
    fedbeam(*train, cwd=tmp_path, umask=0)
    (tmp_path / "empty").mkdir(0o755)
    fedbeam(*train, "--out", "empty", cwd=tmp_path, umask=0)
    assert open_to_others(tmp_path) == [tmp_path]

    (tmp_path / "empty").chmod(0o755)
    fedbeam("train", "--resume", "--out", "empty", cwd=tmp_path, umask=0)

    assert open_to_others(tmp_path) == [tmp_path]


def test_an_old_bundle_cache_becomes_private(tmp_path, monkeypatch):
    monkeypatch.delenv("FEDBEAM_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "fedbeam").mkdir(0o755)
    check_can_obtain()
    assert open_to_others(tmp_path / "fedbeam") == []


def test_a_folder_with_other_files_keeps_its_mode_and_ours_are_private_in_it(small_cell, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch(0o600)

    fedbeam("train", "--in-process", "--data", small_cell, "--out", tmp_path, status=2)
    fedbeam("data", "generate", "--array", 4, "--out", tmp_path / "rows.npz", umask=0)
    fedbeam("data", "split", small_cell, "--out", tmp_path / "new" / "ues", umask=0)

    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    assert open_to_others(tmp_path) == [tmp_path]
