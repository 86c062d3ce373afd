"""One Redis and one app, with services of either version around them. All tokens are minted by the release."""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import httpx

from tests.support.processes import Server, free_port, listening, redis_server, wait_until
from tests.support.receiver import Receiver, Reply
from tests.upgrade.versions import OLD

CHARGE = b'{"amount": 10}'
OTHER_CHARGE = b'{"amount": 99}'


def policy(name="payments", **spec):
    return _resource("IdempotencyPolicy", name, spec)


def http_sink(name, **spec):
    return _resource("HttpSink", name, spec)


def _resource(kind, name, spec):
    return {"apiVersion": "semel.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def problem(response):
    assert response.headers.get("Content-Type") == "application/problem+json", (response, response.content)
    return response.status_code, response.json()["code"]


def assert_replay(response, first):
    assert (response.status_code, response.content) == (first.status_code, first.content)
    assert response.headers["X-Charge"] == first.headers["X-Charge"]
    assert response.headers["Idempotent-Replayed"] == "true"


def charged(status=201, **options):
    """An answer that no other run of the app gives."""
    charge = secrets.token_hex(8)
    return Reply(status, {"X-Charge": charge}, b"\x00\xff" + charge.encode(), **options)


class App(Receiver):
    """Charges at each request, unless `next_reply` has another answer for the key."""

    def __init__(self):
        self.next_reply = {}
        super().__init__(lambda request: self.next_reply.pop(request.key, None) or charged())

    def runs(self, key):
        return sum(request.key == key for request in self.requests)


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.root_key = folder / "root.key"
        self.root_key.write_text(secrets.token_hex(32))
        self.admin_token = self.token("--admin")
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=60))
        self.redis = self.enter_context(redis_server(folder))
        self.app = self.enter_context(App())

    def token(self, *subject):
        return OLD.semel("token", "--root-key-file", self.root_key, *subject).strip()

    def render(self, version, *resources):
        folder = Path(mkdtemp(dir=self.folder))
        file = folder / "resources.json"
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))
        version.semel("render", "-f", file, "--out", folder)
        return folder

    def store(self, version, port=None):
        return self._serve(version, "store", "--redis", self.redis.url, "--root-key-file", self.root_key, port=port)

    def gateway(self, version, store, config, name="payments"):
        options = "--config", config / "policies/default" / name, "--store", store.url, "--upstream", self.app.url
        return self._serve(version, "gateway", *options, "--store-token", self.token("--policy", name))

    def sink_service(self, version, store, config):
        options = "--config", config / "sinks", "--store", store.url, "--root-key-file", self.root_key
        return self._serve(version, "sink", *options)

    def _serve(self, version, service, *options, port=None):
        port, admin_port = port or free_port(), free_port()
        command = [*version.python, "-m", "semel", "serve", service, "--port", port, "--admin-port", admin_port]
        server = self.enter_context(Server([*command, *options], port, self.folder))
        server.admin_url = f"http://127.0.0.1:{admin_port}"
        wait_until(lambda: listening(admin_port) and self.http.get(f"{server.admin_url}/readyz").is_success)
        return server

    def charge(self, gateway, key, headers=None, body=CHARGE):
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"} | (headers or {})
        return self.http.post(f"{gateway.url}/charges", headers=headers, content=body)

    def call(self, server, method, path, headers=None, **options):
        """A call to a store or a sink service, as the administrator."""
        headers = {"Authorization": f"Bearer {self.admin_token}"} | (headers or {})
        return self.http.request(method, f"{server.url}/v1/namespaces/default/{path}", headers=headers, **options)

    def variables(self, store, sink_service=None):
        """What the command line and the Python client need to find these services."""
        variables = {"SEMEL_STORE_URL": store.url, "SEMEL_STORE_TOKEN": self.admin_token}
        if sink_service:
            variables |= {"SEMEL_SINK_URL": sink_service.url, "SEMEL_SINK_TOKEN": self.admin_token}
        return variables


class Sink:
    """One sink's HTTP calls."""

    def __init__(self, deployment, service, name):
        self.deployment, self.service, self.name = deployment, service, name

    def call(self, method, path="", headers=None, **options):
        return self.deployment.call(self.service, method, f"sinks/{self.name}{path}", headers, **options)

    def get(self, path=""):
        return self.call("GET", path).raise_for_status().json()

    def post(self, path, **body):
        return self.call("POST", path, json=body).raise_for_status().json()

    def publish(self, id, headers=None):
        """The payload is the id and a byte that is not text."""
        headers = {"Idempotency-Key": id, "Content-Type": "text/x-order"} | (headers or {})
        return self.call("POST", "/messages", headers, content=id.encode() + b"\xff").raise_for_status().json()

    def publish_rows(self, rows):
        return self.call("POST", "/batches", json=rows).raise_for_status().json()["results"]

    def wait_for(self, **status):
        wait_until(lambda: status.items() <= self.get().items())
