"""What the store gets to see of a request: digests, and a sealed response. Stored records depend on these formats.

Hashes are taken over MessagePack arrays, whose length prefixes leave no doubt where a part ends:

    C = SHA-512(["semel.caller.1", resource, key, caller])         `caller` is the `whole` of identity.py
    R = SHA-512(["semel.request.1", resource, key, head] + body)   `head` and `body` in fingerprint.py
    S = SHA-256(["semel.steady.1", resource, key, steady])
    U = SHA-256(["semel.user.1", resource, key, user])

The store gets C[:16], R[:16], S[:8], and U[:8] after the kind of login. The customer's key salts them all, so they do
not link one caller's records.
The sealing key is SHA-256(C[32:] + R[32:]). It comes from halves that never leave the gateway, so the digests
and the customer's key together do not yield it: that takes the caller's identity and the whole request.

A sealed response is the format byte 1, a random 12-byte nonce, and the AES-256-GCM ciphertext and tag of the
MessagePack array [[[name, value], ...], body]. The format byte and the status (two bytes, big-endian), which is
stored in the clear, are the associated data. An answer that an administrator gave is not sealed: see
`semel_core.store.resolved`.
"""

import os
from collections.abc import Iterator
from hashlib import sha256, sha512

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from semel_core.api.asgi import Header
from semel_core.store.keys import key_digest
from semel_core.store.resolved import BODILESS_STATUSES, unpack_resolved
from semel_gateway.identity import Caller

FORMAT = b"\x01"
NONCE_BYTES = 12
TAG_BYTES = 16
CIPHERTEXT_OFFSET = len(FORMAT) + NONCE_BYTES
RANDOM_POOL_BYTES = 4096  # drawn in one system call

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[Header], bytes]).decode


def _random_blocks() -> Iterator[bytes]:
    while True:
        pool = os.urandom(RANDOM_POOL_BYTES)
        for start in range(0, RANDOM_POOL_BYTES, 16):
            yield pool[start : start + 16]


random_bytes = _random_blocks()  # 16 at a time, for the event loop's thread alone


class Seal:
    """The digests of one caller's request under one key, and the means to seal and open its response."""

    __slots__ = ("_cipher", "caller", "key", "request", "steady", "user")

    def __init__(self, resource: str, key: str, caller: Caller, head: object, body: bytes) -> None:
        caller_hash = sha512(_encode(("semel.caller.1", resource, key, caller.whole))).digest()
        hasher = sha512(_encode(("semel.request.1", resource, key, head)))
        hasher.update(body)
        request_hash = hasher.digest()
        self.key = key_digest(resource, key)
        self.caller = caller_hash[:16]
        self.request = request_hash[:16]
        self.steady = sha256(_encode(("semel.steady.1", resource, key, caller.steady))).digest()[:8]
        self.user = b""
        if caller.user:
            kind, user = caller.user
            self.user = kind.ljust(8) + sha256(_encode(("semel.user.1", resource, key, user))).digest()[:8]
        self._cipher = AESGCM(sha256(caller_hash[32:] + request_hash[32:]).digest())

    def encrypt(self, status: int, headers: list[Header], body: bytes) -> bytes:
        nonce = next(random_bytes)[:NONCE_BYTES]
        return FORMAT + nonce + self._cipher.encrypt(nonce, _encode((headers, body)), FORMAT + status.to_bytes(2))

    def decrypt(self, status: int, sealed: bytes) -> tuple[list[Header], bytes] | None:
        """Headers and body; None if `sealed` is empty, damaged, of an unknown format or another request's."""
        if not sealed.startswith(FORMAT) or len(sealed) < CIPHERTEXT_OFFSET + TAG_BYTES:
            return _open_resolved(status, sealed)
        nonce, ciphertext = sealed[len(FORMAT) : CIPHERTEXT_OFFSET], sealed[CIPHERTEXT_OFFSET:]
        try:
            return _decode(self._cipher.decrypt(nonce, ciphertext, FORMAT + status.to_bytes(2)))
        except InvalidTag:
            return None


def _open_resolved(status: int, stored: bytes) -> tuple[list[Header], bytes] | None:
    if (resolved := unpack_resolved(stored)) is None:
        return None
    if status in BODILESS_STATUSES:
        return [], b""
    content_type, body = resolved
    typed = [(b"content-type", content_type.encode())] if body and content_type else []
    return [*typed, (b"content-length", b"%d" % len(body))], body
