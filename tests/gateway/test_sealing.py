"""Records outlive releases. If a known answer here changes, stored keys would be missed and requests run twice."""

import json
import random
from hashlib import sha256, sha512

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from semel_core.resources.policy import PolicyStatic
from semel_core.store.keys import key_digest
from semel_gateway.fingerprint import Fingerprinter, canonical_json
from semel_gateway.header_table import HEADERS, NAMES
from semel_gateway.identity import Callers
from semel_gateway.packing import MAX_PACKED_BYTES, zstd
from semel_gateway.sealing import Seal, opened_size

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
    as_json = seal(b"application/json", b'{"b": 1, "a": 2}')
    assert as_json.request == request_hash(b"application/json", [], "json", b'{"a":2,"b":1}')[:16]
    form = seal(b"multipart/form-data; boundary=B", b"--B\r\n\r\nx\r\n--B--\r\n")
    stretches = b"".join(sha256(stretch).digest() for stretch in [b"", b"\r\n\r\nx\r\n", b""])
    assert form.request == request_hash(b"multipart/form-data", [], "multipart", stretches)[:16]


def test_known_json_spelling():
    given = (
        r'{"\ud83d\ude00": [1.50, 1E+2, -0, -0.0, 18446744073709551616], "\uff5a": "\/\u000a\u001F\u007f", "Z": null}'
    )
    expected = '{"Z":null,"\uff5a":"/\\n\\u001f\x7f","\U0001f600":[1.50,1E+2,0,-0.0,18446744073709551616]}'
    assert canonical_json(given.encode()) == expected.encode()


KEY = sha256(caller_hash(CREDENTIALS)[32:] + request_hash(b"text/plain", [], "bytes", b"10")[32:]).digest()
NONCE = bytes(range(12))
NGINX = [
    (b"Server", b"openresty/1.25.3.1"),
    (b"Date", b"Sat, 02 Jan 2027 15:00:00 GMT"),
    (b"Content-Type", b"application/json"),
    (b"Content-Length", b"74"),
]


def format_2(plaintext, size=0):
    start = b"\x02" + size.to_bytes(4)
    return start + NONCE + AESGCM(KEY).encrypt(NONCE, plaintext, start + b"\x00\xc9")


def test_known_sealed_response():
    kept = [(b"content-type", b"application/json"), (b"Location", b"/c/1"), (b"x-a", b"1")]
    dropped = [(b"Set-Cookie", b"a=1"), (b"X-RateLimit-Remaining", b"9"), (b"Idempotent-Replayed", b"true")]
    sealed = format_2(b"\x92\x94\x00\x03\x92\x06\xc4\x04/c/1" + pack([b"x-a", b"1"]) + pack(b"paid"))
    assert seal().encrypt(201, [(b"Date", b"today"), *kept, *dropped], b"paid", NONCE) == sealed
    assert seal().decrypt(201, sealed) == ([(b"Date", b""), *kept], b"paid")


def test_known_compressed_response():
    # A frame of 1,005 bytes, written out: a raw block with the array's start, then a run of 1,000 times "x".
    frame = bytes.fromhex("28b52ffd 60 ed02  280000 9290c503e8  431f00 78")
    assert seal().decrypt(201, format_2(frame, 1005)) == ([], b"x" * 1000)
    assert opened_size(format_2(frame, 1005)) == 1005


def test_known_header_tables():
    assert sha256(repr((NAMES[:78], HEADERS[:72])).encode()).hexdigest()[:16] == "229960b5e3e95a31"


def test_every_header_of_the_tables_comes_back_as_it_was():
    headers = [*HEADERS, *((name, b"other") for name in NAMES), (b"CONTENT-TYPE", b"application/json")]
    assert seal().decrypt(201, seal().encrypt(201, headers, b"")) == (headers, b"")


def test_a_small_response_and_2_kb_of_json_fit_their_sizes_in_redis():
    charge = b'{"id":"ch_benchmark","amount":1000,"currency":"eur","status":"succeeded"}'
    assert len(seal().encrypt(201, NGINX, charge)) <= 160
    rng = random.Random(1)
    items = [{"id": rng.randbytes(12).hex(), "amount": rng.randrange(10**5), "currency": "eur"} for _ in range(29)]
    body = json.dumps(items).encode()
    sealed = seal().encrypt(201, NGINX, body)
    assert len(body) > 2000
    assert len(sealed) <= 1024 - 96
    assert seal().decrypt(201, sealed)[1] == body


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ([], bytes(500)),
        ([], random.Random(1).randbytes(5000)),
        ([(b"Content-Encoding", b"br")], bytes(5000)),
        ([(b"content-type", b"image/png")], bytes(5000)),
    ],
    ids=["small", "random", "encoded", "image"],
)
def test_what_would_not_pay_is_not_compressed(headers, body):
    sealed = seal().encrypt(201, headers, body)
    assert sealed.startswith(b"\x02\0\0\0\0")
    assert seal().decrypt(201, sealed) == (headers, body)


def test_a_response_decompresses_only_to_its_stated_size_within_the_limit():
    def stored(body_bytes, misstated_by=0):
        packed = b"\x92\x90\xc6" + body_bytes.to_bytes(4) + bytes(body_bytes)
        return format_2(zstd.compress(packed), len(packed) + misstated_by)

    assert seal().decrypt(201, stored(MAX_PACKED_BYTES - 7)) == ([], bytes(MAX_PACKED_BYTES - 7))
    unknown_index = format_2(b"\x92\x91\xcc\xff\xc4\x00")
    for sealed in stored(MAX_PACKED_BYTES - 6), stored(99, -1), stored(99, 1), format_2(b"no", 9), unknown_index:
        assert seal().decrypt(201, sealed) is None


def test_known_sealed_response_of_format_1():
    sealed = b"\x01" + NONCE + AESGCM(KEY).encrypt(NONCE, pack([[[b"x-a", b"1"]], b"paid"]), b"\x01\x00\xc9")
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
