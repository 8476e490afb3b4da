"""Which models an agent keeps and deploys, whatever fails on the way."""

import itertools
from pathlib import Path
from unittest import mock

import onnx
import pytest
from job_cell import SHAPE

from fedbeam import files
from fedbeam.errors import InputError
from fedbeam.jobs.releases import ModelId, Release, Releases
from fedbeam.wire.v1 import federation_pb2 as pb
from ue_agent.kept_models import KeptModels, job_folder, keep_trained


def content(job, run):
    return onnx.ModelProto(producer_name=f"{job}/{run}").SerializeToString()


def release(job, run, submitter="alice"):
    return Release(ModelId(f"{job:08d}", run), submitter, SHAPE, ticket=f"t{run}")


def deploy(kept, *releases):
    """Follow the releases, and hand over what is asked for. Return those runs."""
    kept.follow(Releases("d", releases))
    wanted = sorted(kept.wanted)
    for model in wanted:
        kept.receive(model, content(int(model.job), model.run))
    return [model.run for model in wanted]


def held(folder):
    return onnx.load(folder / "model.onnx").producer_name


def test_a_ue_keeps_each_submitters_model_apart(tmp_path):
    kept = KeptModels(tmp_path, 3)
    for job, submitter in [(1, "alice"), (2, "bob"), (3, "alice"), (4, "bob")]:
        deploy(kept, release(job, 1, submitter))

    assert [held(tmp_path / "jobs" / f"{job:08d}") for job in (1, 4)] == ["1/1", "4/1"]
    assert [held(tmp_path / "submitters" / name) for name in ("alice", "bob")] == ["3/1", "4/1"]
    assert held(tmp_path) == "3/1"


def test_a_job_never_replaces_a_model_that_was_there_before(tmp_path, caplog):
    (tmp_path / "model.onnx").write_text("earlier")

    deploy(KeptModels(tmp_path, 3), release(1, 1, "bob"))

    assert (tmp_path / "model.onnx").read_text() == "earlier"
    assert str(Path("submitters/bob/model.onnx")) in caplog.text


def test_with_no_links_the_first_submitters_model_is_copied(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse)
    for each in (release(1, 1), release(2, 1, "bob"), release(1, 2), release(2, 2, "bob")):
        deploy(KeptModels(tmp_path, 3), each)

    assert held(tmp_path) == "1/2"


def test_a_trained_model_waits_for_its_release_and_is_not_fetched_again(tmp_path):
    deploy(kept := KeptModels(tmp_path, 3), release(1, 1))
    keep_trained(job_folder(tmp_path, "00000001"), "t2", content(1, 2))
    assert (deploy(kept, release(1, 1)), held(tmp_path)) == ([], "1/1")

    assert (deploy(kept, release(1, 2)), held(tmp_path)) == ([], "1/2")
    assert (kept.deployed, kept.digest) == ({("00000001", 2)}, "d")


def test_models_that_are_never_released_do_not_add_up(tmp_path):
    """So it is with each new job while another is pinned."""
    for job in range(5):
        keep_trained(job_folder(tmp_path, f"{job:08d}"), "t1", content(job, 1))

    assert len(list(tmp_path.rglob("*.trained"))) == 1
    assert (deploy(KeptModels(tmp_path, 3), release(2, 1)), held(tmp_path)) == ([1], "2/1")


def test_the_metadata_beside_the_agents_own_model_is_that_models(tmp_path):
    (tmp_path / "model.json").write_text("of an earlier run, whose model was deleted")

    deploy(KeptModels(tmp_path, 3), release(1, 1))

    assert (tmp_path / "model.json").samefile(tmp_path / "submitters/alice/model.json")


def test_the_last_few_models_stay_for_a_rollback_and_older_ones_go_with_their_jobs(tmp_path):
    for each in (release(1, 1), *(release(2, run) for run in range(1, 6))):
        deploy(kept := KeptModels(tmp_path, 3), each)

    assert sorted(path.name for path in tmp_path.glob("jobs/*/run-*")) == [
        "run-3",
        "run-4",
        "run-5",
    ]
    assert not (tmp_path / "jobs/00000001").exists()
    assert (deploy(kept, release(2, 3)), held(tmp_path)) == ([], "2/3")
    assert (deploy(kept, release(2, 1)), held(tmp_path)) == ([1], "2/1")


def test_an_older_jobs_model_does_not_stand_in_while_the_first_is_on_its_way(tmp_path):
    deploy(kept := KeptModels(tmp_path, 3), release(1, 1), release(2, 1))

    kept.follow(Releases("next", (release(1, 2), release(2, 1))))

    assert (held(tmp_path), kept.digest) == ("1/1", "d")
    assert kept.deployed == {("00000001", 1), ("00000002", 1)}


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError], ids=["a kill", "a full disk"])
def test_the_deployed_model_is_whole_whichever_write_fails(tmp_path, monkeypatch, stop):
    for num_writes in itertools.count():
        deploy(kept := KeptModels(out := tmp_path / str(num_writes), 1), release(1, 1))
        outcomes = iter([Path.replace] * num_writes)

        def replace(source, target, outcomes=outcomes):
            if (act := next(outcomes, None)) is None:
                raise stop
            act(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(files, "_replace", replace)
            try:
                deploy(kept, release(1, 2))
            except KeyboardInterrupt:
                kept = KeptModels(out, 1)
        is_over = kept.deployed == {("00000001", 2)}
        assert held(out) in ("1/1", "1/2")
        deploy(kept, release(1, 2))
        assert (held(out), len(list(out.glob("jobs/*/run-*")))) == ("1/2", 1)
        if is_over:
            break
    assert num_writes > 5


def test_a_folder_that_cannot_be_read_only_delays_a_model(tmp_path):
    """An error here would end the agent's standing stream, and leave the process running."""
    kept = KeptModels(tmp_path, 3)
    with mock.patch.object(Path, "is_file", side_effect=PermissionError):
        kept.follow(Releases("d", (release(1, 1),)))

    assert (deploy(kept, release(1, 1)), held(tmp_path)) == ([1], "1/1")


@pytest.mark.parametrize("names", [{"job": "../other"}, {"ticket": "../x"}], ids=str)
def test_a_release_cannot_name_a_path(names):
    model = pb.ModelId(job=names.get("job", "0" * 8))

    with pytest.raises(InputError, match="invalid"):
        Release.read(pb.Release(model=model, ticket=names.get("ticket")))
