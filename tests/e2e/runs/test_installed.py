"""fedbeam as users install it. It needs the package index, so it runs in CI, or when asked for."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from support import ROOT, SERVER

pytestmark = pytest.mark.skipif(
    os.environ.get("CI") != "true", reason="installs packages: set CI=true to run it"
)


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )


def install(folder, source):
    venv.create(folder / "venv", symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"
    done = run(*pip, "install", "--quiet", "--no-compile", source, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "venv/bin/fedbeam"


def test_an_agent_from_the_plain_install_by_git_url_trains_the_cnn(start, small_cell, tmp_path):
    plain = install(tmp_path, f"git+{ROOT.as_uri()}")
    flags = "--ues", 1, "--model", "flhb", "--rounds", 20, "--out", tmp_path / "run"
    server = start(*SERVER, *flags)

    agent = run(
        plain,
        "agent",
        "--server",
        server.address,
        "--data",
        small_cell,
        "--out",
        "kept",
        cwd=tmp_path,
    )
    beams = run(plain, "predict", "kept", small_cell, "--json", cwd=tmp_path)
    refusal = run(plain, "train", cwd=tmp_path)

    assert agent.returncode == 0, agent.stderr
    assert (
        "No module named 'torch'"
        in run(plain.with_name("python"), "-c", "import torch", cwd=tmp_path).stderr
    )
    summary = server.result()
    assert summary["test"]["top1"] > 2 * summary["untrained"]["top1"]
    assert len(json.loads(beams.stdout)["beams"]) == 2000
    assert "pip install -c constraints.txt '.[server]'" in refusal.stderr


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    built = run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    command = install(tmp_path, wheel)
    # The `server` extra is borrowed from this environment, which saves unpacking torch again.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "server_extra.pth").write_text(sysconfig.get_path("purelib"))

    done = run(command, "train", "--json", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test"]["gain"] > 0.97
    packages = {
        name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name
    }
    assert packages == {"fedbeam", "bs_server", "ue_agent", "edge_optimizer", "fedbeam_tools"}
