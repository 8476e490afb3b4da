"""Each file in deploy/, before its own program's checker."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT, fedbeam, program

DEPLOY = ROOT / "deploy"


def check(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("image", ["agent", "server"])
def test_dockerfile(image):
    path = DEPLOY / "docker" / f"{image}.Dockerfile"
    check("hadolint", path)

    text = path.read_text()
    entry, default = (re.search(f"^{word} (.*)", text, re.M)[1] for word in ("ENTRYPOINT", "CMD"))
    assert json.loads(entry) == ["fedbeam"]
    assert "--certs" in fedbeam(*json.loads(default)).stdout
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r'"\.\[(\w+)]"', text)) <= project["optional-dependencies"].keys()


def test_a_docker_build_sees_every_package_of_the_wheel():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    rules = shlex.split((ROOT / ".dockerignore").read_text(), comments=True)

    assert {f"!{package}" for package in build["targets"]["wheel"]["packages"]} <= set(rules)


@pytest.mark.parametrize("role", ["server", "edge", "agent", "optimizer", "ca"])
def test_unit_is_valid_and_hardened(role, tmp_path):
    unit = shutil.copytree(DEPLOY / "systemd", tmp_path / "units") / f"fedbeam-{role}.service"
    # The checker wants the program to exist.
    unit.write_text(unit.read_text().replace("/opt/fedbeam/bin/fedbeam", sys.executable))

    assert "fedbeam" not in check("systemd-analyze", "verify", "--recursive-errors=no", unit).stderr
    # An exposure of at most 2.0 out of 10; a unit with no hardening has 9.6.
    check("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_alerts_fire_on_their_faults_and_on_nothing_else():
    check("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    check("promtool", "test", "rules", ROOT / "tests/e2e/deploy/alerts_test.yml")
