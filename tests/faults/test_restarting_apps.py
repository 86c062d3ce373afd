"""Real servers that restart their workers under load, behind a real gateway. `-s` prints the counts."""

import asyncio
import shutil
import signal
import sys
from collections import Counter

import pytest

from tests.support.processes import Server, free_port, semel_service
from tests.support.resources import write_policy

KEYS = 6000
CLIENTS = 16

WSGI_APP = """
import os

effects = os.open(os.environ["EFFECTS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def app(environ, start_response):
    environ["wsgi.input"].read()
    os.write(effects, environ["HTTP_IDEMPOTENCY_KEY"].encode() + b"\\n")
    start_response("201 Created", [("Content-Length", "2")])
    return [b"ok"]
"""
NGINX_CONFIG = """
daemon off;
pid nginx.pid;
events {}
http {
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    log_format key $http_idempotency_key;
    access_log effects key;
    server { listen 127.0.0.1:%d; return 201 ok; }
}
"""


async def charge_all(port):
    """The status of each key, sent once. The clients are bare streams, which leave the cores to the servers."""
    keys, statuses = (f"key-{number}" for number in range(KEYS)), {}

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for key in keys:
            writer.write(f"POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: {key}\r\nContent-Length: 1\r\n\r\nx".encode())
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            statuses[key] = int(head.split()[1])
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return statuses


@pytest.fixture
def gateway_for(tmp_path, name, store):
    config = write_policy(tmp_path / "config", name, {})
    return lambda app: semel_service(
        tmp_path, "gateway", "--config", config, "--store", store.url, "--upstream", app.url
    )


def count_lost(statuses, effects_file):
    """How many keys got no answer from the app, having checked that none ran twice and that each answer is true."""
    effects = Counter(effects_file.read_text().split())
    assert max(effects.values()) == 1
    assert all(key in effects for key, status in statuses.items() if status == 201)
    lost = [key for key, status in statuses.items() if status != 201]
    print(f"{len(lost)} of {KEYS} keys lost, of which {sum(key in effects for key in lost)} ran")
    return len(lost)


@pytest.mark.parametrize(
    ("options", "most_lost"),
    [
        # A fifth of what is lost when connections are always reused.
        (["--threads", "4"], 40),
        (["--workers", "2"], 0),
    ],
    ids=["threads", "sync workers"],
)
async def test_gunicorn_recycles_its_workers(tmp_path, gateway_for, options, most_lost):
    (tmp_path / "shop.py").write_text(WSGI_APP)
    port = free_port()
    command = [sys.executable, "-m", "gunicorn", "--chdir", tmp_path, "--bind", f"127.0.0.1:{port}", *options]
    app = Server([*command, "--max-requests", 200, "shop:app"], port, tmp_path, {"EFFECTS": str(tmp_path / "effects")})
    with app, gateway_for(app) as gateway:
        try:
            statuses = await charge_all(gateway.port)
        finally:
            app.terminate()  # a kill would leave its workers behind
    assert app.log().count("Autorestarting worker") > 20
    assert count_lost(statuses, tmp_path / "effects") <= most_lost


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
async def test_nginx_reloads(tmp_path, gateway_for):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX_CONFIG % port)
    app = Server(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port, tmp_path)
    with app, gateway_for(app) as gateway:
        try:
            charging = asyncio.create_task(charge_all(gateway.port))
            while not (await asyncio.wait([charging], timeout=0.15))[0]:
                app.process.send_signal(signal.SIGHUP)
        finally:
            app.terminate()
    assert count_lost(charging.result(), tmp_path / "effects") <= CLIENTS  # only the first reload finds any reused
