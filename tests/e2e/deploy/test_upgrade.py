"""The steps of docs/upgrading.md, on a running fleet of release 0.1.0."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest
from services import free_address, until
from support import ROOT, fedbeam, fedbeam_json, only_in_ci, program
from version1 import FROZEN

pytestmark = only_in_ci

RELEASE = "4b4b07b"
PACKAGES = "fedbeam", "bs_server", "ue_agent", "edge_optimizer", "tools"
UES = "ue0", "ue1", "ue2"
PLAIN = "--plain-updates"


@pytest.fixture
def old(tmp_path):
    """The options that make a process run the release, which comes from the clone's history."""
    command = [program("git"), "-C", ROOT, "archive", RELEASE, *PACKAGES]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"this checkout lacks the history back to {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source := tmp_path / "release")
    return {"env": os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{source / 'tools'}"}}


class Fleet:
    """A job server, an edge and three agents, with the keys and a model that the release made."""

    def __init__(self, start, folder):
        self._start, self._folder, self.running = start, folder, {}
        self.certs = shutil.copytree(FROZEN / "certs", folder / "certs")
        (self.certs / "base/optimizer.key").unlink()
        fedbeam("certs", "ue", "ue2", "--dir", self.certs)
        root, edge = free_address(), free_address()
        self.operator = "--server", root, "--certs", self.certs / "alice"
        serving = "--server", edge, "--submitters", "alice"
        self._commands = {
            "base": ["server", "--jobs", "--listen", root, "--out", folder / "jobs"],
            "edge0": ["server", "--jobs", "--listen", edge, "--parent", root],
        } | {
            name: ["agent", *serving, "--data", FROZEN / "data" / rows, "--out", folder / name]
            for name, rows in zip(UES, ("ue0.npz", "ue1.npz", "drives.npz"), strict=True)
        }

    def stop(self, name):
        if service := self.running.pop(name, None):
            service.process.terminate()
            service.result()

    def restart(self, name, *flags, **release):
        self.stop(name)
        command = *self._commands[name], "--certs", self.certs / name, *flags
        self.running[name] = self._start(*command, **release)
        if name not in UES:
            self.running[name].says("Listening on")

    def record(self, job):
        return json.loads((self._folder / "jobs" / job / "job.json").read_text())

    def next_run(self, job, num_before):
        """Wait for a run that all UEs are scored in, and whose model they all hold."""

        def finished():
            for service in self.running.values():
                assert service.process.poll() is None, service.log
            record = self.record(job)
            assert record["state"] != "failed", record
            if record["runs"] <= num_before:
                return None
            runs = self._folder / "jobs" / job
            summary = json.loads((runs / f"run-{record['runs']}/summary.json").read_text())
            model = (runs / f"run-{record['accepted_run']}/model.onnx").read_bytes()
            files = [self._folder / name / "jobs" / job / "model.onnx" for name in UES]
            is_held = all(file.exists() and file.read_bytes() == model for file in files)
            return is_held and summary["test"]["ues"] == len(UES) and summary

        return until(finished, "a run with every UE", every_s=0.1)


def test_a_fleet_is_upgraded_tier_by_tier_gets_masks_and_goes_back(old, start, tmp_path):
    fleet = Fleet(start, tmp_path)
    for name in ("base", "edge0", *UES):
        fleet.restart(name, **old)
    small = "--ues", 3, "--rounds", 3, "--no-report", *fleet.operator
    daily = "--bundle", FROZEN / "bundles/beamspace.bundle", "--repeat", 999, "--every-s", 3
    job = fedbeam_json("job", "submit", *daily, *small, **old)["job"]
    fleet.next_run(job, 0)

    fleet.stop("base")
    backup = shutil.copytree(tmp_path / "jobs", tmp_path / "backup")
    num_runs = fleet.record(job)["runs"]
    fleet.restart("base", PLAIN)
    fleet.next_run(job, num_runs)
    fleet.restart("edge0")
    fleet.stop("ue0")
    (tmp_path / "ue0/model.onnx").unlink()
    fleet.restart("ue0", PLAIN)
    fleet.next_run(job, fleet.record(job)["runs"])
    until((tmp_path / "ue0/model.onnx").is_symlink)

    members = fedbeam_json("status", *fleet.operator)["members"]
    assert {each["name"] for each in members if each["connected"]} == {"edge0", *UES}

    fedbeam("job", "cancel", job, *fleet.operator)
    for name in UES[1:]:
        fleet.restart(name, PLAIN)
    fleet.restart("base")
    fedbeam("job", "fetch", job, "--out", tmp_path / "last", *fleet.operator)
    masked = fedbeam_json("job", "submit", "--init", tmp_path / "last", *small)["job"]
    assert fleet.next_run(masked, 0)["team_size"] == 4

    fedbeam("certs", "renew", "base", "edge0", *UES, "--dir", fleet.certs)
    for name in (*UES, "edge0"):
        fleet.restart(name, **old)
    fleet.stop("base")
    (tmp_path / "jobs").rename(tmp_path / "newer")
    backup.rename(tmp_path / "jobs")
    fleet.restart("base", **old)
    fleet.next_run(job, num_runs)
