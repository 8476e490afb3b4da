"""What a job leaves on the server's disk, and what `fetch` writes on the owner's."""

import pytest

from fedbeam.errors import FedbeamError, InputError
from fedbeam.run.jobs.store import Job, JobStore
from fedbeam.run.jobs.transfer import pieces_of, receive_run
from fedbeam.wire.jobs.calls import Call
from fedbeam.wire.v1 import federation_pb2, jobs_pb2

JOB = Job(
    **{"owner": "alice", "model": "mlp", "is_custom": False, "settings": {}, "rounds": 1},
    **{"submitted_at": 1, "due_at": 1, "repeat": 1, "every_s": 0},
)


def piece(path):
    return jobs_pb2.FetchJobResponse(path=str(path), content=b"{}")


def test_a_run_arrives_byte_for_byte(tmp_path):
    files = {"summary.json": b'{"a": 1}', "empty": b"", "checkpoints/r.npz": b"abc" * 10**6}
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "run" / name).write_bytes(content)

    summary = receive_run(pieces_of(tmp_path / "run"), tmp_path / "out")

    assert summary == {"a": 1, "out": str(tmp_path / "out")}
    assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
    with pytest.raises(InputError, match="not an empty folder"):
        receive_run(pieces_of(tmp_path / "run"), tmp_path / "out")
    assert (tmp_path / "out/summary.json").exists()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{}/x", "a/..", "", "x\n", "..\\x"])
def test_fetch_writes_nothing_outside_its_folder_and_leaves_no_half(tmp_path, name):
    with pytest.raises(FedbeamError, match="invalid name"):
        receive_run([piece("a/b"), piece(name.format(tmp_path))], tmp_path / "out")

    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_an_agent_refuses_a_job_id_that_is_a_path():
    with pytest.raises(InputError, match="invalid id"):
        Call.read(federation_pb2.Call(ticket="t", job="../other"))


def test_a_restart_queues_what_ran_keeps_what_ended_and_passes_over_damage(tmp_path):
    store = JobStore(tmp_path)
    running, cancelled, damaged = (store.add(JOB, b"").id for _ in range(3))
    store.update(running, state="running")
    store.update(cancelled, state="cancelled")
    store.update(cancelled, state="done")
    (tmp_path / damaged / "job.json").write_text("{")

    states = {job.id: job.state for job in JobStore(tmp_path).all()}

    assert states == {running: "queued", cancelled: "cancelled"}
