import stat
import subprocess
from unittest import mock

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from support import fedbeam, fedbeam_json, program

from fedbeam.errors import InputError
from fedbeam.pki.authority import Signer, open_authority
from fedbeam.settings.certs import ENROLMENT_HOST, EnrolSettings, ServingSettings


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for line in (
        "init",
        "server cloud --hosts cloud.example,192.0.2.1,::1",
        "edge edge-1 --hosts edge.example",
        "ue ue0 ue1",
        "operator alice --days 7",
        "optimizer tuner --clients cloud,edge-1",
    ):
        fedbeam("certs", *line.split(), cwd=folder, umask=0)
    return folder / "certs"


def openssl_accepts(root, name, *flags):
    command = [program("openssl"), "verify", "-x509_strict", "-CAfile", root / "ca/ca.pem", *flags]
    return subprocess.run([*command, root / name / "cert.pem"], capture_output=True).returncode == 0


def test_everything_is_private_and_the_cas_key_is_in_one_place(root):
    ca_key = (root / "ca/ca.key").read_bytes()
    for path in (root, *root.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    assert [p for p in root.rglob("*.*") if ca_key in p.read_bytes()] == [root / "ca/ca.key"]
    assert {path.name for path in (root / "ue0").iterdir()} == {"ca.pem", "cert.pem", "key.pem"}


def test_openssl_lets_only_servers_and_edges_serve(root):
    names = ("cloud", "edge-1", "ue0", "alice")
    assert all(openssl_accepts(root, name, "-purpose", "sslclient") for name in names)
    assert [n for n in names if openssl_accepts(root, n, "-purpose", "sslserver")] == [*names[:2]]
    assert openssl_accepts(root, "cloud", "-verify_hostname", "cloud.example", "-verify_ip", "::1")
    assert not openssl_accepts(root, "cloud", "-verify_hostname", "edge.example")


def test_the_fingerprint_is_the_one_that_openssl_prints(root):
    command = [program("openssl"), "x509", "-noout", "-fingerprint", "-sha256", "-in"]
    printed = subprocess.check_output([*command, root / "ca/ca.pem"], text=True).partition("=")[2]

    given = EnrolSettings.parse({"ca": "ca:1", "certs": "new", "fingerprint": printed})

    assert given.fingerprint == fedbeam("certs", "fingerprint", "--dir", root).stdout.strip()


def test_a_second_init_keeps_the_ca_and_the_list_starts_with_the_soonest_to_expire(root):
    before = (root / "ca/ca.pem").read_bytes()
    fedbeam("certs", "init", "--dir", root)

    devices = fedbeam_json("certs", "list", "--dir", root)["devices"]

    assert (root / "ca/ca.pem").read_bytes() == before
    assert (devices[0]["name"], devices[0]["role"], len(devices)) == ("alice", "operator", 5)


def test_renewal_needs_no_key_and_revocation_covers_earlier_certificates(pki):
    first = (pki / "ue0/cert.pem").read_bytes()
    (pki / "ue0/key.pem").unlink()
    fedbeam("certs", "renew", "ue0", "--dir", pki.root)
    assert (pki / "ue0/cert.pem").read_bytes() != first

    fedbeam("certs", "revoke", "ue0", "--dir", pki.root)

    with_list = "-crl_check", "-CRLfile", pki / "edge0/revoked.pem"
    assert openssl_accepts(pki.root, "ue1", *with_list)
    assert not openssl_accepts(pki.root, "ue0", *with_list)
    (pki / "ue0/cert.pem").write_bytes(first)
    assert not openssl_accepts(pki.root, "ue0", *with_list)
    assert "is revoked" in fedbeam("certs", "renew", "ue0", "--dir", pki.root, status=2).stderr
    fedbeam("certs", "ue", "ue0", "--dir", pki.root)
    assert openssl_accepts(pki.root, "ue0", *with_list)


def test_a_revoked_edge_loses_its_curve_keys(pki):
    fedbeam("certs", "optimizer", "tuner", "--clients", "cloud,edge0", "--dir", pki.root)

    told = fedbeam("certs", "revoke", "edge0", "--dir", pki.root).stdout

    assert [path.name for path in (pki / "tuner/clients").iterdir()] == ["cloud.key"]
    assert not (pki / "edge0/curve.key_secret").exists()
    assert "clients/edge0.key" in told


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ue new ue0", "has a certificate"),
        ("ue tuner", "exists already"),
        ("ue", "is required"),
        ("server new", "--hosts is required"),
        ("revoke ue0 ue9", "no device 'ue9'"),
        ("renew ue0 --hosts a.example", "for servers and edges"),
        ("optimizer cloud --clients edge-1", "not an optimizer's folder"),
        ("optimizer new --clients ue0", "is neither"),
        ("ue new --dir nowhere", "holds no CA"),
        ("token new ue0", "has a certificate"),
        ("token new --role edge", "need --hosts"),
        ("token new --hosts a.example", "no other takes it"),
        ("serve --dir nowhere", "holds no CA"),
        ("enrol --ca 127.0.0.1:1 --certs new", "--fingerprint is required"),
        ("enrol --ca 127.0.0.1:1 --certs new --fingerprint ab", "the 64 characters"),
        ("enrol --ca 127.0.0.1:1 --certs new --token ab", "32 characters"),
        ("enrol --ca 127.0.0.1:1 --certs new --token-file none", "does not exist"),
        ("enrol --ca 127.0.0.1:1 --certs certs/ue0 --fingerprint " + "0" * 64, "another folder"),
    ],
)
def test_a_wrong_command_changes_nothing(root, line, complaint):
    def content():
        return {path: path.is_file() and path.read_bytes() for path in root.parent.rglob("*")}

    before = content()
    assert complaint in fedbeam("certs", *line.split(), cwd=root.parent, status=2).stderr
    assert content() == before


@pytest.mark.parametrize(
    "wrong",
    [{"names": name} for name in ("../up", "a/b", "CA", ".hidden", "a\nb", "x" * 65, "é", "a,A")]
    + [{"hosts": host} for host in ("0.0.0.0", "a.example:50051", "*.example", "", "a b")]
    + [{key: ENROLMENT_HOST.upper()} for key in ("names", "hosts")],
)
def test_names_and_hosts_are_checked(wrong):
    with pytest.raises(InputError, match=f"--{next(iter(wrong))}: should"):
        ServingSettings.parse({"names": "cloud", "hosts": "a.example"} | wrong)


def test_where_folders_ignore_case_no_name_takes_anothers_folder(pki):
    with open_authority(pki.root) as authority:
        pass

    with mock.patch("sys.platform", "darwin"), pytest.raises(InputError, match="letter case"):
        authority.issue(["UE0"], "ue", [], 1)


def test_an_expired_ca_signs_nothing(pki):
    (pki / "ca/ca.pem").write_bytes(Signer.create(days=-0.1).certificate.public_bytes(Encoding.PEM))

    assert "has expired" in fedbeam("certs", "ue", "new", "--dir", pki.root, status=2).stderr


def test_a_ca_that_lost_its_key_is_not_made_anew(pki):
    (pki / "ca/ca.key").unlink()

    with pytest.raises(InputError, match="is gone"), open_authority(pki.root, 30):
        pass
