"""A policy's `maxStoredBytes` goes from its config through a running gateway to the store."""

import itertools
import os

import httpx

from tests.support.processes import redis_server, semel_service, wait_until
from tests.support.receiver import Receiver, Reply
from tests.support.resources import write_policy

BODY_BYTES = 20_000


def test_a_policys_own_limit_is_set_kept_and_lifted(tmp_path):
    config = write_policy(tmp_path, "app", {"maxStoredBytes": "1Mi"})
    with (
        redis_server(tmp_path) as redis,
        Receiver() as app,
        semel_service(tmp_path, "store", "--redis", redis.url) as store,
        semel_service(tmp_path, "gateway", "--config", config, "--store", store.url, "--upstream", app.url) as gateway,
        httpx.Client(trust_env=False) as http,
    ):
        app.script(lambda _: Reply(201, body=os.urandom(BODY_BYTES)))
        numbers = itertools.count()

        def charge(number):
            return http.post(f"{gateway.url}/charges", headers={"Idempotency-Key": f"order-{number}"})

        def usage():
            [policy] = http.get(f"{store.url}/v1/usage").json()["policies"]
            return policy

        assert {charge(next(numbers)).status_code for _ in range(100)} == {201}
        wait_until(lambda: charge(0).status_code == 410 and usage()["bytes"] < 2**20)
        assert (usage()["limitBytes"], usage()["shareBytes"], usage()["keys"]) == (2**20, 2**20, 100)
        late = charge(0).json()
        assert (late["code"], late["originalStatus"]) == ("response-not-stored", 201)
        assert len(app.requests) == 100

        write_policy(tmp_path, "app", {}, generation=2)
        wait_until(lambda: charge(next(numbers)).is_success and usage()["limitBytes"] is None)
        answers = {number: charge(number).content for number in itertools.islice(numbers, 100)}
        assert all(charge(number).content == body for number, body in answers.items())
        assert usage()["bytes"] > 100 * BODY_BYTES
