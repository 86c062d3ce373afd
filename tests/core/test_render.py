import base64
import json
import re

import pytest

from semel_core.config.render import holds_secrets, render_policy, render_sink, static_digest
from semel_core.resources.field_errors import InvalidResource, validate
from semel_core.resources.objects import HttpSink, IdempotencyPolicy, Secret
from tests.support.resource_cases import OAUTH2, REF
from tests.support.resources import manifest, secret_manifest


def sink(name="orders", namespace="default", generation=None, **spec):
    spec = {"url": "https://receiver.example", **spec}
    return validate(HttpSink, manifest("HttpSink", name, spec, namespace=namespace, generation=generation))


def secrets(values, **metadata):
    secret = validate(Secret, secret_manifest("credentials", values, **metadata))
    return {secret.metadata.resource: secret}


def rendered_values(files):
    values = json.loads(files["default_orders.secrets.json"])["values"]
    return {name: base64.b64decode(value) for name, value in values.items()}


def test_a_policy_has_a_static_and_a_dynamic_file():
    policy = manifest("IdempotencyPolicy", "a", {"retention": "7d", "idempotencyHeader": "X-Key"}, generation=3)
    files = {name: json.loads(text) for name, text in render_policy(validate(IdempotencyPolicy, policy)).items()}
    assert list(files) == ["static.json", "dynamic.json"]
    assert [file["semelFormat"] for file in files.values()] == [1, 1]
    assert files["static.json"]["settings"].keys() == {"idempotencyHeader", "fingerprintHeaders", "scope"}
    assert (files["dynamic.json"]["settings"]["retention"], files["dynamic.json"]["generation"]) == ("7d", 3)


def test_a_dynamic_edit_changes_only_the_dynamic_file():
    before, after = (
        render_sink(sink(generation=n, maxInFlight=n, secretHeaders={"X-A": REF}), secrets({"token": "a"}))
        for n in (1, 2)
    )
    assert [name for name in before if before[name] != after[name]] == ["default_orders.dynamic.json"]


def test_the_static_digest_follows_meaning_not_spelling():
    digest = static_digest(sink(headers={"A": "1", "B": "2"}))
    assert digest == static_digest(sink(headers={"B": "2", "A": "1"}, keepAlive=True, suspend=True))
    assert digest != static_digest(sink(headers={"A": "1", "B": "3"}))


def test_file_names_are_distinct_config_map_keys():
    names = [("a", "b-c"), ("a-b", "c"), ("a", "b.static"), ("a", "b"), ("n" * 63, "a" * 242), ("n" * 63, "a" * 241)]
    files = [file for namespace, name in names for file in render_sink(sink(name, namespace), {})]
    assert len(set(files)) == 2 * len(names)
    assert all(re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", file) for file in files)


def test_only_the_secrets_file_holds_values_and_only_those_in_use():
    files = render_sink(sink(secretHeaders={"X-A": REF}), secrets({"token": "hunter2", "other": "unused"}))
    assert rendered_values(files) == {"credentials/token": b"hunter2"}
    public = "".join(text for name, text in files.items() if not holds_secrets(name))
    assert "hunter2" not in public
    assert base64.b64encode(b"hunter2").decode() not in public


def test_a_final_line_break_is_dropped_from_tokens_but_not_from_certificates():
    resource = sink(oauth2=OAUTH2, tls={"caRef": REF | {"key": "ca"}})
    files = render_sink(resource, secrets({"token": "hunter2\r\n", "ca": "PEM\n"}))
    assert rendered_values(files) == {"credentials/token": b"hunter2", "credentials/ca": b"PEM\n"}


@pytest.mark.parametrize(
    ("available", "advice"),
    [
        ({}, "needs a Secret credentials in namespace default"),
        (secrets({"token": "hunter2"}, namespace="other"), "needs a Secret credentials in namespace default"),
        (secrets({"token": "hunter2"}, labels={}), 'labelled semel.dev/sink-secret: "true"'),
        (secrets({"token": "hunter2"}, labels={"semel.dev/sink-secret": "false"}), "labelled"),
        (secrets({"other": "hunter2"}), "has no key token"),
        (secrets({"token": "\n"}), "is empty"),
        (secrets({"token": "hunter2\r\nX-B: b"}), "no CR or LF"),
    ],
)
def test_a_secret_that_cannot_be_used_is_refused(available, advice):
    with pytest.raises(InvalidResource, match=r"^spec\.secretHeaders\.X-A: ") as raised:
        render_sink(sink(secretHeaders={"X-A": REF}), available)
    assert advice in str(raised.value)
    assert "hunter2" not in str(raised.value)
