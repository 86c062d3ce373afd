"""How a claim that comes through the key API is told from a gateway's. No I/O.

Its key has the same digest as a gateway's, but its caller and request are hashed under labels that the gateway never
uses. So neither side can block or read the other's record. Stored records depend on the labels.
"""

import hashlib
import json

NOTE_METHOD = "ONCE"  # A once() claim records this in place of an HTTP method.


def once_caller(policy: str, key: str) -> bytes:
    return _digest("semel.once.caller.1", policy, key)


def once_request(policy: str, key: str, fingerprint: str) -> bytes:
    return _digest("semel.once.request.1", policy, key, fingerprint)


def once_owner(owner: str) -> bytes:
    return _digest("semel.once.owner.1", owner)


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16]
