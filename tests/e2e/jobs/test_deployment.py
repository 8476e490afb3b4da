"""Three tiers under TLS, with torch nowhere but at the submitter."""

import json
import os
import subprocess
import sys

import grpc
import numpy as np
import onnxruntime
import pytest
from services import Hold, logged_rounds, until
from support import ROOT, program

from fedbeam.errors import InputError
from fedbeam.jobs.operator import Operator
from fedbeam.pki.authority import open_authority
from fedbeam.pki.credentials import CertsFolder
from fedbeam.settings.network import OperatorSettings
from fedbeam.wire.v1 import jobs_pb2

SERVICE = "fedbeam.wire.v1.JobService"

PLAIN = "--plain-updates"  # No submitter here is served by three UEs.


@pytest.fixture(scope="module")
def certs(shared_site):
    with open_authority(root := shared_site.folder / "certs", create_for_days=30) as authority:
        authority.issue(["cloud"], "server", ["127.0.0.1"], 20)
        authority.issue(["edge"], "edge", ["127.0.0.1"], 20)
        authority.issue(["ue0", "ue1", "ue2", "ue3"], "ue", [], 20)
        authority.issue(["alice", "bob", "carol", "local"], "operator", [], 20)
    return root


@pytest.fixture(scope="module")
def no_torch(shared_site):
    """An environment in which torch cannot be imported, and no compiled model is cached."""
    (folder := shared_site.folder / "no_torch").mkdir()
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "FEDBEAM_CACHE": str(folder)}
    tried = subprocess.run([sys.executable, "-c", "import torch"], env=environment, stderr=-1)
    assert b"ModuleNotFoundError" in tried.stderr
    return environment


@pytest.fixture(scope="module")
def hold(shared_site):
    return Hold(shared_site.folder / "hold")


@pytest.fixture(scope="module")
def site(shared_site, certs, no_torch, ues, hold):
    """The edge is not told of jobs. ue0 lists alice and bob, ue2 only bob, and ue3 nobody."""
    site = shared_site
    site.certs = certs / "alice"
    site.cloud = site.serve("--certs", certs / "cloud", PLAIN, env=hold.env(no_torch))
    at_edge = "--listen", "127.0.0.1:0", "--parent", site.address, "--certs", certs / "edge"
    edge = site.start("server", *at_edge, env=no_torch)

    def add_agent(data, *consent):
        own = "--data", data, "--certs", certs / data.stem, "--out", site.folder / data.stem
        site.start("agent", "--server", edge.address, *own, PLAIN, *consent, env=no_torch)

    site.add_agent = add_agent
    add_agent(ues[0], "--submitters", "alice,bob")
    add_agent(ues[2], "--submitters", "bob")
    add_agent(ues[3])
    site.await_ues(3)
    return site


@pytest.fixture(scope="module")
def job(site, certs, no_torch, ues, hold):
    """Its id, once it is done. The server was killed while it ran, and `watch` has sat that out."""
    own_model, own_loss = ROOT / "examples/own_model.py:build", ROOT / "examples/own_loss.py"
    hold.after_round(10)
    job_id = site.submit(
        model=str(own_model), loss=str(own_loss), rounds=300, ues=2, keep=0.5, report=True
    )
    watch = site.start("job", "watch", job_id, *site.flags)
    run = site.folder / "jobs" / job_id / "run-1"
    watch.says("Queued. It needs 2 UEs")
    site.add_agent(ues[1], "--submitters", "alice")
    until(lambda: len(logged_rounds(run)) > 5)
    site.cloud.process.kill()
    site.cloud.process.wait()
    site.serve("--certs", certs / "cloud", PLAIN, env=no_torch).says("Resuming after round")
    assert watch.result()["state"] == "done"
    return job_id


def operator(site, folder):
    return Operator(OperatorSettings.parse({"server": site.address, "certs": folder}))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def call(site, folder, method, request):
    """Return the status of a call that is made without the command line's own checks."""
    keys = CertsFolder(folder, ["ue", "edge", "server", "operator"]).current.pems
    with grpc.secure_channel(site.address, grpc.ssl_channel_credentials(*keys)) as channel:
        replies = channel.unary_stream(f"/{SERVICE}/{method}")(request.SerializeToString())
        return replies.code()


