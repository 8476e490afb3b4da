"""One server on loopback, whose agents must outlive every job of this file."""

import json
import re
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from services import until
from support import fedbeam, fedbeam_json

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import InputError

LONG = {"rounds": 10**6}
BINARY = (".npy", ".npz", ".onnx", ".bundle", ".pdf", ".png")


@pytest.fixture(scope="module")
def site(shared_site, ues):
    """Behind an edge: ue0, which sets limits, and other data. At the root: ue1, with no flags."""
    site, powers = shared_site, shared_site.folder / "powers.npz"
    np.savez(powers, power=np.random.default_rng(0).random((200, 16)))
    site.metrics = site.serve("--metrics", "127.0.0.1:0").says(r"Metrics are at (\S+)\n")
    edge = site.start("server", "--jobs", "--listen", "127.0.0.1:0", "--parent", site.address)
    limits = "--max-order-s", 2, "--max-memory-mb", 500
    site.agents = [
        site.start("agent", "--server", edge.address, "--data", ues[0], *limits),
        site.start("agent", "--server", site.address, "--data", ues[1]),
        site.start("agent", "--server", edge.address, "--data", powers, "--power-unit", "linear"),
    ]
    site.await_ues(3)
    yield site
    assert [agent.process.poll() for agent in site.agents] == [None] * 3


@pytest.fixture(scope="module")
def first(site):
    job_id = fedbeam("job", "submit", *site.flags, "--array", 16, "--rounds", 30).stdout.strip()
    assert site.job("watch", job_id)["state"] == "done"
    return site.job("fetch", job_id, "--out", site.folder / "first")


@pytest.fixture(scope="module")
def built_in(site, first):
    return Bundle.from_bytes((site.folder / "first/model.bundle").read_bytes())


def submit(site, bundle, /, **settings):
    return site.operator.submit(
        bundle.to_bytes(), json.dumps({"rounds": 3, "report": False} | settings)
    )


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


def test_the_owner_gets_a_report_but_no_ues_name(site, first):
    on_server = site.folder / "jobs" / first["job"] / "run-1"
    texts = [path for path in (site.folder / "first").rglob("*.*") if path.suffix not in BINARY]

    assert "ue1" in (on_server / "members.jsonl").read_text()
    assert "report.html" in [path.name for path in texts]
    assert not [path for path in texts if re.search(r"\bue1\b", path.read_text())]


def test_the_others_have_stayed_for_a_job_of_their_own(site, first):
    with pytest.raises(InputError, match="channels of 16 antennas at 2, powers of 16 beams at 1"):
        site.submit()

    summary = site.summary(
        site.submit(data=site.folder / "powers.npz", power_unit="linear", rounds=3)
    )

    assert (summary["model"], summary["ues"]) == ("probe", 1)


def test_a_plain_run_of_a_jobs_settings_gives_the_same_model(site, start, built_in, ues, tmp_path):
    job = submit(site, built_in, rounds=20, seed=5, bits=32, min_deadline_s=60)
    summary = site.summary(job.id)
    site.operator.fetch(job.id, None, tmp_path / "job")
    flags = "--config", tmp_path / "job/run.toml", "--out", tmp_path / "plain"
    server = start("server", "--listen", "127.0.0.1:0", *flags)
    edge = start("server", "--listen", "127.0.0.1:0", "--parent", server.address)
    start("agent", "--server", edge.address, "--data", ues[0])
    start("agent", "--server", server.address, "--data", ues[1])

    assert summary["parameters_sha256"] == server.result()["parameters_sha256"]


@pytest.mark.parametrize(
    ("side", "num_products", "limit"), [(1000, 5000, "--max-order-s"), (30_000, 1, "--max-memory")]
)
def test_a_greedy_graph_fails_its_job_and_no_other(site, built_in, side, num_products, limit):
    greedy = submit(site, burdened(built_in, side, num_products))
    following = submit(site, built_in)

    assert limit in site.outcome(greedy.id).reason
    assert site.summary(following.id)["ues"] == 2
    until(lambda: not any(agent.process.children() for agent in site.agents))


def test_jobs_that_diverge_or_cannot_be_loaded_say_so(site, built_in):
    emptied = replace(built_in, gradient_graph=onnx.ModelProto().SerializeToString())
    jobs = submit(site, built_in, rate=1e30, rounds=50), submit(site, emptied)

    diverged, unloadable = (site.outcome(job.id) for job in jobs)

    assert (diverged.state, unloadable.state) == ("failed", "failed")
    assert "diverged" in diverged.reason
    assert "cannot load the model" in unloadable.reason
    assert "diverged" in site.job("watch", diverged.id, status=1)["error"]
    with pytest.raises(InputError, match="diverged"):
        site.operator.fetch(diverged.id, None, site.folder / "unmade")


def test_a_job_that_has_lost_its_quorum_is_tried_again(site, built_in):
    """No agent can load a model within this patience."""
    job = submit(site, built_in, ues=2, patience_s=1e-6)

    seen = next(each for each in site.operator.watch(job.id) if "Too few UEs" in each.reason)

    assert seen.state == "queued"
    assert site.operator.cancel(job.id).state == "cancelled"


def test_a_repeating_job_goes_on_once_its_files_can_be_written(site, built_in):
    ahead, job = submit(site, built_in, **LONG), submit(site, built_in, repeat=2)
    (obstacle := site.folder / "jobs" / job.id / "run-2/model.onnx").mkdir(parents=True)
    site.operator.cancel(ahead.id)

    seen = next(each for each in site.operator.watch(job.id) if "be written" in each.reason)
    obstacle.rmdir()

    assert (seen.state, seen.runs) == ("queued", 1)
    assert site.summary(job.id, run=2)["rounds"] == 3


def test_a_server_expects_ues_only_while_a_job_runs(site, built_in):
    def gauges():
        with build_opener(ProxyHandler({})).open(site.metrics) as page:
            return re.findall(r"fedbeam_ues_(?:connected|expected){.*} (\S+)", page.read().decode())

    job = submit(site, built_in, **LONG)
    until(lambda: gauges() == ["2.0", "2.0"])
    site.operator.cancel(job.id)

    until(lambda: gauges() == ["0.0", "0.0"])


def test_cancelling_frees_an_agent_in_the_middle_of_its_steps(site, built_in):
    steps = {"local_steps": 10**6, "batch_size": 400, "rate": 1e-9, "ues": 1}
    endless, queued = submit(site, built_in, **steps), submit(site, built_in, **LONG)
    following = submit(site, built_in)
    until(lambda: (site.folder / "jobs" / endless.id / "run-1/rounds.jsonl").exists())

    assert site.operator.cancel(queued.id).state == "cancelled"
    assert [site.state(job.id).state for job in (endless, following)] == ["running", "queued"]
    site.operator.cancel(endless.id)

    assert site.summary(following.id)["ues"] == 2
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
    num_jobs = len(site.operator.jobs())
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

    with pytest.raises(InputError, match="--out does not apply"):
        site.submit(out="here")
    with pytest.raises(InputError, match=r"no job '\.\./x'"):
        next(site.operator.watch("../x"))
    assert fedbeam("job", "list", *site.flags).stdout.count("\n") == num_jobs
