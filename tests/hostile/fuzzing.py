"""Input that is nearly right, and input that is noise. FUZZ_SCALE=30 runs 30 times the examples."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EXAMPLES = 30 * int(os.environ.get("FUZZ_SCALE", "1"))
fuzz = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))

AWKWARD = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&'*,-./:;<=?@[\\]{}\x7f\x80\xc1\xff"),
    *(b"\r\n", b"%00", b"%2F", b"..", b"**", b"\\ud800", b"\xed\xa0\x80", b"\xef\xbb\xbf", "²ß\u2028℀".encode()),
    *(b"null", b"1e999", b"-1", b"9" * 5000, b"[" * 2000, b"\x91" * 2000, b"\xdd\xff\xff\xff\xff", b"*0*=", b"&a "),
    *(b"!!binary ", b"!!set ", b"!!int ", b"!!bool ", b"!!float ", b"<<: ", b"? ", b"*a "),
]
ODD_VALUES = [None, True, 0, -1, 1.5, 2**64, 1e308, "", " ", "x", "²", "9" * 5000, "\0", [], [None], [[]], [{}], {}]


def _splice(data, edits):
    for place, length, new in edits:
        start = place % (len(data) + 1)
        data = data[:start] + new + data[start + length :]
    return data


def mutated(*valid):
    """One of these byte strings with a few stretches replaced, or else random bytes."""
    edit = st.tuples(st.integers(0, 4095), st.integers(0, 4), st.sampled_from(AWKWARD) | st.binary(max_size=3))
    near = st.builds(_splice, st.sampled_from(valid), st.lists(edit, max_size=3))
    return st.integers(0, 4).flatmap(lambda choice: near if choice else st.binary(max_size=64))


def mutated_text(*valid):
    return mutated(*map(str.encode, valid)).map(lambda data: data.decode(errors="surrogateescape"))


def _paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from _paths(child, (*path, key))


def _replace(value, path, new):
    value = parent = copy.deepcopy(value)
    for key in path[:-1]:
        parent = parent[key]
    if new is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = new
    return value


def reshaped(valid):
    """This JSON value with one part removed, or replaced by something of another type or size."""
    return st.builds(
        _replace, st.just(valid), st.sampled_from(list(_paths(valid))), st.sampled_from([..., *ODD_VALUES])
    )
