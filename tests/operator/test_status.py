from dataclasses import replace

import pytest

from semel_core.api.answers.sinks import SinkStatus
from semel_operator import objects
from semel_operator.objects import Resource, Service
from semel_operator.reconcile import desired, status
from semel_operator.reconcile.status import ObservedConfig
from tests.operator.test_desired import plan, sink

POLICY = desired.plan_policy(Resource("shop", "pay", "uid", objects.POLICY, 2, "2026-01-01T00:00:00Z", {}, {}))
POD = objects.read_pod(
    {
        "metadata": {
            "namespace": "shop",
            "name": "app-1",
            "uid": "uid",
            "labels": {"app": "pay"},
            "annotations": {"semel.dev/app-port": "8080"},
        },
        "spec": {
            "containers": [{"name": "app", "ports": [{"name": "renamed", "containerPort": 8080}]}],
            "initContainers": [{"name": "semel-gateway", "ports": [{"name": "http", "containerPort": 15380}]}],
        },
        "status": {"phase": "Running", "podIP": "192.0.2.1"},
    }
)
IDLE = SinkStatus(
    state="Running",
    backlog_messages=0,
    backlog_bytes=0,
    in_flight=0,
    dead_letters=0,
    acknowledged_through=0,
    lag_seconds=0.4,
    error=None,
    failing_messages=0,
    next_attempt_at=None,
    held_until=None,
    receiver_down=False,
    secret_error=None,
    causes=[],
)


def judge(pod=POD, services=(), **shown):
    seen = ObservedConfig(pod, {"shop/pay": POLICY.version._replace(**shown)})
    return status.judge_policy(POLICY, [], [pod], services, [seen])


@pytest.mark.parametrize(
    ("state", "reason", "words", "gateways"),
    [
        (judge(), "Applied", "this generation", "1/1"),
        (judge(generation=1), "Propagating", "app-1", "0/1"),
        (judge(created=1), "Propagating", "app-1", "0/1"),
        (judge(static_digest="older"), "RestartNeeded", "app-1", "0/1"),
        (status.judge_policy(POLICY, [], [replace(POD, has_gateway=False)], [], []), "GatewayMissing", "app-1", "0/1"),
    ],
)
def test_a_policy_names_the_pods_that_keep_it_from_being_ready(state, reason, words, gateways):
    [ready] = state.conditions
    assert (ready.reason, state.fields["gateways"]) == (reason, gateways)
    assert words in ready.message


@pytest.mark.parametrize(
    ("app", "target", "bypasses"),
    [("pay", 8080, True), ("pay", "renamed", True), ("pay", "http", False), ("pay", 9100, False), ("x", 8080, False)],
)
def test_a_service_that_reaches_the_app_itself_gets_the_fix(app, target, bypasses):
    [ready] = judge(services=[Service("shop", "front", "uid", {"app": app}, {80: target})]).conditions
    assert (ready.reason == "ServiceBypassesGateway") == bypasses
    assert (f"from {target} to http" in ready.message) == bypasses


def sink_status(previous, now, **queue):
    [planned] = plan([sink()]).values()
    state = status.judge_sink(
        planned, [], [ObservedConfig(POD, {"shop/orders": planned.version})], IDLE.model_copy(update=queue)
    )
    return status.next_status(previous, state, 1, now)


def test_a_status_changes_and_makes_events_only_when_something_has_happened():
    def events(before, after):
        return [(kind, condition["reason"]) for kind, condition in status.transitions(before, after)]

    fine = sink_status({}, "first")
    assert sink_status(fine, "later") == fine
    failing = sink_status(fine, "second", error="answered 500")
    still = sink_status(failing, "third", error="answered 503")
    assert [condition["lastTransitionTime"] for condition in still["conditions"]] == ["first", "second"]
    assert "answered 503" in still["conditions"][1]["message"]
    assert events({}, fine) == events(failing, still) == []
    assert events(fine, failing) == [("Warning", "ReceiverFailing")]
    assert events(still, sink_status(still, "fourth")) == [("Normal", "Delivering")]


def test_a_service_for_a_port_that_the_pod_never_declared_gets_the_fix():
    service = Service("shop", "front", "uid", {"app": "pay"}, {80: 8080})
    [ready] = judge(replace(POD, app_ports=frozenset()), [service]).conditions
    assert ready.reason == "ServiceBypassesGateway"
    assert "declare port 8080" in ready.message
