import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semel_gateway.canonical_json import MAX_JSON_BYTES, MAX_JSON_DEPTH, canonical_json
from semel_gateway.fingerprint import MAX_PARTS, Fingerprinter, digest_parts
from tests.gateway.json_texts import plain_canonical_json, random_text

JSON = b"application/json"


def describe(body, content_type=JSON, **headers):
    fields = {name.replace("_", "-").encode(): value for name, value in headers.items()}
    return Fingerprinter(["X-Currency"]).describe("POST", b"/", {b"content-type": content_type, **fields}, body)


tricky_text = st.text('"\\:{}[]u03aé😀\n', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | tricky_text,
    lambda inner: st.lists(inner) | st.dictionaries(tricky_text, inner),
    max_leaves=10,
)


@given(values)
def test_json_has_one_spelling_and_keeps_its_value(value):
    canonical = canonical_json(json.dumps(value, indent=2).encode())
    assert canonical == canonical_json(json.dumps(value, sort_keys=True, ensure_ascii=False).encode())
    assert json.loads(canonical) == value


@given(tricky_text, values, values)
def test_a_repeated_member_is_never_merged(name, first, last):
    text = f"[{{{json.dumps(name)}: {json.dumps(first)}, {json.dumps(name, ensure_ascii=False)}: {json.dumps(last)}}}]"
    assert canonical_json(text.encode()) is None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (b"1.0", b"1.00"),
        (b"100", b"1e2"),
        (b"0.1", b"0.10000000000000000001"),
        (b"12345678901234567890123", b"12345678901234567890124"),
        (b"1", b'"1"'),
        (b"[1,2]", b"[2,1]"),
        (b'{"a":1,"a":2}', b'{"a":2}'),
        (rb'{"a":1,"a":"\u003a"}', b'{"a":":"}'),
    ],
)
def test_different_json(one, other):
    assert describe(one) != describe(other)


def nested(depth):
    return b"[ " * depth + b"]" * depth


@pytest.mark.parametrize(
    "text",
    [b"", b"{", b"[1,]", b"NaN", b'"\xff"', rb'"\ud800"', b"1" * 10_000, b"]" * 500 + b"[" * 400, b'{"a":' * 200_000],
    ids=lambda text: repr(text[:8]),
)
def test_malformed_json_is_compared_as_bytes(text):
    head, body = describe(text)
    assert (head[-1], body) == ("bytes", text)


def test_json_limits():
    assert canonical_json(nested(MAX_JSON_DEPTH)) == nested(MAX_JSON_DEPTH).replace(b" ", b"")
    assert canonical_json(nested(MAX_JSON_DEPTH + 1)) is None
    assert canonical_json(b'"%s"' % (b"[" * 1000)) is not None
    assert canonical_json(b"1".ljust(MAX_JSON_BYTES)) == b"1"
    assert canonical_json(b"1".ljust(MAX_JSON_BYTES + 1)) is None


@pytest.mark.parametrize("seed", range(4))
def test_json_has_the_form_that_stored_digests_depend_on(seed):
    chance = random.Random(seed)
    texts = [random_text(chance) for _ in range(2000)]
    expected = [plain_canonical_json(text) for text in texts]
    assert 400 < expected.count(None) < 1600
    for text, canonical in zip(texts, expected, strict=True):
        assert canonical_json(text) == canonical, text


def test_no_character_grows_in_the_canonical_form():
    """If one did, it could make up for the length of a repeated member, and hide it."""
    characters = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000)
    for start in range(0, len(characters), 100_000):
        shortest = json.dumps(characters[start : start + 100_000], ensure_ascii=False).encode()
        assert canonical_json(shortest) == shortest
    assert all(canonical_json(b'"%c"' % control) is None for control in range(32))


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"]":', b"}"), (b'["]",', b",1.5]")])
@pytest.mark.parametrize(("inner", "levels"), [(b"1.5", 0), (b'"["', 0), (b"[]", 1), (b"{}", 1), (b'{"a":[1]}', 2)])
def test_only_arrays_and_objects_count_as_levels(opening, closing, inner, levels):
    deepest = opening * (MAX_JSON_DEPTH - levels) + inner + closing * (MAX_JSON_DEPTH - levels)
    assert canonical_json(deepest) == deepest
    assert canonical_json(opening + deepest + closing) is None


@pytest.mark.parametrize("depth", [500, 5000, MAX_JSON_BYTES // 3])
def test_very_deep_json_is_compared_as_bytes_on_a_thread_too(depth):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(canonical_json, nested(depth)).result() is None


def test_which_headers_matter():
    plain = describe(b"{}")
    assert plain == describe(b"{ }", b'Application/JSON ; Charset="UTF-8"', user_agent=b"x")
    assert describe(b"{}", b"application/ld+json;a=1;b=2") == describe(b"{ }", b"application/ld+json; b=2; a=1")
    assert plain != describe(b"{}", b"text/plain")
    assert plain != describe(b"{}", b"application/json; version=2")
    assert plain != describe(b"{}", b"application/json; charset=utf-16")
    assert plain != describe(b"{}", x_currency=b"EUR") != describe(b"{}", x_currency=b"USD")
    assert plain != describe(b"{}", content_encoding=b"br") != describe(b"{ }", content_encoding=b"br")
    assert describe(b"{}", b"text/plain") != describe(b"{ }", b"text/plain")


def form(boundary, *parts, end=b"--\r\n"):
    body = b"".join(b"--%s\r\nContent-Disposition: form-data; name=f\r\n\r\n%s\r\n" % (boundary, p) for p in parts)
    return body + b"--" + boundary + end, b'multipart/form-data; boundary="%s"' % boundary


def test_multipart_is_the_same_under_another_boundary():
    same = describe(*form(b"one", b"a", b"b"))
    assert same == describe(*form(b"other: one", b"a", b"b", end=b"--"))
    for parts in [(b"b", b"a"), (b"ab", b""), (b"a",), (b"a", b"b\r\n")]:
        assert same != describe(*form(b"one", *parts))


@pytest.mark.parametrize(
    "odd",
    [form(b"B", b"a", end=b""), form(b"B", b"a\n--B\nb"), form(b"B", b"a\r\n--Bb"), form(b"B", b"a", end=b"--\r\n--B")],
)
def test_malformed_multipart_is_compared_as_bytes_with_its_boundary(odd):
    assert describe(*odd)[1] == odd[0]
    assert describe(*odd) != describe(odd[0], b"multipart/form-data; boundary=C")


def test_multipart_limit():
    assert digest_parts(form(b"B", *[b""] * MAX_PARTS)[0], b"B") is not None
    assert digest_parts(form(b"B", *[b""] * (MAX_PARTS + 1))[0], b"B") is None
