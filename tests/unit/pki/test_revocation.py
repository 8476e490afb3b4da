"""A revocation, once a server has seen it, lasts."""

import shutil

import pytest

from fedbeam.errors import InputError
from fedbeam.pki.authority import open_authority
from fedbeam.pki.credentials import CertificateInfo
from fedbeam.pki.revocation import SEEN, RevocationStore

UES = "ue0", "ue1", "ue2"


class Site:
    """A server and an edge on other hosts than the CA, which has a backup from the first day."""

    def __init__(self, pki, folder):
        self.pki, self.backup = pki, shutil.copytree(pki.root, folder / "backup")
        self.cloud, self.edge = (shutil.copytree(pki / n, folder / n) for n in ("cloud", "edge0"))
        self.certificates = {name: self.certificate(name) for name in UES}

    def certificate(self, name):
        return CertificateInfo.from_pem((self.pki / name / "cert.pem").read_bytes())

    def start(self, folder):
        return RevocationStore(folder, (folder / "ca.pem").read_bytes())

    def restore_ca(self):
        shutil.rmtree(self.pki.root)
        shutil.copytree(self.backup, self.pki.root)

    def revoke(self, name, running):
        shutil.copy(self.pki.revoke(name), self.cloud)
        running.refresh()

    def banned(self, store):
        return [name for name in UES if self.certificates[name] in store.current]


@pytest.fixture
def site(pki, tmp_path):
    return Site(pki, tmp_path)


def test_a_restored_ca_adds_revocations_and_undoes_none(site, caplog):
    cloud, edge = site.start(site.cloud), site.start(site.edge)
    site.revoke("ue0", cloud)
    site.restore_ca()

    site.revoke("ue1", cloud)  # Its list has the number of the one in use.
    assert site.banned(cloud) == ["ue0", "ue1"]
    assert "restored from a backup" in caplog.text
    site.revoke("ue2", cloud)  # And this one a higher number, but no ue0.
    edge.adopt(cloud.current.pem)

    for store in (cloud, edge, site.start(site.cloud), site.start(site.edge)):
        assert site.banned(store) == list(UES)


def test_an_old_list_that_is_copied_in_between_two_starts_undoes_nothing(site, caplog):
    site.revoke("ue0", site.start(site.cloud))

    shutil.copy(site.backup / "ca/revoked.pem", site.cloud)

    assert site.banned(site.start(site.cloud)) == ["ue0"]
    assert "lacks earlier revocations" in caplog.text


def test_a_ban_covers_renewals_that_a_restored_ca_forgets_or_goes_on_to_make(site):
    cloud = site.start(site.cloud)
    site.revoke("ue0", cloud)
    site.pki.renew("ue1")
    forgotten = site.certificate("ue1")
    site.restore_ca()

    site.pki.renew("ue0")
    site.revoke("ue1", cloud)

    assert forgotten in cloud.current
    assert site.certificate("ue0") in cloud.current


def test_a_restored_ca_catches_up_from_a_servers_record(site, caplog):
    cloud = site.start(site.cloud)
    site.revoke("ue0", cloud)
    site.restore_ca()

    shutil.copy(site.cloud / SEEN, site.pki / "ca")
    site.revoke("ue1", cloud)

    with open_authority(site.pki.root) as authority:
        assert [authority.is_revoked(name) for name in UES] == [True, True, False]
    assert len(cloud.current.lists) == 1
    assert "lacks" not in caplog.text


def test_a_restored_ca_revokes_a_newer_device_whose_certificate_is_copied_in(site):
    with open_authority(site.pki.root) as authority:
        authority.issue(["new"], "ue", [], 10)
    pem, cloud = (site.pki / "new/cert.pem").read_bytes(), site.start(site.cloud)
    site.restore_ca()

    (site.pki / "ca/issued/new.pem").write_bytes(pem)
    site.revoke("new", cloud)

    assert CertificateInfo.from_pem(pem) in cloud.current
    with open_authority(site.pki.root) as authority:
        authority.issue(["new"], "ue", [], 10)
    with open_authority(site.pki.root) as authority:
        assert not authority.is_revoked("new")


def test_a_list_that_is_passed_over_is_reported(site, other_pki, caplog):
    edge = site.start(site.edge)
    older, newer = (site.pki.revoke(name).read_bytes() for name in ("ue0", "ue1"))
    forged = other_pki.revoke("ue2").read_bytes()
    edge.adopt(newer)

    for offered in (older, forged, older + forged, newer[:-40], b""):
        caplog.clear()
        edge.adopt(offered)
        (site.edge / "revoked.pem").unlink()
        (site.edge / "revoked.pem").write_bytes(offered)
        edge.refresh()
        assert [record.levelname for record in caplog.records] == ["WARNING"] * 2
        assert edge.current.pem == newer


@pytest.mark.parametrize("file", ["revoked.pem", SEEN])
def test_a_server_does_not_start_with_a_damaged_list(site, file):
    (site.cloud / file).write_bytes(b"")

    with pytest.raises(InputError, match="is not a revocation list"):
        site.start(site.cloud)
