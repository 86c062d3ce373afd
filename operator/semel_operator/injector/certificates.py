"""The injector's certificate, and when to replace it.

Each certificate has an authority of its own, whose key is thrown away after one signature. The bundle keeps earlier
authorities until they expire, so the API server trusts an injector both before and after it reloads.
"""

import math
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from semel_operator import names

CERTIFICATE_FIELD, KEY_FIELD, BUNDLE_FIELD = "tls.crt", "tls.key", "ca.crt"

LIFETIME = timedelta(days=365)
# The operator may be down for this long before admission suffers.
RENEW_BEFORE = timedelta(days=120)
# The API server's clock may be behind the operator's.
BACKDATE = timedelta(hours=1)
# The bundle keeps this many earlier authorities. One is enough unless renewals come in quick succession, as they do
# after a Secret was damaged.
MAX_EARLIER_AUTHORITIES = 4

_PEM = serialization.Encoding.PEM


def renewed(current: dict[str, bytes] | None, namespace: str, now: datetime) -> dict[str, bytes] | None:
    """New data for the webhook's Secret if `current` is missing, invalid or due for renewal, else None."""
    current = current or {}
    host = f"{names.INJECTOR}.{namespace}.svc"
    trusted = [each for each in _certificates(current.get(BUNDLE_FIELD, b"")) if each.not_valid_after_utc > now]
    if _stays_valid(current, trusted, host, now):
        return None
    authority, certificate, key = _issue(host, now)
    return {
        CERTIFICATE_FIELD: certificate.public_bytes(_PEM),
        KEY_FIELD: key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        BUNDLE_FIELD: b"".join(each.public_bytes(_PEM) for each in [authority, *trusted[:MAX_EARLIER_AUTHORITIES]]),
    }


def expiry(chain: bytes) -> float:
    """When the first of these certificates expires, in epoch seconds."""
    return min((each.not_valid_after_utc.timestamp() for each in _certificates(chain)), default=math.nan)


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _stays_valid(current: dict[str, bytes], trusted: list[x509.Certificate], host: str, now: datetime) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(current[CERTIFICATE_FIELD])
        key = serialization.load_pem_private_key(current[KEY_FIELD], password=None)
        for moment in (now, now + RENEW_BEFORE):
            policy = PolicyBuilder().store(Store(trusted)).time(moment)
            policy.build_server_verifier(x509.DNSName(host)).verify(certificate, [])
    except (KeyError, TypeError, ValueError, UnsupportedAlgorithm, VerificationError):
        return False
    return key.public_key() == certificate.public_key()


def _issue(host: str, now: datetime) -> tuple[x509.Certificate, x509.Certificate, ec.EllipticCurvePrivateKey]:
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    authority_id = x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key())
    # Verifiers look an issuer up by name, so the authorities in one bundle need different ones.
    issuer = _name(f"Semel injector authority {authority_id.digest.hex()[:16]}")

    def draft(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *, is_authority: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=not is_authority,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(issuer)
            .public_key(owner.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - BACKDATE)
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(authority_id), critical=False)
        )

    authority = draft(issuer, authority_key, is_authority=True).sign(authority_key, hashes.SHA256())
    certificate = (
        # The common name is not the host, which may be too long for that field.
        draft(_name(names.INJECTOR), key, is_authority=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    return authority, certificate, key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
