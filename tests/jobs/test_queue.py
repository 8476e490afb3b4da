"""One server on loopback, whose agents must outlive every job of this file."""

import json
import re
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper
from services import until
from support import fedbeam, fedbeam_json

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import InputError

LONG = {"rounds": 10**6}


@pytest.fixture(scope="module")
def site(shared_site, ues):
    """Behind an edge: ue0, which runs custom models, and other data. At the root: ue1."""
    site, powers = shared_site, shared_site.folder / "powers.npz"
    np.savez(powers, power=np.random.default_rng(0).random((200, 12)))
    site.metrics = site.serve("--metrics", "127.0.0.1:0").says(r"Metrics are at (\S+)\n")
    edge = site.start("server", "--jobs", "--listen", "127.0.0.1:0", "--parent", site.address)
    consent = "--submitters", "someone,local", "--max-order-s", 6, "--max-memory-mb", 500
    site.agents = [
        site.start("agent", "--server", edge.address, "--data", ues[0], *consent),
        site.start("agent", "--server", site.address, "--data", ues[1]),
        site.start("agent", "--server", edge.address, "--data", powers, "--power-unit", "linear"),
    ]
    site.await_ues(3)
    yield site
    assert [agent.process.poll() for agent in site.agents] == [None] * 3


@pytest.fixture(scope="module")
def first(site):
    job_id = site.submit("--array", 16, "--rounds", 30)
    assert site.job("watch", job_id)["state"] == "done"
    return site.job("fetch", job_id, "--out", site.folder / "first")


@pytest.fixture(scope="module")
def built_in(site, first):
    return Bundle.from_bytes((site.folder / "first/model.bundle").read_bytes())


def submit(site, bundle, /, **settings):
    return site.operator.submit(bundle.to_bytes(), json.dumps({"rounds": 3} | settings))


def summary_of(site, job):
    assert site.outcome(job.id).state == "done", site.state(job.id).reason
    return json.loads((site.folder / "jobs" / job.id / "run-1/summary.json").read_text())


def burdened(bundle, side, num_products):
    """The same model, whose loss first takes powers of a square matrix that depends on it."""
    model = onnx.load_from_string(bundle.gradient_graph)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.array([side, side]), "square"))
    graph.node.append(helper.make_node("Expand", ["loss", "square"], ["m0"]))
    for n in range(num_products):
        graph.node.append(helper.make_node("MatMul", [f"m{n}", "m0"], [f"m{n + 1}"]))
    graph.output.append(helper.make_tensor_value_info(f"m{num_products}", 1, None))
    return replace(bundle, gradient_graph=model.SerializeToString())


def test_a_job_runs_on_the_agents_whose_data_fits(site, first, ues):
    assert (first["ues"], first["test"]["ues"]) == (2, 2)
    assert first["test"]["gain"] > 0.9 > first["untrained"]["gain"]
    assert len(fedbeam_json("predict", site.folder / "first", ues[2])["beams"]) == 500


def test_the_others_have_stayed_for_a_job_of_their_own(site, first):
    error = site.job("submit", status=2)["error"]
    sample = "--data", site.folder / "powers.npz", "--power-unit", "linear"
    job_id = site.submit(*sample, "--rounds", 3)

    assert "channels of 16 antennas at 2, powers of 12 beams at 1" in error
    summary = summary_of(site, site.state(job_id))
    assert (summary["model"], summary["ues"]) == ("probe", 1)


def test_a_plain_run_of_a_jobs_settings_gives_the_same_model(site, start, built_in, ues, tmp_path):
    job = submit(site, burdened(built_in, 2, 1), rounds=20, seed=5, bits=32)
    summary = site.job("fetch", site.outcome(job.id).id, "--out", tmp_path / "job")
    flags = "--config", tmp_path / "job/run.toml", "--out", tmp_path / "plain"
    server = start("server", "--listen", "127.0.0.1:0", *flags)
    edge = start("server", "--listen", "127.0.0.1:0", "--parent", server.address)
    start("agent", "--server", edge.address, "--data", ues[0])

    assert summary["parameters_sha256"] == server.result()["parameters_sha256"]


