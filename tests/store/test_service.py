"""The store as a process: access, and what it does when Redis misbehaves."""

import subprocess
import sys
import time

import httpx
import msgspec
import pytest
import redis as redis_py

from semel_core.api.tokens import ADMIN, mint, policy_subject, sink_subject
from semel_core.runtime.reloading_value import RELOAD_SECONDS
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.queues import Admission, Inspect
from semel_core.store.records import Outcome
from semel_core.store.wire import BATCH_PATH
from tests.store.queue import Queue, row
from tests.store.test_records import Owner
from tests.support.processes import eventually, free_port, redis_server, semel_service, wait_until

OLD_KEY, NEW_KEY = "a" * 32, "b" * 32


def refusal(*options):
    command = [sys.executable, "-m", "semel", "serve", "store", "--port", str(free_port()), *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return " ".join(result.stderr.split())


def test_without_a_root_key_it_binds_loopback_only(redis):
    assert "--root-key-file" in refusal("--redis", redis.url, "--host", "0.0.0.0")


def test_it_refuses_a_redis_that_may_evict(tmp_path):
    with redis_server(tmp_path, "--maxmemory-policy", "allkeys-lru") as redis:
        assert "set maxmemory-policy to noeviction" in refusal("--redis", redis.url)


def test_a_token_opens_only_its_own_policy_and_keys_rotate(tmp_path, redis, name):
    keys, resource = tmp_path / "keys", f"default/{name}"
    keys.write_text(OLD_KEY)
    claim, inspect = Owner(None, resource).operation, Inspect(resource)
    with (
        semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", keys) as store,
        httpx.Client() as http,
    ):

        def status(operation, token):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            body = msgspec.msgpack.encode([operation])
            return http.post(store.url + BATCH_PATH, content=body, headers=headers).status_code

        own, other = (mint(OLD_KEY, policy_subject(policy)) for policy in (resource, "default/other"))
        forged = other.replace("default/other", resource)
        assert [status(claim, token) for token in (own, other, forged, None)] == [200, 403, 401, 401]
        tokens = (mint(OLD_KEY, ADMIN), own, mint(OLD_KEY, sink_subject(resource)))
        assert [status(inspect, token) for token in tokens] == [200, 403, 403]

        keys.write_bytes(f"\ufeff{NEW_KEY}\r\n\r\n{OLD_KEY}\r\n".encode())
        wait_until(lambda: status(inspect, mint(NEW_KEY, ADMIN)) == 200)
        assert status(claim, own) == 200
        keys.write_text(NEW_KEY)
        wait_until(lambda: status(claim, own) == 401)


def test_a_spoilt_key_file_is_reported_once_for_each_change(tmp_path, redis):
    keys = tmp_path / "keys"
    keys.write_text(OLD_KEY)
    with semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", keys) as store:
        keys.unlink()
        wait_until(lambda: "root_keys_rejected" in store.log())
        time.sleep(2.5 * RELOAD_SECONDS)  # nothing shows a look that finds no change
        assert store.log().count("root_keys_rejected") == 1
        keys.write_text(OLD_KEY)
        wait_until(lambda: "root_keys_loaded" in store.log())


@pytest.mark.parametrize("body", [b"", b"\xc1", [["Inspect", "a/b"]] * 513])
def test_a_malformed_batch_is_a_400(store, body):
    answer = httpx.post(store.url + BATCH_PATH, content=body if type(body) is bytes else msgspec.msgpack.encode(body))
    assert (answer.status_code, answer.json()["code"]) == (400, "batch-invalid")


def test_an_operation_that_is_not_valid_fails_alone(store):
    batch = [["Nonsense"], ["Inspect", "no{slots}/here"], ["Inspect", "a/b"]]
    answer = httpx.post(store.url + BATCH_PATH, content=msgspec.msgpack.encode(batch))
    assert [result[0] for result in msgspec.msgpack.decode(answer.content)] == ["Failure", "Failure", "QueueStatus"]


async def test_it_outlives_a_killed_redis_and_loses_nothing(tmp_path):
    with redis_server(tmp_path) as redis, semel_service(tmp_path, "store", "--redis", redis.url) as store:
        client = StoreClient(store.url, lambda: None)
        queue = Queue(client, "default/orders")
        await Owner(client, "default/payments").run()
        await queue.publish("a")
        redis.kill()
        with pytest.raises(StoreUnavailable, match="Redis cannot be reached"):
            await queue.publish("b")
        wait_until(lambda: httpx.get(f"{store.admin_url}/readyz").status_code == 503)
        redis.start()
        wait_until(lambda: httpx.get(f"{store.admin_url}/readyz").status_code == 200)
        assert await Owner(client, "default/payments").claim() is Outcome.REPLAY
        assert await queue.drain() == [b"a"]


async def test_a_filling_redis_refuses_publishes_first_and_still_drains(tmp_path):
    with redis_server(tmp_path) as redis, semel_service(tmp_path, "store", "--redis", redis.url) as store:
        client, raw = StoreClient(store.url, lambda: None), redis_py.Redis.from_url(redis.url)
        queue = Queue(client, "default/orders")
        await Owner(client, "default/payments").run()
        await queue.publish("a")
        large = [bytes([number]) * 2**20 for number in range(20)]
        for number, envelope in enumerate(large):
            await queue.publish(row(number, envelope))

        async def publishes_are_refused():
            return (await queue.publish(row("b", remember=False), limit=0)).admissions == [Admission.STORE_FULL]

        raw.config_set("maxmemory", int(raw.info("memory")["used_memory"] / 0.8))
        await eventually(publishes_are_refused)
        await Owner(client, "default/payments", key="second").run()
        assert (await Queue(client, "default/small").publish("a")).admissions == [Admission.ACCEPTED]

        raw.config_set("maxmemory", 2**20)
        await Owner(client, "default/payments", key="third", run_ms=0, retention_ms=1).reaches(Outcome.FULL)
        assert await Owner(client, "default/payments").claim() is Outcome.REPLAY
        assert await queue.drain() == [b"a", *large]
