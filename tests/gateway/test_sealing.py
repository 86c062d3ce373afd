"""Records outlive releases. If a known answer here changes, stored keys would be missed and requests run twice."""

from hashlib import sha256, sha512

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from semel_core.resources.policy import PolicyStatic
from semel_core.store.keys import key_digest
from semel_gateway.fingerprint import Fingerprinter, canonical_json
from semel_gateway.identity import Callers
from semel_gateway.sealing import Seal

JWT = {"jwksUri": "https://issuer.example/keys", "issuer": "issuer", "audience": "shop"}
FIELDS = {b"host": b"shop.example", b"x-api-key": b"s3", b"cookie": b"b=2; a=1", b"x-user-id": b"7", b"x-unit": b"eur"}


def pack(value):
    """MessagePack for short values, written out so that the formats are checked without the library."""
    if value is None:
        return b"\xc0"
    if isinstance(value, str):
        return bytes([0xA0 + len(value)]) + value.encode()
    if isinstance(value, bytes):
        return bytes([0xC4, len(value)]) + value
    return bytes([0x90 + len(value)]) + b"".join(map(pack, value))


def seal(content_type=b"text/plain", body=b"10", *, resource="shop/pay", key="k", claims=None, **static):
    fields = FIELDS | {b"content-type": content_type}
    static = {"fingerprintHeaders": ["X-Unit"], **static}
    caller = Callers(PolicyStatic.model_validate(static)).identify(fields, key, claims)
    return Seal(resource, key, caller, *Fingerprinter(["X-Unit"]).describe("POST", b"/c?x", fields, body))


def caller_hash(caller):
    return sha512(pack(["semel.caller.1", "shop/pay", "k", caller])).digest()


def request_hash(media_type, parameters, form, body):
    head = ["POST", b"/c?x", media_type, parameters, [[b"x-unit", b"eur"]], form]
    return sha512(pack(["semel.request.1", "shop/pay", "k", head]) + body).digest()


HOSTS = [b"shop.example", b""]
CREDENTIALS = ["credentials", HOSTS, [[b"x-api-key", b"s3"], [b"x-user-id", b"7"]], [b"a=1", b"b=2"]]


def test_known_key_digest():
    assert key_digest("shop/pay", "k") == sha256(b"\x93\xabsemel.key.1\xa8shop/pay\xa1k").digest()[:16] == seal().key


def test_known_caller_digests():
    assert seal().caller == caller_hash(CREDENTIALS)[:16]
    scope = {"headers": ["X-User-Id"], "jwt": JWT}
    identified_by = (
        Callers(PolicyStatic.model_validate({"scope": scope})).identify(FIELDS, "k", b'["i","s"]').identified_by
    )
    setting = ["semel.scope.1", HOSTS, [b"x-user-id"], ["issuer", ["iss", "sub"]]]
    assert identified_by == sha256(pack(setting)).digest()[:8]
    caller = ["scope", identified_by, HOSTS, [b"7"], b'["i","s"]']
    assert seal(scope=scope, claims=b'["i","s"]').caller == caller_hash(caller)[:16]


def test_known_steady_and_user_digests():
    steady = [HOSTS, [[b"x-api-key", b"s3"], [b"x-user-id", b"7"]]]
    assert (seal().steady, seal().user) == (sha256(pack(["semel.steady.1", "shop/pay", "k", steady])).digest()[:8], b"")
    caller = Callers(PolicyStatic()).identify({b"authorization": b"Basic QW5uOnB3"}, "k", None)
    user = sha256(pack(["semel.user.1", "shop/pay", "k", b"ann"])).digest()[:8]
    assert Seal("shop/pay", "k", caller, None, b"").user == b"basic   " + user


def test_known_request_digests():
    text = seal(b"Text/Plain; V=2; charset=Latin1")
    assert text.request == request_hash(b"text/plain", [[b"charset", b"latin1"], [b"v", b"2"]], "bytes", b"10")[:16]
    json = seal(b"application/json", b'{"b": 1, "a": 2}')
    assert json.request == request_hash(b"application/json", [], "json", b'{"a":2,"b":1}')[:16]
    form = seal(b"multipart/form-data; boundary=B", b"--B\r\n\r\nx\r\n--B--\r\n")
    stretches = b"".join(sha256(stretch).digest() for stretch in [b"", b"\r\n\r\nx\r\n", b""])
    assert form.request == request_hash(b"multipart/form-data", [], "multipart", stretches)[:16]


def test_known_json_spelling():
    given = (
        r'{"\ud83d\ude00": [1.50, 1E+2, -0, -0.0, 18446744073709551616], "\uff5a": "\/\u000a\u001F\u007f", "Z": null}'
    )
    expected = '{"Z":null,"\uff5a":"/\\n\\u001f\x7f","\U0001f600":[1.50,1E+2,0,-0.0,18446744073709551616]}'
    assert canonical_json(given.encode()) == expected.encode()


def test_known_sealed_response():
    key = sha256(caller_hash(CREDENTIALS)[32:] + request_hash(b"text/plain", [], "bytes", b"10")[32:]).digest()
    nonce = bytes(range(12))
    sealed = b"\x01" + nonce + AESGCM(key).encrypt(nonce, pack([[[b"x-a", b"1"]], b"paid"]), b"\x01\x00\xc9")
    assert seal().decrypt(201, sealed) == ([(b"x-a", b"1")], b"paid")


@pytest.mark.parametrize("other", [{"key": "l"}, {"resource": "shop/pa", "key": "yk"}, {"resource": "shop/other"}])
def test_digests_are_salted_by_policy_and_key(other):
    one, two = seal(), seal(**other)
    assert not {one.key, one.caller, one.request} & {two.key, two.caller, two.request}


def test_only_the_same_caller_and_request_open_an_undamaged_response():
    sealed = seal().encrypt(201, [], b"paid")
    assert sealed != seal().encrypt(201, [], b"paid")
    assert seal().decrypt(201, sealed) == ([], b"paid")
    assert seal().decrypt(200, sealed) is None
    for other in [seal(key="l"), seal(body=b"11"), seal(scope={"cookies": ["a"]})]:
        assert other.decrypt(201, sealed) is None
    for at in range(len(sealed)):
        assert seal().decrypt(201, sealed[:at]) is None
        assert seal().decrypt(201, sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]) is None
