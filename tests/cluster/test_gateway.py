import json
import time

from tests.cluster import kube

POLICIES = "idempotencypolicies"


def test_a_labelled_deployment_deduplicates_across_its_replicas(lab, shop):
    answers = [lab.call(f"{shop}/charges", {"Idempotency-Key": "once"}, "once") for _ in range(20)]
    assert len({answer["json"]["effect"] for answer in answers}) == lab.delivered("app").count("once") == 1
    assert [answer["headers"].get("idempotent-replayed") for answer in answers] == [None] + ["true"] * 19
    pods = {lab.call(f"{shop}/charges", {"Idempotency-Key": f"new {n}"})["json"]["pod"] for n in range(20)}
    assert len(pods) == 2
    assert lab.call(f"{shop}/charges", {})["json"]["code"] == "key-missing"
    assert "2/2" in kube.kubectl("get", POLICIES, "-n", lab.namespace).stdout


def test_a_labelled_job_completes(lab, shop):
    lab.job("labelled", {"semel.dev/policy": "shop"}, command=["python", "-c", "pass"])
    [pod] = kube.find("pods", lab.namespace, "job-name=labelled")
    assert [container["name"] for container in pod["spec"]["initContainers"]] == ["semel-gateway"]


def test_a_dynamic_edit_reaches_the_gateways_with_no_restart(lab, shop, report):
    def refusing():
        return all(lab.call(f"{shop}/refunds", {})["status"] == 400 for _ in range(8))

    assert lab.call(f"{shop}/refunds", {})["status"] == 200
    before = kube.pod_lives(lab.namespace, "app.kubernetes.io/name=shop")
    edit = {"spec": {"rules": [{"paths": ["/charges", "/refunds"]}]}}
    kube.kubectl("patch", POLICIES, "shop", "-n", lab.namespace, "--type=merge", "-p", json.dumps(edit))
    started = time.monotonic()
    kube.until(refusing, pause=0.05)
    report(f"A policy's edit was in force {time.monotonic() - started:.2f} s after kubectl patch.")
    kube.await_condition(POLICIES, lab.namespace, "shop")
    assert kube.pod_lives(lab.namespace, "app.kubernetes.io/name=shop") == before


def test_a_static_edit_names_the_pods_to_restart(lab, shop):
    kube.patch(POLICIES, lab.namespace, "shop", {"spec": {"fingerprintHeaders": ["X-Currency"]}})
    condition = kube.await_condition(POLICIES, lab.namespace, "shop", "Ready", "False", "RestartNeeded")
    for pod in kube.find("pods", lab.namespace, "app.kubernetes.io/name=shop"):
        assert pod["metadata"]["name"] in condition["message"]
    kube.patch(POLICIES, lab.namespace, "shop", {"spec": {"fingerprintHeaders": None}})
    kube.await_condition(POLICIES, lab.namespace, "shop")


def test_a_service_that_bypasses_the_gateway_shows_with_the_fix(lab, shop):
    lab.apply(lab.service("bypass", {"app.kubernetes.io/name": "shop"}, 8000))
    kube.await_condition(POLICIES, lab.namespace, "shop", "Ready", "False", "ServiceBypassesGateway")
    description = lab.describe(POLICIES, "shop")
    assert "bypass" in description
    assert "targetPort" in description
    kube.patch("services", lab.namespace, "bypass", {"spec": {"ports": [{"port": 80, "targetPort": "http"}]}})
    kube.await_condition(POLICIES, lab.namespace, "shop")


def test_a_pod_that_was_labelled_after_it_started_shows_with_the_fix(lab, shop):
    kube.patch("pods", lab.namespace, "lab", {"metadata": {"labels": {"semel.dev/policy": "shop"}}})
    try:
        condition = kube.await_condition(POLICIES, lab.namespace, "shop", "Ready", "False", "GatewayMissing")
    finally:
        kube.patch("pods", lab.namespace, "lab", {"metadata": {"labels": {"semel.dev/policy": None}}})
    assert "lab" in condition["message"]
    kube.await_condition(POLICIES, lab.namespace, "shop")
