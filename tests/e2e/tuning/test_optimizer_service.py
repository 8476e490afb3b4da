"""The optimizer as a process: its socket, its keys and its command line."""

import shutil
import signal
import subprocess

import pytest
import zmq
import zmq.auth
from support import fedbeam, program

from fedbeam.errors import InputError
from fedbeam.tuning.config import TunerConfig
from fedbeam.tuning.hyperparameters import Hyperparameters
from fedbeam.wire.optimizer_client import RemoteTunerClient
from fedbeam.wire.optimizer_link import check_dialling
from fedbeam.wire.v1 import tuning_pb2 as pb

CONFIG = TunerConfig(start=Hyperparameters(4, 2))
PING = pb.OptimizerRequest(request_id=7, ping={}).SerializeToString()


def exchange(endpoint, frames, kind=zmq.DEALER):
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(endpoint)
        socket.send_multipart(frames)
        return pb.OptimizerReply.FromString(socket.recv())


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([b""], "CODE_MALFORMED"),
        ([b"\xff\xff\xff"], "CODE_MALFORMED"),
        ([PING] * 50, "CODE_MALFORMED"),
        ([bytes(2 << 20)], "CODE_TOO_LARGE"),
    ],
)
def test_a_bad_message_gets_an_error_and_harms_no_run(optimizer, reports, frames, code):
    client = RemoteTunerClient(optimizer.endpoint, "bystander", CONFIG, timeout_s=30)
    assert exchange(optimizer.endpoint, frames).error.code == pb.OptimizerError.Code.Value(code)
    client.report(reports[0])
    client.close()
    assert optimizer.scrape("bystander")["fedbeam_rounds_total"] == 1


def test_a_req_socket_is_served_too(optimizer):
    assert exchange(optimizer.endpoint, [PING], zmq.REQ) == pb.OptimizerReply(request_id=7, pong={})


def test_promtool_accepts_the_metrics(optimizer, reports):
    name = 'a "quoted" \\ name, {ü}'
    client = RemoteTunerClient(optimizer.endpoint, name, CONFIG, timeout_s=30)
    client.report(reports[0])
    client.close()
    checker = [program("promtool"), "check", "metrics"]
    done = subprocess.run(checker, input=optimizer.text(), capture_output=True, text=True)

    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert optimizer.scrape(name)["fedbeam_accuracy"] == reports[0].accuracy


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(start_optimizer, number):
    optimizer = start_optimizer(listen="localhost:0")
    assert optimizer.stop(number).split(maxsplit=2)[2] == "The optimizer has stopped.\n"
    assert optimizer.process.returncode == 0


@pytest.fixture
def certs(tmp_path):
    """Folders for an optimizer, a client that it lists, and one that it does not."""
    for name in ("optimizer", "friend", "stranger"):
        (tmp_path / name).mkdir()
        zmq.auth.create_certificates(tmp_path / name, "curve")
        shutil.copy(tmp_path / "optimizer/curve.key", tmp_path / name / "optimizer.key")
    (tmp_path / "optimizer/clients").mkdir()
    shutil.copy(tmp_path / "friend/curve.key", tmp_path / "optimizer/clients/friend.key")
    return tmp_path


def test_only_listed_keys_are_served(start_optimizer, certs):
    optimizer = start_optimizer("--certs", certs / "optimizer")

    def is_served(folder, wait_s):
        client = RemoteTunerClient(
            optimizer.endpoint, "run", CONFIG, certs=folder, timeout_s=wait_s, startup_s=0
        )
        client.close()
        return client.is_current

    assert is_served(certs / "friend", 30)
    stranger = RemoteTunerClient(
        optimizer.endpoint, "run", CONFIG, certs=certs / "stranger", timeout_s=0.5, startup_s=0
    )
    next(line for line in optimizer.process.stderr if "Refused the key" in line)
    stranger.close()
    assert not stranger.is_current
    assert not is_served(None, 0.5)
    shutil.copy(certs / "stranger/curve.key", certs / "optimizer/clients/new.key")
    assert is_served(certs / "stranger", 30)
    assert optimizer.stop(signal.SIGTERM).count("Refused the key") == 0
    assert optimizer.process.returncode == 0


def test_going_beyond_loopback_needs_keys():
    assert "--certs" in fedbeam("optimizer", "--listen", "tcp://*:0", status=2).stderr
    with pytest.raises(InputError, match="--certs"):
        check_dialling("tcp://optimizer.invalid:5555", None)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("curve.key_secret", None),
        ("curve.key_secret", f'curve\n    public-key = "{"a" * 40}"\n'),
        ("clients/friend.key", None),
        ("clients/friend.key", 'curve\n    public-key = "short"\n'),
        ("clients/friend.key", "public-key\n"),
    ],
)
def test_missing_or_damaged_keys_are_explained(certs, path, text):
    damaged = certs / "optimizer" / path
    damaged.unlink() if text is None else damaged.write_text(text)
    flags = ["--listen", "127.0.0.1:0", "--certs", certs / "optimizer"]
    assert path.split("/")[0] in fedbeam("optimizer", *flags, status=2).stderr


def test_an_address_in_use_is_explained(optimizer):
    assert "in use" in fedbeam("optimizer", "--listen", optimizer.endpoint, status=1).stderr
    flags = ["--listen", "127.0.0.1:0", "--metrics", optimizer.metrics_url.split("/")[2]]
    assert "Cannot serve metrics" in fedbeam("optimizer", *flags, status=1).stderr


def test_a_file_at_the_ipc_path_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    fedbeam("optimizer", "--listen", "ipc://notes", status=2, cwd=tmp_path)
    assert (tmp_path / "notes").read_text() == "mine"
