"""What a running device makes of the files in its folder."""

import shutil

import pytest

from fedbeam.errors import InputError
from fedbeam.pki.credentials import CertsFolder

SPOILERS = {
    "is missing": lambda pki, other: (pki / "ue0/key.pem").unlink(),
    "is damaged": lambda pki, other: (pki / "ue0/cert.pem").write_text("-----BEGIN CERT"),
    "unencrypted key of": lambda pki, other: shutil.copy(pki / "ue1/cert.pem", pki / "ue0"),
    "not from the CA": lambda pki, other: shutil.copy(other / "ue0/ca.pem", pki / "ue0"),
    "has expired": lambda pki, other: pki.renew("ue0", days=-0.1),
}


@pytest.mark.parametrize("complaint", SPOILERS)
def test_a_faulty_folder_stops_a_start_but_not_a_running_device(pki, other_pki, complaint, caplog):
    running = CertsFolder(pki / "ue0", ["ue"])
    before = running.current

    SPOILERS[complaint](pki, other_pki)

    with pytest.raises(InputError, match=complaint):
        CertsFolder(pki / "ue0", ["ue"])
    assert running.refresh() is running.refresh() is before
    assert caplog.text.count(complaint) == 1


def test_a_running_device_keeps_its_identity(pki):
    running = CertsFolder(pki / "ue0", ["ue"])

    shutil.copytree(pki / "ue1", pki / "ue0", dirs_exist_ok=True)

    assert running.refresh().identity.name == "ue0"


def test_the_name_is_the_certificates(pki):
    with pytest.raises(InputError, match="the certificate names 'ue0'"):
        CertsFolder(pki / "ue0", ["ue"], name="ue1")
