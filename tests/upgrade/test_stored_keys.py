"""The release stores keys in every state. Then the store is replaced, and new gateways find them all."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import wait_until
from tests.support.receiver import Receiver, Reply
from tests.upgrade.callers import ALL_CALLERS, CASES, COUNTED_ALIKE
from tests.upgrade.deployment import OTHER_CHARGE, assert_replay, charged, policy, problem
from tests.upgrade.versions import NEW, OLD

ANN = {"Authorization": "Bearer ann"}
BOB = {"Authorization": "Bearer bob"}
ISSUER_KEY = ec.generate_private_key(ec.SECP256R1())

STORE_ONCE = """
import contextlib, semel

semel.once("done", policy="payments", fingerprint="invoice").run(lambda: {"invoice": 42})
with contextlib.suppress(ZeroDivisionError):
    semel.once("crashed", policy="payments").run(lambda: 1 / 0)
"""

FIND_ONCE = """
import semel

for key, fingerprint in ("done", "invoice"), ("done", "refund"), ("crashed", ""):
    try:
        print(semel.once(key, policy="payments", fingerprint=fingerprint).run(lambda: "ran again"))
    except semel.SemelError as error:
        print(type(error).__name__)
"""


def signed_in(user, token_id):
    claims = {"iss": "issuer", "aud": "shop", "sub": user, "jti": token_id, "exp": time.time() + 3600}
    return {"Authorization": "Bearer " + jwt.encode(claims, ISSUER_KEY, "ES256", {"kid": "1"})}


# By policy, the headers of a user's nth try. They change only in what the scope leaves out.
SCOPED = {
    "by-header": lambda user, n: {"X-User-Id": user, "Authorization": f"Bearer {n}"},
    "by-jwt": lambda user, n: signed_in(user, str(n)),
    "by-cookie": lambda user, n: {"Cookie": f"sid={user}; seen={n}"},
}


def policies(deployment):
    public_key = jwt.get_algorithm_by_name("ES256").to_jwk(ISSUER_KEY.public_key(), as_dict=True) | {"kid": "1"}
    issuer = deployment.enter_context(Receiver(Reply(body=json.dumps({"keys": [public_key]}).encode())))
    return [
        policy(upstreamTimeout="1h", maxResponseBytes=1000),
        policy("by-header", scope={"headers": ["X-User-Id"]}),
        policy("by-jwt", scope={"jwt": {"jwksUri": issuer.url, "issuer": "issuer", "audience": "shop"}}),
        policy("by-cookie", scope={"cookies": ["sid"]}),
    ]


def store_keys(deployment, store, gateways):
    """Returns the first answers."""
    gateway, first = gateways["payments"], {}
    for kind, make_key in CASES:
        first[kind, make_key] = deployment.charge(gateway, make_key(), ALL_CALLERS[kind].ann)
    for name, headers in SCOPED.items():
        first[name] = deployment.charge(gateways[name], name, headers("ann", 1))
    first["cookie-absent"] = deployment.charge(gateways["by-cookie"], "cookie-absent", {"Cookie": "session=ann"})
    first["shared-by-ann"] = deployment.charge(gateway, "shared", ANN)
    first["shared-by-bob"] = deployment.charge(gateway, "shared", BOB, OTHER_CHARGE)
    assert {answer.status_code for answer in first.values()} == {201}

    replies = {key: charged(500) for key in ("failed", "failed-to-release", "failed-by-status")}
    replies |= {key: Reply(None) for key in ("unknown", "unknown-to-release", "to-resolve", "resolved", "released")}
    replies |= {"too-large": Reply(201, body=bytes(1001)), "freed": Reply(409, {"Idempotency-Release": "true"})}
    for key, reply in replies.items():
        deployment.app.next_reply[key] = reply
        first[key] = deployment.charge(gateway, key, ANN)
        assert first[key].status_code == (reply.status or 502)

    env = deployment.variables(store)
    OLD.semel("keys", "resolve", "payments", "resolved", "--status", 201, "--body", '{"id": 7}', "--yes", env=env)
    OLD.semel("keys", "release", "payments", "released", "--yes", env=env)
    OLD.run("-c", STORE_ONCE, env=env)
    return first


def records(deployment, store, key):
    answer = deployment.call(store, "POST", "policies/payments/keys/get", json={"key": key})
    return answer.raise_for_status().json()["records"]


@pytest.fixture(scope="module")
def upgraded(deployment):
    resources = policies(deployment)
    names = [resource["metadata"]["name"] for resource in resources]
    store, config = deployment.store(OLD), deployment.render(OLD, *resources)
    old_gateways = {name: deployment.gateway(OLD, store, config, name) for name in names}
    first = store_keys(deployment, store, old_gateways)

    pool = deployment.enter_context(ThreadPoolExecutor())
    may_answer = threading.Event()
    deployment.callback(may_answer.set)
    deployment.app.next_reply["running"] = charged(after=may_answer)
    running = pool.submit(deployment.charge, old_gateways["payments"], "running", ANN)
    wait_until(lambda: deployment.app.runs("running"))
    shown = {key: records(deployment, store, key) for key in ("shared", "failed", "unknown", "resolved", "done")}

    store.terminate()
    store, config = deployment.store(NEW, store.port), deployment.render(NEW, *resources)
    gateways = {name: deployment.gateway(NEW, store, config, name) for name in names}
    return SimpleNamespace(
        store=store,
        gateways=gateways,
        old_gateway=old_gateways["payments"],
        first=first,
        shown=shown,
        running=running,
        may_answer=may_answer,
        charge=lambda *request: deployment.charge(gateways["payments"], *request),
        keys=lambda *arguments: NEW.semel("keys", *arguments, env=deployment.variables(store)),
    )


def key_of(answer):
    return answer.request.headers["Idempotency-Key"]


@pytest.mark.parametrize(("kind", "make_key"), CASES)
def test_a_finished_key_replays_where_the_rules_agree_and_is_refused_elsewhere(deployment, upgraded, kind, make_key):
    first = upgraded.first[kind, make_key]
    retry = upgraded.charge(key_of(first), ALL_CALLERS[kind].ann)
    if kind in COUNTED_ALIKE:
        assert_replay(retry, first)
    else:
        assert problem(retry) == (422, "caller-changed")
    assert_replay(deployment.charge(upgraded.old_gateway, key_of(first), ALL_CALLERS[kind].ann), first)
    assert deployment.app.runs(key_of(first)) == 1


@pytest.mark.parametrize(("kind", "make_key"), CASES)
def test_a_finished_key_neither_runs_nor_replays_for_a_changed_caller_or_request(deployment, upgraded, kind, make_key):
    key, callers = key_of(upgraded.first[kind, make_key]), ALL_CALLERS[kind]
    assert problem(upgraded.charge(key, callers.bob)) == (422, "caller-changed")
    assert problem(upgraded.charge(key, callers.ann, OTHER_CHARGE)) == (422, "key-reused")
    assert problem(upgraded.charge(key, callers.bob, OTHER_CHARGE)) == (422, "key-reused")
    assert deployment.app.runs(key) == 1


@pytest.mark.parametrize("name", SCOPED)
def test_a_scope_names_the_same_callers(deployment, upgraded, name):
    gateway, headers = upgraded.gateways[name], SCOPED[name]
    assert_replay(deployment.charge(gateway, name, headers("ann", 2)), upgraded.first[name])
    assert deployment.app.runs(name) == 1
    bobs = deployment.charge(gateway, name, headers("bob", 1))
    assert bobs.content != upgraded.first[name].content
    assert (bobs.status_code, deployment.app.runs(name)) == ((422, 1) if name == "by-cookie" else (201, 2))


def test_a_response_stored_without_the_scopes_cookie_is_not_shown_to_another_session(deployment, upgraded):
    answer = deployment.charge(upgraded.gateways["by-cookie"], "cookie-absent", {"Cookie": "session=bob"})
    assert (problem(answer), deployment.app.runs("cookie-absent")) == ((422, "caller-changed"), 1)


def test_two_callers_of_one_key_keep_their_own_responses(deployment, upgraded):
    assert_replay(upgraded.charge("shared", ANN), upgraded.first["shared-by-ann"])
    assert_replay(upgraded.charge("shared", BOB, OTHER_CHARGE), upgraded.first["shared-by-bob"])
    assert deployment.app.runs("shared") == 2


def test_each_state_gets_its_answer(deployment, upgraded):
    assert_replay(upgraded.charge("failed", ANN), upgraded.first["failed"])
    assert problem(upgraded.charge("unknown", ANN)) == (502, "outcome-unknown")
    too_large = upgraded.charge("too-large", ANN)
    assert (problem(too_large), too_large.json()["originalStatus"]) == ((410, "response-not-stored"), 201)
    resolved = upgraded.charge("resolved", ANN)
    assert (resolved.status_code, resolved.json()) == (201, {"id": 7})
    assert problem(upgraded.charge("resolved", BOB)) == (422, "caller-changed")
    assert [deployment.app.runs(key) for key in ("failed", "unknown", "too-large", "resolved")] == [1, 1, 1, 1]


def test_records_are_shown_as_before(deployment, upgraded):
    for key, before in upgraded.shown.items():
        after = {record["handle"]: record for record in records(deployment, upgraded.store, key)}
        assert len(after) == len(before) > 0
        for record in before:
            assert {field: after[record["handle"]][field] for field in record} == record
    unknown = json.loads(upgraded.keys("unknown", "-o", "json"))["records"]
    assert {"unknown", "crashed"} <= {record["key"] for record in unknown}


def test_a_request_that_runs_through_the_upgrade_is_finished_in_the_new_store(deployment, upgraded):
    assert problem(upgraded.charge("running", ANN)) == (409, "request-in-flight")
    upgraded.may_answer.set()
    first = upgraded.running.result()
    assert first.status_code == 201
    assert_replay(upgraded.charge("running", ANN), first)
    assert deployment.app.runs("running") == 1


def assert_runs_once_more(deployment, gateway, key):
    again = deployment.charge(gateway, key, ANN)
    assert again.status_code == 201
    assert_replay(deployment.charge(gateway, key, ANN), again)
    assert deployment.app.runs(key) == 2


@pytest.mark.parametrize("key", ["released", "freed"])
def test_a_key_that_was_free_is_free(deployment, upgraded, key):
    assert_runs_once_more(deployment, upgraded.gateways["payments"], key)


@pytest.mark.parametrize("key", ["unknown-to-release", "failed-to-release"])
def test_the_command_line_frees_an_unknown_outcome_and_a_failure(deployment, upgraded, key):
    upgraded.keys("release", "payments", key, "--yes")
    assert_runs_once_more(deployment, upgraded.gateways["payments"], key)


def test_release_on_status_frees_a_failure(deployment, upgraded):
    gateway = deployment.gateway(NEW, upgraded.store, deployment.render(NEW, policy(releaseOnStatus=["5xx"])))
    assert_runs_once_more(deployment, gateway, "failed-by-status")


def test_an_unknown_outcome_can_be_resolved(deployment, upgraded):
    upgraded.keys("resolve", "payments", "to-resolve", "--status", 201, "--body", '{"id": 8}', "--yes")
    for gateway in upgraded.gateways["payments"], upgraded.old_gateway:
        answer = deployment.charge(gateway, "to-resolve", ANN)
        assert (answer.status_code, answer.json()) == (201, {"id": 8})
    assert deployment.app.runs("to-resolve") == 1


@pytest.mark.parametrize("client", [OLD, NEW], ids=str)
def test_once_finds_its_results(deployment, upgraded, client):
    printed = client.run("-c", FIND_ONCE, env=deployment.variables(upgraded.store))
    assert printed.splitlines() == ["{'invoice': 42}", "KeyReused", "OutcomeUnknown"]