def test_an_own_model_comes_back_as_working_onnx_across_a_restart(site, job, ues):
    summary = site.job("fetch", job, "--out", out := site.folder / "fetched")

    assert (summary["model"], summary["ues"]) == ("custom", 2)
    assert f"<h1>job {job}, run 1</h1>" in (out / "report.html").read_text()
    assert [line["round"] for line in logged_rounds(out)] == list(range(1, 301))
    assert summary["backhaul_up_bytes"] > 0
    channels = np.load(ues[0])["h"].reshape(500, 16)
    inputs = np.stack([channels.real, channels.imag], axis=-1).astype(np.float32)
    (beams,) = onnxruntime.InferenceSession(out / "model.onnx").run(["beam"], {"channel": inputs})
    gains = np.abs(channels @ np.load(out / "codebook.npy").conj().T) ** 2
    assert np.mean(gains[np.arange(500), beams] / gains.max(axis=1)) > 0.9
    assert (site.folder / "ue1/model.onnx").read_bytes() == (out / "model.onnx").read_bytes()
    assert not (site.folder / "ue2/jobs" / job).exists()
    assert b"edge" in (site.folder / "jobs" / job / "run-1/members.jsonl").read_bytes()
    assert not [path for path in out.rglob("*") if "members" in path.name]


@pytest.mark.parametrize("name", ["carol", "local"])
def test_an_operator_on_no_list_gets_no_gradient_even_of_a_built_in_model(site, certs, name):
    """One row's gradient of the first layer is that row's channel."""
    one_row = {"model": "mlp", "participants": 1, "batch_size": 1, "rounds": 1, "bits": 32}
    job_id = site.submit(certs=certs / name, patience_s=0.01, **one_row)

    *_, job = operator(site, certs / name).watch(job_id)

    assert (job.state, job.round) == ("failed", 0)
    assert f"--submitters lists {name} on 0" in job.reason
    assert not list(site.folder.glob(f"ue*/jobs/{job_id}"))


def test_a_second_submitter_is_served_by_those_who_list_it_and_replaces_nothing(site, certs, job):
    alices = files_in(site.folder / "ue0")
    assert {"model.onnx", "ue0.remainder.npz"} <= {path.name for path in alices}

    job_id = site.submit(certs=certs / "bob", rounds=2, keep=0.5)

    assert site.summary(job_id)["ues"] == 2
    assert not site.state(job_id).is_custom
    assert site.state(job_id).round_json == ""
    served = {path.parents[1].name for path in site.folder.glob(f"ue*/jobs/{job_id}")}
    assert served == {"ue0", "ue2"}
    assert alices.items() <= files_in(site.folder / "ue0").items()
    bobs = (site.folder / "jobs" / job_id / "run-1/model.onnx").read_bytes()
    assert (site.folder / "ue0/submitters/bob/model.onnx").read_bytes() == bobs


@pytest.mark.parametrize("name", ["ue0", "edge", "cloud"])
def test_only_an_operators_certificate_can_submit(site, certs, job, name):
    bundle = (site.folder / "jobs" / job / "model.bundle").read_bytes()
    before = len(site.operator.jobs())

    status = call(site, certs / name, "SubmitJob", jobs_pb2.SubmitJobRequest(bundle=bundle))

    assert status == grpc.StatusCode.PERMISSION_DENIED
    assert len(site.operator.jobs()) == before


def test_only_the_owner_can_cancel_or_fetch(site, certs, job, tmp_path):
    bob = operator(site, certs / "bob")

    with pytest.raises(InputError, match="belongs to alice"):
        bob.cancel(job)
    with pytest.raises(InputError, match="belongs to alice"):
        bob.fetch(job, None, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_revoked_operator_is_shut_out(site, certs):
    with open_authority(certs) as authority:
        authority.revoke(["carol"])

    with pytest.raises(InputError, match="'carol' is revoked"):
        operator(site, certs / "carol").jobs()


def test_grpcurl_lists_the_jobs(site, job):
    files = {"-cacert": "ca.pem", "-cert": "cert.pem", "-key": "key.pem"}
    keys = [f"{flag}={site.certs / name}" for flag, name in files.items()]
    grpcurl = program("grpcurl"), *keys, site.address

    listed = json.loads(subprocess.check_output([*grpcurl, f"{SERVICE}/ListJobs"]))

    assert {"id": job, "owner": "alice", "state": "done"}.items() <= listed["jobs"][0].items()
    assert b"rpc SubmitJob" in subprocess.check_output([*grpcurl, "describe"])
