import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from semel_operator.injector.certificates import LIFETIME, MAX_EARLIER_AUTHORITIES, RENEW_BEFORE, renewed

NOW = datetime.now(UTC)
DUE = LIFETIME - RENEW_BEFORE + timedelta(minutes=1)


def shake_hands(folder, served, bundle, namespace="semel"):
    """A TLS handshake in memory, under the checks that Python 3.13 makes by default. Returns the names served."""
    (folder / "pair.pem").write_bytes(served["tls.crt"] + served["tls.key"])
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "pair.pem")
    client = ssl.create_default_context(cadata=bundle.decode())
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(down, up, server_hostname=f"semel-injector.{namespace}.svc")
    for side in (caller, server.wrap_bio(up, down, server_side=True), caller):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return [name for _, name in caller.getpeercert()["subjectAltName"]]


@pytest.mark.parametrize("namespace", ["semel", "n" * 63])
def test_a_new_certificate_passes_strict_checks(tmp_path, namespace):
    data = renewed(None, namespace, NOW)
    assert shake_hands(tmp_path, data, data["ca.crt"], namespace) == [f"semel-injector.{namespace}.svc"]


def test_a_certificate_is_kept_until_it_is_due():
    data = renewed(None, "semel", NOW)
    assert renewed(data, "semel", NOW) is None
    assert renewed(data, "semel", NOW + DUE - timedelta(hours=1)) is None
    assert renewed(data, "semel", NOW + DUE)["tls.crt"] != data["tls.crt"]


def test_the_new_bundle_trusts_the_old_certificate_and_the_new(tmp_path):
    old = renewed(None, "semel", NOW - DUE)
    new = renewed(old, "semel", NOW)
    assert shake_hands(tmp_path, old, new["ca.crt"])
    assert shake_hands(tmp_path, new, new["ca.crt"])
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tmp_path, new, old["ca.crt"])


@pytest.mark.parametrize("field", ["tls.crt", "tls.key", "ca.crt"])
@pytest.mark.parametrize("damage", ["missing", "garbage", "foreign"])
def test_a_damaged_secret_is_replaced(field, damage):
    data = renewed(None, "semel", NOW)
    del data[field]
    if damage != "missing":
        data[field] = b"\xffnot PEM" if damage == "garbage" else renewed(None, "semel", NOW)[field]
    assert renewed(renewed(data, "semel", NOW), "semel", NOW) is None
    assert renewed(data, "semel", NOW) is not None


def test_another_namespace_s_certificate_is_replaced():
    assert renewed(renewed(None, "other", NOW), "semel", NOW) is not None


def test_the_bundle_stays_small():
    data = renewed(None, "semel", NOW)
    for _ in range(MAX_EARLIER_AUTHORITIES + 2):
        data = renewed({"ca.crt": data["ca.crt"]}, "semel", NOW)
    assert data["ca.crt"].count(b"BEGIN") == 1 + MAX_EARLIER_AUTHORITIES
    assert renewed(data, "semel", NOW + 2 * LIFETIME)["ca.crt"].count(b"BEGIN") == 1
