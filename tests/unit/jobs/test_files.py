"""What a job leaves on the disks of the server and of its owner."""

import json

import pytest

from bs_server.jobs.admission import admit
from bs_server.jobs.runs import owners_copy
from bs_server.jobs.store import Job, JobStore
from fedbeam.errors import FedbeamError, InputError
from fedbeam.jobs.calls import Call
from fedbeam.jobs.operator import receive_files
from fedbeam.settings.commands import JOB_KEYS, SubmitSettings
from fedbeam.settings.training import PLUGIN_KEYS
from fedbeam.wire.v1 import federation_pb2, jobs_pb2

JOB = Job(
    **{"owner": "alice", "model": "mlp", "is_custom": False, "settings": {}, "rounds": 1},
    **{"submitted_at": 1, "due_at": 1, "repeat": 1, "every_s": 0},
)


def piece(path, content=b"{}"):
    return jobs_pb2.FetchJobResponse(path=str(path), content=content)


def test_the_owner_gets_the_model_and_the_sums_and_no_ues_name(tmp_path):
    sums = {"model.onnx": b"abc" * 10**6, "codebook.npy": b"1", "rounds.jsonl": b"2"}
    named = ["members.jsonl", "report.html", "figures/members.csv", "checkpoints/round-1.npz"]
    summary = {"summary.json": json.dumps({"ues": 2, "missing_ues": ["ue7", "ue9"]}).encode()}
    for name, content in (sums | dict.fromkeys(named, b"ue7") | summary).items():
        (path := tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    pieces = [piece(*each) for each in owners_copy(tmp_path / "run")]

    receive_files(pieces, out := tmp_path / "out")

    fetched = {path.name: path.read_bytes() for path in out.iterdir()}
    assert json.loads(fetched.pop("summary.json")) == {
        "ues": 2,
        "missing_ues": ["unnamed 1", "unnamed 2"],
    }
    assert fetched == sums
    with pytest.raises(InputError, match="not an empty folder"):
        receive_files(pieces, out)
    assert (out / "summary.json").exists()


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{}/x", "a/..", "", "x\n", "..\\x"])
def test_fetch_writes_nothing_outside_its_folder_and_leaves_no_half(tmp_path, name):
    with pytest.raises(FedbeamError, match="invalid name"):
        receive_files([piece("a/b"), piece(name.format(tmp_path))], tmp_path / "out")

    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_no_setting_of_a_job_can_name_a_file_or_code_on_the_server():
    """A new setting that takes free text must stay out of JOB_KEYS, unless it is harmless."""
    fields = SubmitSettings.model_json_schema()["properties"]

    def is_free_text(schema):
        inner = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
        is_text = schema.get("type") == "string" and not {"enum", "const"} & schema.keys()
        return is_text or any(map(is_free_text, inner))

    numbers_as_text = {"target", "options", "ue_speed", "ue_distance_m", "ue_power_w"}
    free = {key for key in JOB_KEYS if is_free_text(fields[key])}
    assert free == {*numbers_as_text, *PLUGIN_KEYS}


@pytest.mark.parametrize("key", PLUGIN_KEYS)
def test_a_job_gives_a_plug_in_by_its_name_and_never_by_its_file(key, tmp_path):
    (file := tmp_path / "mine.py").write_text("raise SystemExit('The server ran this file.')")

    with pytest.raises(InputError, match=f"--{key}"):
        admit("alice", b"", json.dumps({key: f"{file}:Mine"}))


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
