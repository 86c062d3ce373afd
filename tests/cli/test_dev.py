import os
import re
import shlex
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml

from semel.errors import SemelError
from semel_cli.dev.source import choose_policy
from semel_core.resources.objects import IdempotencyPolicy
from tests.cli.running import SEMEL, refusal, semel
from tests.support.processes import Server, free_port, wait_until
from tests.support.resources import manifest, secret_manifest


class App(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, self.headers["X-Token"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def app():
    with ThreadingHTTPServer(("127.0.0.1", 0), App) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


class Dev(Server):
    def __init__(self, folder, *options):
        self.file = folder / "resources.yaml"
        self.ports = {name: free_port() for name in ("gateway", "sink", "store")}
        self.arguments = ["dev", "-f", self.file, "--data", folder / "the data", *options]
        self.arguments += [f"--{name}-port={port}" for name, port in self.ports.items()]
        super().__init__([*SEMEL, *self.arguments], self.ports["sink"], folder, {"TMPDIR": str(folder)})

    def start(self):
        self.log_file.write_text("")
        super().start()
        wait_until(lambda: "Semel is running" in self.log())
        return self

    def save(self, *resources):
        self.file.write_text(yaml.safe_dump_all(resources))

    def save_and_see(self, text, *resources):
        before = self.log().count(text)
        self.save(*resources)
        wait_until(lambda: self.log().count(text) > before)

    def post(self, service, path, **headers):
        return httpx.post(f"http://127.0.0.1:{self.ports[service]}{path}", content="a", headers=headers)

    def publish(self, key):
        return self.post("sink", "/v1/namespaces/default/sinks/orders/messages", **{"Idempotency-Key": key})


def policy(name="payments", **spec):
    return manifest("IdempotencyPolicy", name, spec)


def sink(url, **spec):
    return manifest("HttpSink", "orders", {"url": url, **spec})


def ask_redis(folder, command):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(max(folder.glob("semel-*/redis.sock"), key=os.path.getmtime)))
        connection.sendall(f"{command}\r\nQUIT\r\n".encode())
        return connection.makefile().read()


def redis_pid(folder):
    return int(re.search(r"process_id:(\d+)", ask_redis(folder, "INFO server"))[1])


def test_the_printed_commands_work_and_ctrl_c_cleans_up(scratch, app):
    dev = Dev(scratch, "--upstream", app.url)
    dev.save(
        policy(idempotencyHeader="X-Key", rules=[{"paths": ["/accounts/*/charges/**"]}]),
        sink(f"{app.url}/hook", secretHeaders={"X-Token": {"name": "receiver", "key": "token"}}),
        secret_manifest("receiver", {"token": "hunter2"}),
    )
    with dev:
        charge, publish = map(shlex.split, re.findall(r"curl .*", dev.log()))
        answers = [subprocess.check_output(line, text=True).lower() for line in (charge, charge, publish)]
        assert ["idempotent-replayed: true" in answer for answer in answers] == [False, True, False]
        wait_until(lambda: len(app.calls) == 2)
        settings = ask_redis(scratch, "CONFIG GET port appendonly appendfsync maxmemory-policy").split()[2:-1:2]
        assert set(settings[1::2]) == {"0", "yes", "always", "noeviction"}
        console = httpx.get(re.search(r"console +(\S+)", dev.log())[1], follow_redirects=True)
        assert "orders" in console.raise_for_status().text
        pid = redis_pid(scratch)
        dev.process.send_signal(signal.SIGINT)
        assert dev.process.wait() == 0
    assert app.calls == [("/accounts/1/charges", None), ("/hook", "hunter2")]
    assert not list(scratch.glob("semel-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_saves_are_applied_and_a_bad_one_disturbs_nothing(scratch, app):
    dev = Dev(scratch, "--upstream", app.url)
    dev.save(sink(f"{app.url}/hook"))
    with dev:
        assert dev.post("gateway", "/free").status_code == 200
        dev.save_and_see("The gateway restarted", policy(), sink(f"{app.url}/hook"))
        dev.save_and_see("Reloaded.\n", policy(rules=[{}]), sink(f"{app.url}/hook"))
        wait_until(lambda: dev.post("gateway", "/free").status_code == 400)

        dev.save_and_see("Not reloaded", policy(), sink(f"{app.url}/other", retry={"multiplier": 1}))
        assert re.search(r"resources.yaml:\d+: .* spec.retry.multiplier: must be from 1.01 to 100", dev.log())
        dev.save_and_see("Not reloaded")
        dev.save_and_see("choose it with --policy", policy(), policy("second"))
        assert dev.post("gateway", "/free").status_code == 400
        assert dev.publish("a").status_code == 202
        wait_until(lambda: ("/hook", None) in app.calls)

        dev.save_and_see("The gateway restarted", policy(idempotencyHeader="X-Key", rules=[{}]))
        assert [dev.post("gateway", "/once", **{"X-Key": "a"}).status_code for _ in range(2)] == [200, 200]
        assert app.calls.count(("/once", None)) == 1


def test_accepted_messages_survive_kills_and_one_folder_has_one_redis(scratch, app):
    dev = Dev(scratch)
    dev.save(sink(f"{app.url}/hook", suspend=True))
    with dev:
        assert "gateway" not in dev.log()
        assert dev.publish("a").json()["status"] == "accepted"
        assert "another `semel dev` is using" in refusal(semel(*Dev(scratch).arguments))

        os.kill(redis_pid(scratch), signal.SIGKILL)
        wait_until(lambda: dev.publish("b").status_code == 202)
    # That was SIGKILL. Its Redis holds the folder's lock, so the next start shows that it ended too.
    wait_until(lambda: not list(scratch.glob("semel-*")))
    dev.save(sink(f"{app.url}/hook"))
    with dev:
        assert dev.publish("a").json()["status"] == "duplicate"
        wait_until(lambda: len(app.calls) == 2)
        assert dev.terminate() == 0


def test_a_given_redis_needs_no_program_and_no_folder(scratch, app, redis, name):
    dev = Dev(scratch, "--redis", redis.url, "--upstream", app.url, "--policy", name)
    dev.env["PATH"] = str(scratch)
    dev.save(policy(), policy(name, rules=[{}]))
    with dev:
        assert dev.post("gateway", "/").json()["code"] == "key-missing"
    assert not (scratch / "the data").exists()


def test_a_taken_port_is_refused_with_its_flag(scratch, app):
    dev = Dev(scratch)
    dev.save(policy())
    assert "choose another with --sink-port" in refusal(semel(*dev.arguments, "--sink-port", app.server_port))


def test_a_service_that_cannot_start_is_one_line(scratch):
    dev = Dev(scratch, "--upstream", "localhost:8000")
    dev.save(policy())
    result = semel(*dev.arguments)
    assert "\n" not in refusal(result)
    assert not result.stdout


def test_a_redis_that_cannot_start_shows_its_log(scratch):
    dev = Dev(scratch)
    dev.save(policy())
    (scratch / "the data").mkdir()
    (scratch / "the data/appendonly.aof").write_text("*not an append-only file\r\n")
    assert "redis.log ends:" in refusal(semel(*dev.arguments))


def test_choosing_a_policy():
    policies = {
        f"{namespace}/{name}": IdempotencyPolicy.model_validate(
            manifest("IdempotencyPolicy", name, {}, namespace=namespace)
        )
        for namespace, name in [("a", "x"), ("b", "x"), ("b", "y")]
    }
    assert choose_policy(policies, "y") is policies["b/y"]
    assert choose_policy(policies, "a/x") is policies["a/x"]
    with pytest.raises(SemelError, match=r"from: a/x, b/x$"):
        choose_policy(policies, "x")
    with pytest.raises(SemelError, match="--policy z is not in the files"):
        choose_policy(policies, "z")
