from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semel_core.problems import Problem
from semel_core.resources.policy import Rule
from semel_gateway.rules import Rules, parse_key


def matches(pattern, path):
    return Rules([Rule(paths=[pattern])]).key_mode("POST", path.encode()) == "Required"


@pytest.mark.parametrize("path", ["/a", "//a", "/a/", "/x/../a", "/%61", "/./a", "/../a", "/x/%2e%2E/a", "/a/b/.."])
def test_spellings_of_one_path_match_alike(path):
    assert matches("/a", path)
    assert not matches("/x/**", path)


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [
        ("/charges/**", ["/charges", "/charges/1", "/charges/1/refunds"], ["/chargesx", "/", "/Charges"]),
        ("/charges/*", ["/charges/1", "/charges/a%2Fb", "/charges/a%0Ab"], ["/charges", "/charges/", "/charges/1/x"]),
        ("/**/pay", ["/pay", "/a/pay/b/pay"], ["/repay", "/pay/x"]),
        ("/v*/f.json", ["/v/f.json", "/v12/f.json"], ["/v1/fxjson", "/v1/2/f.json"]),
        ("/", ["/", "//", "/a/.."], ["/a"]),
        ("/café/", ["/caf%C3%A9", "/caf%c3%a9"], ["/cafe"]),
        ("/a+(b)", ["/a+(b)"], ["/aab"]),
    ],
)
def test_globs(pattern, yes, no):
    assert [path for path in yes + no if matches(pattern, path)] == yes


def slow_match(pattern, path):
    if pattern[:1] == ["**"]:
        return any(slow_match(pattern[1:], path[skip:]) for skip in range(len(path) + 1))
    if not pattern or not path:
        return pattern == path
    return fnmatchcase(path[0], pattern[0]) and slow_match(pattern[1:], path[1:])


@given(
    st.lists(st.just("**") | st.text("ab*", min_size=1, max_size=4), max_size=5),
    st.lists(st.text("ab", min_size=1, max_size=3), max_size=5),
)
def test_globs_agree_with_a_backtracking_matcher(pattern, path):
    assert matches("/" + "/".join(pattern), "/" + "/".join(path)) == slow_match(pattern, path)


def test_paths_that_would_make_a_backtracking_matcher_hang():
    assert not matches("/**/a" * 20 + "/b", "/a" * 30_000)
    assert not matches("/" + "*a" * 20 + "b", "/" + "a" * 60_000)


def test_first_matching_rule_wins_and_defaults():
    rules = Rules([Rule(paths=["/hooks/**", "/ping"], key="Ignored"), Rule(methods=["PUT"], key="Optional"), Rule()])
    asked = [("POST", b"/ping"), ("PATCH", b"/hooks/1"), ("PUT", b"/ping"), ("PATCH", b"/x"), ("GET", b"/x")]
    assert [rules.key_mode(*request) for request in asked] == ["Ignored", "Ignored", "Optional", "Required", "Ignored"]
    assert [Rules([]).key_mode(method, b"/") for method in ("POST", "PATCH", "PUT")] == ["Optional"] * 2 + ["Ignored"]


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (b"8e03-a:b/c=", "8e03-a:b/c="),
        (b'"8e03-a:b/c="', "8e03-a:b/c="),
        (b"order 1", "order 1"),
        (rb'"a,\"b\\"', 'a,"b\\'),
        (b'"a";unknown=1', "a"),
        (b"x" * 255, "x" * 255),
        (b'"' + b"\\\\" * 255 + b'"', "\\" * 255),
    ],
)
def test_keys(value, key):
    assert parse_key(value, "Idempotency-Key") == key


@pytest.mark.parametrize(
    "value",
    [b"", b'""', b'"a', b'a"', b'"a"b', rb'"\n"', b"a, b", b'"a", "b"', b"a\nb", b"a\tb", b"\xc3\xa9", b"x" * 256],
)
def test_invalid_keys(value):
    with pytest.raises(Problem, match="Send one X-Key header") as refused:
        parse_key(value, "X-Key")
    assert (refused.value.status, refused.value.code) == (400, "key-invalid")
