"""During an upgrade, gateways, sink services and stores of both versions serve one Redis."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import wait_until
from tests.support.receiver import Receiver, Reply
from tests.upgrade.callers import ALL_CALLERS, CASES, COUNTED_ALIKE, random_key
from tests.upgrade.deployment import OTHER_CHARGE, Sink, assert_replay, charged, http_sink, policy, problem
from tests.upgrade.versions import NEW, OLD

ANN = {"Authorization": "Bearer ann"}
UNAVAILABLE = 503, "store-unavailable"

# A route is the version of a gateway or sink service, and that of its store.
ROUTES = list(itertools.product([OLD, NEW], repeat=2))


def route_name(route):
    return "{}-on-{}-store".format(*route)


each_route = pytest.mark.parametrize("first", ROUTES, ids=route_name)
each_order = pytest.mark.parametrize(("first", "second"), [(OLD, NEW), (NEW, OLD)], ids=str)


@pytest.fixture(scope="module")
def stores(deployment):
    return {version: deployment.store(version) for version in (OLD, NEW)}


@pytest.fixture(scope="module")
def charge(deployment, stores):
    config = deployment.render(NEW, policy())
    gateways = {(version, store): deployment.gateway(version, stores[store], config) for version, store in ROUTES}
    return lambda route, *request: deployment.charge(gateways[route], *request)


@pytest.mark.parametrize(("kind", "make_key"), CASES)
@each_order
def test_a_key_runs_once_through_both_gateways(deployment, charge, first, second, kind, make_key):
    key, callers = make_key(), ALL_CALLERS[kind]
    answer = charge((first, NEW), key, callers.ann)
    assert answer.status_code == 201
    retry = charge((second, NEW), key, callers.ann)
    if first is OLD and kind in COUNTED_ALIKE:
        assert_replay(retry, answer)
    elif first is NEW:
        # A released gateway cannot open the new sealed format. It finds the record only if it counts the caller alike.
        assert problem(retry) == ((410, "response-not-stored") if kind in COUNTED_ALIKE else (422, "caller-changed"))
    elif retry.content != answer.content:
        assert problem(retry) in {(422, "caller-changed"), (410, "response-not-stored")}
    assert problem(charge((second, NEW), key, callers.ann, OTHER_CHARGE)) == (422, "key-reused")
    assert_replay(charge((first, NEW), key, callers.ann), answer)
    assert deployment.app.runs(key) == 1


@each_order
def test_a_key_runs_once_though_both_cookie_and_body_change(deployment, charge, first, second):
    key = random_key()
    assert charge((first, NEW), key, {"Cookie": "sid=ann; csrf=1"}).status_code == 201
    assert problem(charge((second, NEW), key, {"Cookie": "sid=ann; csrf=2"}, OTHER_CHARGE)) == (422, "key-reused")
    assert deployment.app.runs(key) == 1


@pytest.mark.parametrize(("kind", "make_key"), CASES)
def test_no_route_shows_bob_what_a_new_gateway_stored_for_ann(charge, kind, make_key):
    key, callers = make_key(), ALL_CALLERS[kind]
    anns = charge((NEW, NEW), key, callers.ann)
    assert anns.status_code == 201
    for route in ROUTES:
        bobs = charge(route, key, callers.bob)
        assert anns.headers["X-Charge"] not in f"{bobs.headers} {bobs.text}", route_name(route)


@pytest.mark.parametrize("kind", COUNTED_ALIKE)
def test_two_callers_of_released_gateways_still_share_a_key_for_different_requests(deployment, charge, kind):
    key, callers = random_key(), ALL_CALLERS[kind]
    requests = (key, callers.ann), (key, callers.bob, OTHER_CHARGE)
    answers = [charge((OLD, NEW), *request) for request in requests]
    assert [answer.status_code for answer in answers] == [201, 201]
    for request, answer in zip(requests, answers, strict=True):
        assert_replay(charge((OLD, NEW), *request), answer)
    assert deployment.app.runs(key) == 2


def refused_by_old_store(store, answer):
    """An old store may refuse what it cannot read. A new one has no such excuse."""
    return store is OLD and answer.status_code == 503 and problem(answer) == UNAVAILABLE


@each_route
@pytest.mark.parametrize("outcome", ["running", "finished", "unknown"])
def test_a_claim_holds_on_every_route_or_fails_there(deployment, charge, first, outcome):
    key, may_answer = random_key(), threading.Event()
    reply = deployment.app.next_reply[key] = Reply(None) if outcome == "unknown" else charged(after=may_answer)
    with ThreadPoolExecutor() as pool:
        request = pool.submit(charge, first, key, ANN)
        wait_until(lambda: deployment.app.runs(key) or request.done())
        if not deployment.app.runs(key):
            # Only a new gateway's claim may be too new for its store, and then the key must stay usable.
            assert (first, problem(request.result())) == ((NEW, OLD), UNAVAILABLE)
            del deployment.app.next_reply[key]
            assert (charge((NEW, NEW), key, ANN).status_code, deployment.app.runs(key)) == (201, 1)
            return
        if outcome != "running":
            may_answer.set()
            request.result()
        retries = {route: charge(route, key, ANN) for route in ROUTES}
        may_answer.set()
        assert request.result().status_code == (reply.status or 502)

    refusals = {
        "running": {(409, "request-in-flight")},
        "finished": {(410, "response-not-stored"), (422, "caller-changed")},
        "unknown": {(502, "outcome-unknown")},
    }
    for (version, store), retry in retries.items():
        replayed = outcome == "finished" and retry.content == reply.body
        assert replayed or refused_by_old_store(store, retry) or problem(retry) in refusals[outcome], (version, store)
    assert deployment.app.runs(key) == 1


@pytest.mark.parametrize("routes", [[(OLD, NEW), (NEW, NEW)], ROUTES], ids=["new-store", "both-stores"])
def test_a_key_sent_on_several_routes_at_the_same_moment_runs_once(deployment, charge, routes):
    together = threading.Barrier(2 * len(routes))

    def send(route, key, headers):
        together.wait()
        return charge(route, key, headers)

    with ThreadPoolExecutor(together.parties) as pool:
        for kind, make_key in CASES * 4:
            key = make_key()
            requests = [pool.submit(send, route, key, ALL_CALLERS[kind].ann) for route in routes * 2]
            answers = [request.result() for request in requests]
            assert deployment.app.runs(key) == 1, kind
            assert len({answer.content for answer in answers if answer.status_code == 201}) == 1


@each_order
def test_a_claim_of_the_key_api_holds_in_the_other_store_or_fails_there(deployment, stores, first, second):
    key, owner = random_key(), random_key()

    def call(store, name, **fields):
        return deployment.call(stores[store], "POST", f"policies/payments/keys/{name}", json={"key": key} | fields)

    assert call(first, "claim", owner=owner).status_code == 201
    running = call(second, "claim", owner=random_key())
    completion = call(first, "complete", owner=owner, result=7)
    if refused_by_old_store(first, completion):
        # The new store has converted the record, so the client's retry must succeed there.
        completion = call(NEW, "complete", owner=owner, result=7)
    assert completion.status_code == 204
    finished = call(second, "claim", owner=random_key())
    assert refused_by_old_store(second, running) or problem(running) == (409, "request-in-flight")
    assert refused_by_old_store(second, finished) or finished.json() == {"state": "completed", "result": 7}


def test_sink_services_of_both_versions_share_a_queue(deployment, stores):
    receiver = deployment.enter_context(Receiver())
    config = deployment.render(NEW, http_sink("orders", url=receiver.url))
    services = [deployment.sink_service(version, stores[store], config) for version, store in ROUTES]
    sinks = [Sink(deployment, service, "orders") for service in services]
    ids = [f"order-{n}" for n in range(40)]
    for id, first in zip(ids, itertools.cycle(sinks)):
        assert first.publish(id, {"Ordering-Key": "customer"})["status"] == "accepted"
        assert [sink.publish(id)["status"] for sink in sinks] == ["duplicate"] * len(sinks)
    for sink in sinks:
        sink.wait_for(backlogMessages=0, backlogBytes=0, deadLetters=0)
    assert receiver.bodies == [id.encode() + b"\xff" for id in ids]
