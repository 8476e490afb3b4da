"""Servers and agents take up the folders and the certificates of version 1."""

from pathlib import Path

import pytest
from support import fedbeam, fedbeam_json
from version1 import EXPECTED, assert_same_model, assert_same_run

pytestmark = pytest.mark.usefixtures("v1")


def test_a_stopped_server_resumes_under_the_stored_certificates_and_revocations(start):
    flags = "--listen", "127.0.0.1:0", "--certs", "certs/base", "--no-report"
    server = start("server", *flags, "--resume", "--out", "runs/served")

    def agent(name, data):
        flags = "--certs", f"certs/{name}", "--data", f"data/{data}.npz", "--plain-updates"
        return start("agent", "--server", server.address, *flags)

    assert "revoked" in agent("lost", "ue0").result(status=2)["error"]
    for each in [agent("ue0", "ue0"), agent("ue1", "ue1"), server]:
        each.result()

    assert_same_run("runs/served", EXPECTED["runs"]["served"])


def test_the_stored_authority_knows_its_devices_and_goes_on_signing():
    fedbeam("certs", "renew", "ue0")
    fedbeam("certs", "revoke", "ue1")

    listed = fedbeam("certs", "list").stdout.splitlines()

    def devices(word):
        return {Path(line.split(":")[0]).name for line in listed if word in line}

    assert devices(", revoked") == {"lost", "ue1"}
    assert devices("valid until") >= {"base", "edge0", "ue0", "alice"}


def test_a_job_server_finishes_the_stored_jobs_with_the_stored_agent(start):
    jobs = EXPECTED["jobs"]
    kept = Path("agent/jobs", jobs["done"]["job"]["job"], "model.onnx").read_bytes()
    server = start("server", "--jobs", "--listen", "127.0.0.1:0", "--out", "jobs")
    at = "--server", server.address
    start("agent", *at, "--data", "data/ue0.npz", "--submitters", "local", "--out", "agent")

    for name in ("repeating", "queued"):
        fedbeam("job", "watch", jobs[name]["job"]["job"], *at)
    listed = fedbeam_json("job", "list", *at)["jobs"]
    fedbeam("job", "fetch", jobs["done"]["job"]["job"], *at, "--out", "fetched")

    keys = "job", "owner", "state", "model", "is_custom", "runs", "accepted_run", "submitted_at"
    assert [[job[key] for key in keys] for job in listed] == [
        [expected["job"][key] for key in keys] for expected in jobs.values()
    ]
    assert_same_run("fetched", jobs["done"])
    for name, run in (("repeating", "run-3"), ("queued", "run-1")):
        assert_same_run(Path("jobs", jobs[name]["job"]["job"], run), jobs[name])
    assert kept in [model.read_bytes() for model in Path("agent").rglob("model.onnx")]


def test_the_model_that_an_agent_has_kept_opens():
    done = EXPECTED["jobs"]["done"]

    assert_same_model(Path("agent/jobs", done["job"]["job"]), done)
