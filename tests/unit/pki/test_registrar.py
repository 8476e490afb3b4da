"""Whom the CA certifies when devices ask, on a clock that the tests move."""

import shutil
import time
from base64 import encodebytes
from unittest import mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import fedbeam, fedbeam_json

from bs_server.enrolment import RateLimit
from fedbeam.errors import TransientError
from fedbeam.pki.credentials import CertificateInfo, Identity, new_key
from fedbeam.pki.registrar import DeniedError, Registrar
from fedbeam.pki.revocation import Revocations

DAY_S = 86_400


class Device:
    def __init__(self, key=None):
        draft = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=root"))
        self.request = draft.sign(key or new_key(), SHA256()).public_bytes(Encoding.PEM)
        self.certificate = b""

    def ask(self, registrar, token=""):
        self.certificate, self.revocations = registrar.answer(self.request, token, self.certificate)
        return CertificateInfo.from_pem(self.certificate)


@pytest.fixture
def wait(monkeypatch):
    """Moves a clock, which otherwise stands still, on by some days."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda days: now.append(now.pop() + days * DAY_S)


@pytest.fixture
def certs(tmp_path, wait):
    def run(*words, **options):
        return fedbeam("certs", *words, "--dir", tmp_path / "certs", **options).stdout.strip()

    run("init")
    return run


@pytest.fixture
def registrar(certs, tmp_path):
    return Registrar(tmp_path / "certs")


def test_the_token_decides_what_is_certified_and_is_never_stored(certs, registrar, tmp_path):
    token = certs("token", "edge-1", "--role", "edge", "--hosts", "edge.example", "--days", 7)
    stored = [f"{path}{path.read_bytes()}" for path in tmp_path.rglob("*") if path.is_file()]

    own = Device().ask(registrar, token)

    assert (own.identity, own.hosts) == (Identity("edge-1", "edge"), ("edge.example",))
    assert own.lifetime_s == 7 * DAY_S
    assert not any(token in text for text in stored)
    assert [path.name for path in (tmp_path / "certs").iterdir()] == ["ca"]


def test_a_token_serves_one_key_which_may_ask_again(certs, registrar, tmp_path):
    token, device = certs("token", "ue0"), Device()
    first = device.ask(registrar, token)
    device.certificate = b""  # The reply was lost, and the CA has restarted.

    assert device.ask(Registrar(tmp_path / "certs"), token) == first
    with pytest.raises(DeniedError, match="wrong, spent or expired"):
        Device().ask(registrar, token)


@pytest.mark.parametrize("failing", ["fedbeam.pki.authority.write_whole", "pathlib.Path.unlink"])
def test_a_ca_that_fails_midway_strands_nobody_and_admits_no_second_key(
    certs, registrar, wait, failing
):
    token, device = certs("token", "ue0", "--days", 1, "--token-hours", 72), Device()
    with mock.patch(failing, side_effect=TransientError), pytest.raises(TransientError):
        device.ask(registrar, token)

    assert device.ask(registrar, token).identity.name == "ue0"
    for days in (0, 2):  # The token would outlast the certificate.
        wait(days)
        with pytest.raises(DeniedError):
            Device().ask(registrar, token)


def test_a_token_ends_when_it_expires_is_replaced_or_is_revoked(certs, registrar, wait, tmp_path):
    old, withdrawn = certs("token", "ue0", "ue1").split()
    brief, new = certs("token", "ue2", "--token-hours", 1), certs("token", "ue0")
    certs("revoke", "ue1")
    wait(0.05)

    waiting = fedbeam_json("certs", "list", "--dir", tmp_path / "certs")["tokens"]
    assert [each["name"] for each in waiting] == ["ue0"]
    for token in (old, withdrawn, brief):
        with pytest.raises(DeniedError, match="wrong, spent or expired"):
            Device().ask(registrar, token)
    assert Device().ask(registrar, new).identity.name == "ue0"


def test_a_key_has_one_name_and_a_name_one_key(certs, registrar):
    (device := Device()).ask(registrar, certs("token", "ue0"))
    other = certs("token", "ue1")

    with pytest.raises(DeniedError, match="belongs to 'ue0'"):
        device.ask(registrar, other)
    certs("token", "ue0", status=2)
    assert Device().ask(registrar, other).identity.name == "ue1"


def test_years_of_renewals_keep_the_key_the_lifetime_and_the_cas_size(
    certs, registrar, wait, tmp_path
):
    first = (device := Device()).ask(registrar, certs("token", "ue0", "--days", 30))
    wait(14)
    assert device.ask(registrar) == first

    for _ in range(50):
        wait(15.5)
        last = device.ask(registrar)
        assert (last.key_id, last.expires_at) == (first.key_id, int(time.time()) + 30 * DAY_S)

    assert len(list((tmp_path / "certs/ca/issued").iterdir())) == 2
    assert device.ask(Registrar(tmp_path / "certs")) == last


def test_a_certificate_that_ends_with_the_ca_is_not_signed_again(certs, registrar, wait):
    first = (device := Device()).ask(registrar, certs("token", "ue0", "--days", 9999))
    wait(3000)

    assert device.ask(registrar) == first


@pytest.mark.parametrize("cure", ["renew", "token"])
def test_an_expired_device_needs_the_operator(certs, registrar, wait, cure):
    (device := Device()).ask(registrar, certs("token", "ue0"))
    wait(91)
    with pytest.raises(DeniedError, match="has expired"):
        device.ask(registrar)

    printed = certs(cure, "ue0")

    assert device.ask(registrar, printed * (cure == "token")).expires_at > time.time()


def test_a_revoked_key_never_returns_and_servers_hear_of_it(certs, registrar, wait):
    stolen, server = Device(), Device()
    first = stolen.ask(registrar, certs("token", "ue0"))
    server.ask(registrar, certs("token", "cloud", "--role", "server", "--hosts", "cloud"))
    wait(50)
    renewed = stolen.ask(registrar)

    certs("revoke", "ue0")

    token = certs("token", "ue0")
    for offered in ("", token):
        with pytest.raises(DeniedError, match="is revoked"):
            stolen.ask(registrar, offered)
    new = Device().ask(registrar, token)
    server.ask(registrar)
    banned = Revocations.parse(server.revocations, registrar.signer.certificate, "the reply")
    assert [each in banned for each in (first, renewed, new)] == [True, True, False]


def test_a_key_that_has_lost_its_name_cannot_take_it_back(certs, registrar, wait):
    (old := Device()).ask(registrar, certs("token", "ue0"))
    wait(91)
    Device().ask(registrar, certs("token", "ue0"))

    with pytest.raises(DeniedError, match="needs a token"):
        old.ask(registrar)


def test_a_restored_ca_renews_what_it_signed_after_the_backup(certs, registrar, wait, tmp_path):
    early, late = Device(), Device()
    early.ask(registrar, certs("token", "early"))
    backup = shutil.copytree(tmp_path / "certs", tmp_path / "backup")
    wait(60)
    early.ask(registrar)
    late.ask(registrar, certs("token", "late"))
    wait(60)

    restored = Registrar(backup)

    assert {each.ask(restored).issued_at for each in (early, late)} == {int(time.time())}


def test_another_cas_certificate_or_another_keys_is_no_proof(registrar, other_pki, certs, tmp_path):
    (foreign := Device()).ask(Registrar(other_pki.root), other_token(other_pki))
    (own := Device()).ask(registrar, certs("token", "ue0"))
    (borrower := Device()).certificate = own.certificate

    for device in (foreign, borrower):
        with pytest.raises(DeniedError, match="needs a token"):
            device.ask(registrar)


def other_token(pki):
    return fedbeam("certs", "token", "new", "--dir", pki.root).stdout.strip()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_request_is_refused(registrar, data):
    der = bytearray(x509.load_pem_x509_csr(Device().request).public_bytes(Encoding.DER))
    der[data.draw(st.integers(0, 150))] ^= data.draw(st.integers(1, 255))
    pem = b"-----BEGIN CERTIFICATE REQUEST-----\n%s-----END CERTIFICATE REQUEST-----\n"

    with pytest.raises(DeniedError):
        registrar.answer(pem % encodebytes(der), data.draw(st.text()), data.draw(st.binary()))


def test_only_p256_keys_are_certified(certs, registrar):
    with pytest.raises(DeniedError, match="P-256"):
        Device(ec.generate_private_key(ec.SECP384R1())).ask(registrar, certs("token", "ue0"))


def test_each_host_has_its_own_rate_and_is_forgiven():
    now = [0]
    limit = RateLimit(2, lambda: now[0])

    assert [limit.admits(host) for host in "aaab"] == [True, True, False, True]
    now[0] = 60
    assert limit.admits("a")
