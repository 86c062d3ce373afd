"""Readers accept the answers of older and newer services."""

import json

import pytest

from semel_core.api.answers.sinks import Cause, DeadLetter

RELEASED_DEAD_LETTER = {
    "messageId": "0" * 32,
    "sequence": 1,
    "publishedAt": "2030-01-31T12:00:00.123000Z",
    "contentType": None,
    "payloadBase64": "",
    "error": "answered 400",
    "attempts": [{"at": "2030-01-31T12:00:01Z", "status": 400, "error": "answered 400"}],
    "response": "",
}


@pytest.mark.parametrize("newer", [{}, {"aNewField": 1}])
def test_a_missing_field_has_a_default_and_an_unknown_one_is_ignored(newer):
    letter = DeadLetter.model_validate_json(json.dumps(RELEASED_DEAD_LETTER | newer))
    assert letter.headers == {}
    assert letter.as_json() == RELEASED_DEAD_LETTER


@pytest.mark.filterwarnings("error")
def test_a_newer_services_code_is_kept():
    cause = {"code": "a-new-cause", "detail": "Something new."}
    assert Cause.model_validate_json(json.dumps(cause)).as_json() == cause
