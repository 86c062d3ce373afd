"""The name under which the store keeps an idempotency key's records."""

import hashlib

import msgspec

_frame = msgspec.msgpack.Encoder().encode


def key_digest(resource: str, key: str) -> bytes:
    """The first 16 bytes of SHA-256 over the MessagePack array of strings ["semel.key.1", resource, key].

    `resource` is the policy's namespace/name, and `key` has no quotes. Stored records depend on this: never change it.
    """
    return hashlib.sha256(_frame(("semel.key.1", resource, key))).digest()[:16]