def test_a_graph_that_only_claims_to_be_built_in_needs_the_agents_consent(site, built_in):
    forged = burdened(built_in, 2, 1)
    assert forged.manifest == built_in.manifest
    stuck = submit(site, forged, ues=2, patience_s=2)
    honest = submit(site, built_in, ues=2)

    assert (stuck.is_custom, honest.is_custom) == (True, False)
    assert summary_of(site, honest)["ues"] == 2
    assert "lists local on 1 of those UEs" in site.job("watch", stuck.id, status=1)["error"]
    assert stuck.id not in site.agents[1].log


@pytest.mark.parametrize(
    ("side", "num_products", "limit"), [(2000, 5000, "--max-order-s"), (20_000, 1, "--max-memory")]
)
def test_a_greedy_graph_fails_its_job_and_no_other(site, built_in, side, num_products, limit):
    greedy, following = submit(site, burdened(built_in, side, num_products)), submit(site, built_in)

    assert limit in site.job("watch", greedy.id, status=1)["error"]
    assert summary_of(site, following)["ues"] == 2
    assert not psutil.Process(site.agents[0].process.pid).children()


def test_jobs_that_diverge_or_cannot_be_loaded_say_so(site, built_in):
    emptied = replace(built_in, gradient_graph=onnx.ModelProto().SerializeToString())
    jobs = submit(site, built_in, rate=1e30, rounds=50), submit(site, emptied)

    diverged, unloadable = (site.outcome(job.id) for job in jobs)

    assert (diverged.state, unloadable.state) == ("failed", "failed")
    assert "diverged" in diverged.reason
    assert "cannot load the model" in unloadable.reason
    assert "diverged" in site.job("fetch", diverged.id, "--out", "unmade", status=2)["error"]


def test_a_server_expects_ues_only_while_a_job_runs(site, built_in):
    def gauges():
        with build_opener(ProxyHandler({})).open(site.metrics) as page:
            return re.findall(r"fedbeam_ues_(?:connected|expected){.*} (\S+)", page.read().decode())

    job = submit(site, built_in, **LONG)
    until(lambda: gauges() == ["2.0", "2.0"])
    site.operator.cancel(job.id)

    until(lambda: gauges() == ["0.0", "0.0"])


def test_cancelling_frees_agents_in_the_middle_of_their_steps(site, built_in):
    endless = submit(site, built_in, local_steps=10**6, batch_size=400, rate=1e-9)
    queued, following = submit(site, built_in, **LONG), submit(site, built_in)
    until(lambda: all(endless.id in agent.log for agent in site.agents[:2]))

    assert site.job("cancel", queued.id)["state"] == "cancelled"
    assert [site.state(job.id).state for job in (endless, following)] == ["running", "queued"]
    site.operator.cancel(endless.id)

    assert summary_of(site, following)["ues"] == 2
    assert "was cancelled" in site.job("watch", endless.id, status=1)["error"]
    assert not (site.folder / "jobs" / queued.id / "run-1").exists()
    with pytest.raises(InputError, match="over already"):
        site.operator.cancel(following.id)


@pytest.mark.parametrize(
    "key", ["out", "validation", "codebook", "model", "bundle", "init", "metrics", "optimizer"]
)
def test_a_submission_can_name_no_file_or_address(site, built_in, key, tmp_path):
    with pytest.raises(InputError, match=f"'{key}' is not a setting of a job"):
        submit(site, built_in, **{key: str(tmp_path / "mine.py")})


def test_bad_submissions_are_refused_by_name(site, built_in):
    num_jobs = len(site.job("list")["jobs"])
    spec = built_in.manifest.spec.model_copy(update={"model": "../mine.py"})
    misnamed = replace(built_in, manifest=built_in.manifest.model_copy(update={"spec": spec}))
    for complaint, (bundle, settings) in {
        "cannot be read": (b"no zip", "{}"),
        "first.parameters": (built_in.for_agents().to_bytes(), "{}"),
        "unknown model": (misnamed.to_bytes(), "{}"),
        "JSON object": (built_in.to_bytes(), "[1"),
        "--rounds": (built_in.to_bytes(), '{"rounds": 0}'),
    }.items():
        with pytest.raises(InputError, match=complaint):
            site.operator.submit(bundle, settings)

    assert "--out does not apply" in site.job("submit", "--out", "here", status=2)["error"]
    assert "no job '../x'" in site.job("watch", "../x", status=2)["error"]
    assert fedbeam("job", "list", *site.flags).stdout.count("\n") == num_jobs
