"""The IETF HTTP working group's cases for Structured Field strings (httpwg/structured-field-tests)."""

import json
from pathlib import Path

import pytest

from semel.limits import MAX_KEY_CHARACTERS
from semel_core.api.problems import Problem
from semel_gateway.rules import parse_key

CASES = Path(__file__).parents[3] / "shared/data/structured-field-tests"


def parsed(lines):
    try:
        return parse_key("\n".join(lines).encode(), "Idempotency-Key")  # as the gateway joins a repeated header
    except Problem:
        return None


@pytest.mark.skipif(not CASES.is_dir(), reason="the working group's cases are not beside this checkout")
def test_quoted_keys_are_read_as_the_working_group_reads_strings():
    cases = [case for file in CASES.glob("*.json") for case in json.loads(file.read_text())]
    quoted = [case for case in cases if case["raw"][0].startswith('"')]
    assert len(quoted) > 250
    for case in quoted:
        expected = None if case.get("must_fail") else case["expected"][0]
        is_key = expected and len(expected) <= MAX_KEY_CHARACTERS and len(case["raw"]) == 1
        assert parsed(case["raw"]) == (expected if is_key else None), case["name"]
