"""The paths that Windows and macOS take, run on Linux by tests/pretending/sitecustomize.py."""

import os
import signal
import subprocess
import sys

import pytest
from services import is_alive, logged_rounds, until
from support import PATIENT, ROOT, TRAIN, fedbeam, fedbeam_json

from fedbeam.run import checkpoint

# Several commands in one process, which saves loading the libraries for each.
COMMANDS = """
import sys
from fedbeam_tools.cli import main
for name in main.list_commands(None):
    main.get_command(None, name)
for line in sys.argv[1].splitlines():
    main(line.split(), standalone_mode=False)
"""


@pytest.fixture
def on(tmp_path):
    def environment(platform):
        path = filter(None, [str(ROOT / "tests/pretending"), os.environ.get("PYTHONPATH")])
        own = {"PRETEND_PLATFORM": platform, "PYTHONPATH": os.pathsep.join(path)}
        if platform == "win32":
            own |= {"PYTHONIOENCODING": "cp1252", "PYTHONWARNDEFAULTENCODING": "1"}
        return os.environ | own | {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    return environment


def run_commands(lines, **options):
    command = sys.executable, "-P", "-c", COMMANDS, lines
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode("cp1252")


def test_on_windows_a_run_is_locked_stopped_in_order_and_leaves_no_process(
    on, start, small_cell, tmp_path
):
    run = *TRAIN, "--data", small_cell, "--out", tmp_path / "run", "--ues", 2, "--rounds", 10**8
    launcher = start(*run, env=on("win32"))
    launcher.says("Round ")
    children = launcher.process.children(recursive=True)

    assert "is in use" in fedbeam(*run, "--resume", status=2, env=on("win32")).stderr
    launcher.process.send_signal(signal.SIGINT)
    launcher.result(130)

    assert len(children) == 3
    assert not any(map(is_alive, children))
    # A server that was killed would have logged rounds beyond its last checkpoint.
    saved = checkpoint.load_latest(tmp_path / "run/checkpoints").progress.history.num_rounds
    assert saved == len(logged_rounds(tmp_path / "run")) > 1

    launcher = start(*run, "--resume", env=on("win32"))
    until(lambda: len(logged_rounds(tmp_path / "run")) > saved)
    children = launcher.process.children(recursive=True)
    launcher.process.kill()
    until(lambda: not any(map(is_alive, children)), "the children to end")


def test_on_windows_the_commands_of_a_study_run(on, small_cell, tmp_path):
    (tmp_path / "cell.npz").symlink_to(small_cell)
    lines = """data inspect cell.npz
        data split cell.npz --out ues
        train --data cell.npz --in-process --rounds 2 --no-report --out größe
        evaluate größe cell.npz
        predict größe cell.npz
        export größe --out small.onnx
        report größe
        sweep --data cell.npz --vary bits=4 --seeds 1 --rounds 2 --no-report --out sweep
        certs init
        certs ue phone"""

    run_commands(lines, env=on("win32"), cwd=tmp_path)

    for made in ("ues/ue0.npz", "small.onnx", "größe/report.html", "certs/phone/key.pem"):
        assert (tmp_path / made).exists()
    assert list(tmp_path.glob("sweep/**/model.onnx"))


def test_on_macos_a_tuned_run_gives_the_model_that_linux_does(on, small_cell, tmp_path):
    run = *TRAIN, *PATIENT, "--data", small_cell, "--ues", 2, "--rounds", 5, "--tuner", "fedtune"

    done = fedbeam(*run, "--out", tmp_path / "macos", env=on("darwin"))
    fedbeam_json(*run, "--out", tmp_path / "linux", "--in-process")

    assert "optimizer" not in done.stderr
    assert len({(tmp_path / f"{name}/model.onnx").read_bytes() for name in ("macos", "linux")}) == 1
