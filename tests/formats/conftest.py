import shutil

import pytest
from version1 import FROZEN


@pytest.fixture
def v1(tmp_path, monkeypatch):
    """A copy of the frozen files, which is the working folder."""
    copy = shutil.copytree(FROZEN, tmp_path / "v1")
    for secret in (*copy.rglob("key.pem"), *copy.rglob("*.key_secret"), copy / "certs/ca/ca.key"):
        secret.chmod(0o600)  # As the release wrote them. Git keeps no modes.
    monkeypatch.chdir(copy)
    return copy
