"""What the `service` extra can do alone, and how it says what it cannot."""

import os

import pytest
from support import fedbeam, fedbeam_json


@pytest.fixture
def service_only(tmp_path):
    """Options for a command that, like its children, finds no compiler and an empty cache."""
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(torch=None, onnxscript=None, scipy=None)\n"
    )
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    changes = {"PYTHONPATH": path, "FEDBEAM_CACHE": str(tmp_path / "cache")}
    return {"env": os.environ | changes, "cwd": tmp_path}


def test_a_compiled_model_trains_and_goes_on_to_another_run(small_cell, tmp_path, service_only):
    fedbeam("compile", "--data", small_cell, "--out", tmp_path / "m.bundle")
    train = "train", "--data", small_cell, "--rounds", 20

    first = fedbeam_json(*train, "--bundle", "m.bundle", "--out", "first", **service_only)
    second = fedbeam_json(*train, "--init", "first", "--in-process", "--no-report", **service_only)

    assert first["test"]["gain"] > 0.9
    assert second["untrained"]["gain"] > 0.9
    assert (tmp_path / "first/report.html").exists()
    refusal = fedbeam(*train, "--init", "first", "--device", "cpu", status=1, **service_only)
    assert "--device needs the [server] extra: torch is not installed" in refusal.stderr


def test_a_server_with_no_model_says_so_before_any_ue_joins(tmp_path, service_only):
    done = fedbeam("server", "--listen", "127.0.0.1:0", "--out", "run", status=1, **service_only)

    assert "With no --bundle" in done.stderr
    assert not (tmp_path / "run").exists()
