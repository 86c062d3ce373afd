import sys

from click.testing import CliRunner

from semel_cli.demo.__main__ import app
from semel_core.resources.field_errors import validate
from semel_core.resources.objects import HttpSink, IdempotencyPolicy
from semel_operator import names
from tests.charts.helm import parsed, pods, render
from tests.support.processes import Server, free_port, semel_service, wait_until
from tests.support.resources import write_policy, write_sink


def test_the_resources_are_valid_and_the_pods_use_them():
    objects = render("semel-demo")
    validate(IdempotencyPolicy, objects["IdempotencyPolicy/payments"])
    validate(HttpSink, objects["HttpSink/orders"])
    assert objects["Deployment/shop"]["spec"]["template"]["metadata"]["labels"][names.POLICY_LABEL] == "payments"
    assert pods(objects)["receiver"]["containers"][0]["envFrom"] == [
        {"secretRef": {"name": names.sink_objects("orders")}}
    ]
    for pod in pods(objects).values():
        (container,) = pod["containers"]
        assert (
            parsed(app, container, ["python", "-m", "semel_cli.demo"])["port"] == container["ports"][0]["containerPort"]
        )


def test_the_client_shows_a_replay_and_a_retried_webhook(tmp_path, store, name):
    def demo(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    receiver = f"{url}/webhooks/orders"
    policy = write_policy(tmp_path, name, {})
    sinks = write_sink(tmp_path, name, {"url": receiver, "retry": {"initialDelay": "100ms"}})
    with (
        Server([sys.executable, "-m", "semel_cli.demo", "serve", "--port", port], port, tmp_path),
        semel_service(tmp_path, "gateway", "--config", policy, "--store", store.url, "--upstream", url) as gateway,
        semel_service(tmp_path, "sink", "--config", sinks, "--store", store.url) as sink,
    ):
        assert "Replayed" not in demo("charge", "order-1", "--shop", gateway.url)
        assert demo("charge", "order-1", "--shop", gateway.url).splitlines() == [
            '201 {"charge": "ch_1", "amount": 42}  (Idempotent-Replayed: true)',
            "Times that the shop has charged order-1: 1",
        ]
        target = ("--sink", f"default/{name}", "--sink-url", sink.url, "--sink-token", "unused")
        for order in ("order-1", "order-2"):
            assert demo("publish", order, *target).startswith("202")
        wait_until(lambda: demo("attempts", "--receiver", receiver).count("  200  ") == 2)
        assert demo("attempts", "--receiver", receiver).count("  500  ") == 4
