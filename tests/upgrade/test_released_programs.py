"""The released gateway, sink service, command line and Python client keep working beside a new store.

The new command line also works against the released services.
"""

import base64
import json

import pytest
from standardwebhooks import Webhook

from tests.support.receiver import Receiver, Reply
from tests.upgrade.callers import random_key
from tests.upgrade.deployment import Sink, assert_replay, http_sink, policy, problem
from tests.upgrade.versions import NEW, OLD

SIGNING_SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "receiver", "labels": {"semel.dev/sink-secret": "true"}},
    "stringData": {"signing": SIGNING_SECRET, "token": "Bearer receiver"},
}

CLIENT_PROGRAM = """
import asyncio, sys, semel

key = sys.argv[1]

async def main():
    async with semel.AsyncSink() as sink:
        print((await sink.publish("again", id="one")).status)
    print(await semel.once(key).run_async(asyncio.sleep, 0, "ran again"))

with semel.Sink() as sink:
    print(sink.publish("one", id="one", ordering_key="customer").status)
    print(*[receipt.status for receipt in sink.publish_many([semel.Message("two", ordering_key="customer")])])
with semel.once(key) as block:
    block.release()
print(semel.once(key).run(lambda: "ran"))
asyncio.run(main())
"""

each_version = pytest.mark.parametrize("version", [OLD, NEW], ids=str)
each_pair = pytest.mark.parametrize(("version", "renderer"), [(OLD, OLD), (OLD, NEW), (NEW, OLD)], ids=str)
each_command_line = pytest.mark.parametrize(
    ("commands", "version", "store_version"), [(OLD, OLD, NEW), (OLD, NEW, NEW), (NEW, OLD, OLD)], ids=str
)


@pytest.fixture(scope="module")
def new_store(deployment):
    return deployment.store(NEW)


@pytest.fixture(scope="module")
def stores(deployment, new_store):
    return {OLD: deployment.store(OLD), NEW: new_store}


@each_pair
def test_a_gateway_follows_the_config_of_either_version(deployment, new_store, version, renderer):
    rules = [{"paths": ["/charges/**"], "key": "Required"}]
    config = deployment.render(renderer, policy(rules=rules, releaseOnStatus=[429], scope={"headers": ["X-User-Id"]}))
    gateway, key = deployment.gateway(version, new_store, config), random_key()
    assert problem(deployment.http.post(f"{gateway.url}/charges")) == (400, "key-missing")
    deployment.app.next_reply[key] = Reply(429)
    assert deployment.charge(gateway, key, {"X-User-Id": "ann"}).status_code == 429
    first = deployment.charge(gateway, key, {"X-User-Id": "ann"})
    assert_replay(deployment.charge(gateway, key, {"X-User-Id": "ann", "Authorization": "refreshed"}), first)
    assert deployment.charge(gateway, key, {"X-User-Id": "bob"}).content != first.content
    assert (first.status_code, deployment.app.runs(key)) == (201, 3)


@each_pair
def test_a_sink_service_follows_the_config_of_either_version(deployment, new_store, name, version, renderer):
    receiver = deployment.enter_context(Receiver(500, 200))
    resource = http_sink(
        name,
        url=receiver.url,
        retry={"initialDelay": "10ms", "minimumDelay": "1ms"},
        signing={"secretRefs": [{"name": "receiver", "key": "signing"}]},
        secretHeaders={"Authorization": {"name": "receiver", "key": "token"}},
    )
    service = deployment.sink_service(version, new_store, deployment.render(renderer, resource, SECRET))
    sink = Sink(deployment, service, name)
    [receipt] = sink.publish_rows([{"payload": '{"order": 1}'}])
    sink.wait_for(backlogMessages=0)
    assert [request.key for request in receiver.requests] == [receipt["messageId"]] * 2
    for request in receiver.requests:
        assert request.headers["Authorization"] == "Bearer receiver"
        assert Webhook(SIGNING_SECRET).verify(request.body, dict(request.headers)) == {"order": 1}


@each_version
def test_the_released_python_client(deployment, new_store, name, version):
    receiver = deployment.enter_context(Receiver())
    service = deployment.sink_service(version, new_store, deployment.render(NEW, http_sink(name, url=receiver.url)))
    env = deployment.variables(new_store, service)
    env["SEMEL_SINK_TOKEN"] = deployment.token("--sink", name)
    env["SEMEL_STORE_TOKEN"] = deployment.token("--policy", "payments")
    printed = OLD.run("-c", CLIENT_PROGRAM, name, env=env)
    assert printed.split() == ["accepted", "accepted", "ran", "duplicate", "ran"]
    Sink(deployment, service, name).wait_for(backlogMessages=0)
    assert receiver.bodies == [b"one", b"two"]


@each_command_line
def test_the_key_commands(deployment, stores, commands, version, store_version):
    store = stores[store_version]

    def keys(*arguments):
        return commands.semel("keys", *arguments, env=deployment.variables(store))

    gateway = deployment.gateway(version, store, deployment.render(NEW, policy()))
    to_release, to_resolve = random_key(), random_key()
    for key in to_release, to_resolve:
        deployment.app.next_reply[key] = Reply(None)
        assert problem(deployment.charge(gateway, key)) == (502, "outcome-unknown")
    unknown = json.loads(keys("unknown", "-o", "json"))["records"]
    assert {record["key"] for record in unknown} == {to_release, to_resolve}

    keys("release", "payments", to_release, "--yes")
    keys("resolve", "payments", to_resolve, "--status", 202, "--body", "7", "--yes")
    assert [deployment.charge(gateway, key).status_code for key in (to_release, to_resolve)] == [201, 202]
    assert [deployment.app.runs(key) for key in (to_release, to_resolve)] == [2, 1]
    [record] = json.loads(keys("get", "payments", to_release, "-o", "json"))["records"]
    assert (record["state"], record["status"]) == ("finished", 201)
    assert record["handle"] in keys("get", "payments", to_release)


@each_command_line
def test_the_sink_commands(deployment, stores, name, tmp_path, commands, version, store_version):
    store = stores[store_version]
    receiver = deployment.enter_context(Receiver(500))
    retry = {"initialDelay": "1h", "maximumDelay": "1h", "requestTimeout": "24h"}
    config = deployment.render(NEW, http_sink(name, url=receiver.url, retry=retry))
    service = deployment.sink_service(version, store, config)
    sink = Sink(deployment, service, name)

    def semel(*arguments):
        return commands.semel(*arguments, env=deployment.variables(store, service))

    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"payload": payload}) + "\n" for payload in ("purged", "redriven", "resumed")))
    assert json.loads(semel("send", name, rows, "-o", "json"))["accepted"] == 3
    sink.wait_for(failingMessages=3, inFlight=0)
    assert name in semel("sinks", "list")
    if commands == NEW:  # The released `semel usage` reads the fields of the sample, which are gone.
        assert name in semel("usage")
    assert "500" in semel("sinks", "status", name)
    purged, redriven, resumed = (message["messageId"] for message in sink.get("/messages")["messages"])
    assert resumed in semel("sinks", "messages", name)

    semel("sinks", "skip", name, purged, redriven, "--yes")
    assert purged in semel("sinks", "dead-letters", name)
    semel("sinks", "purge", name, "--id", purged, "--yes")
    receiver.script(200)
    semel("sinks", "redrive", name, "--yes")
    semel("sinks", "resume", name)
    sink.wait_for(backlogMessages=0, deadLetters=0)
    assert sorted(receiver.bodies[3:]) == [b"redriven", b"resumed"]
