"""The documented rotation of the root key, under load, with each process taking each step at its own time."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from semel_cli.manifests.config_folder import write_file
from semel_core.api.tokens import mint
from tests.sink.service import ROOT_KEY as OLD
from tests.sink.service import Service, Sink
from tests.support.processes import semel_service, wait_until
from tests.support.receiver import Receiver
from tests.support.resources import write_policy

NEW = "fedcba9876543210" * 2


@pytest.mark.parametrize("first", ["store", "sink"])
def test_no_request_is_dropped(tmp_path, redis, name, first):
    store_keys, token_file = tmp_path / "store-keys", tmp_path / "token"
    store_keys.write_text(OLD)
    token_file.write_text(mint(OLD, f"policy/default/{name}"))
    stop, charged, published = threading.Event(), [], []

    with ExitStack() as stack:
        enter = stack.enter_context
        app, receiver = enter(Receiver(201)), enter(Receiver())
        store = enter(semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", store_keys))
        service = enter(Service(tmp_path, store.url))
        sink = Sink(service, name).save(url=receiver.url)
        options = "--config", write_policy(tmp_path, name, {}), "--store", store.url, "--upstream", app.url
        gateway = enter(semel_service(tmp_path, "gateway", *options, "--store-token-file", token_file))
        http = enter(httpx.Client(trust_env=False, timeout=30))

        def load():
            for key in map(str, itertools.takewhile(lambda _: not stop.wait(0.005), itertools.count())):
                response = http.post(gateway.url, headers={"Idempotency-Key": key}, content=key)
                assert response.status_code == 201, response.text
                charged.append(key.encode())
                sink.publish(key)
                published.append(key.encode())

        loading = enter(ThreadPoolExecutor(1)).submit(load)
        stack.callback(stop.set)

        def carry_on():
            count = len(published) + 20
            wait_until(lambda: len(published) >= count or loading.done())
            assert not loading.done(), loading.result()

        def set_keys(*keys):
            holders = [(store, store_keys), (service.server, tmp_path / "root-key")]
            for server, file in holders if first == "store" else reversed(holders):
                loads = server.log().count("root_keys_loaded")
                write_file(file, "\n".join(keys))
                wait_until(lambda server=server, loads=loads: server.log().count("root_keys_loaded") > loads)
                carry_on()

        carry_on()
        set_keys(OLD, NEW)
        # The operator sees step 2 before any pod does, so new tokens can come first.
        write_file(token_file, mint(NEW, f"policy/default/{name}"))
        old_token, sink.authorization = (
            sink.authorization,
            {"Authorization": f"Bearer {mint(NEW, f'sink/default/{name}')}"},
        )
        set_keys(NEW, OLD)
        wait_until(lambda: "store_token_loaded" in gateway.log())
        set_keys(NEW)
        stop.set()
        loading.result()

        sink.drained()
        assert app.bodies == charged
        assert sorted(receiver.bodies) == sorted(published)
        assert sink.post(headers=old_token).status_code == 401
