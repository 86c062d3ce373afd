import httpx

from semel_core.api.tokens import ADMIN, mint
from tests.sink.service import ROOT_KEY, problem
from tests.support.processes import redis_server, semel_service
from tests.support.receiver import Receiver, Reply
from tests.support.resources import write_policy
from tests.walkthroughs.pages import Walkthrough


def test_from_a_502_to_the_right_answer(tmp_path):
    (tmp_path / "root-key").write_text(ROOT_KEY)
    config = write_policy(tmp_path, "payments", {}, namespace="shop")
    with (
        redis_server(tmp_path) as redis,
        Receiver(201, Reply(None), Reply(None), 201) as app,
        semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", tmp_path / "root-key") as store,
        semel_service(
            *(tmp_path, "gateway", "--config", config, "--store", store.url, "--upstream", app.url),
            env={"SEMEL_STORE_TOKEN": mint(ROOT_KEY, "policy/shop/payments")},
        ) as gateway,
    ):

        def charge(key):
            return httpx.post(f"{gateway.url}/charges", headers={"Idempotency-Key": key}, trust_env=False)

        assert charge("order-41").status_code == 201
        for key in ("order-42", "order-43") * 2:
            assert problem(charge(key)) == (502, "outcome-unknown")

        env = {"SEMEL_STORE_URL": store.url, "SEMEL_STORE_TOKEN": mint(ROOT_KEY, ADMIN)}
        Walkthrough("on-call/did-it-run.md", env).finish()

        resolved = charge("order-42")
        assert (resolved.status_code, resolved.json()) == (201, {"charge": "ch_7"})
        assert charge("order-43").status_code == 201
        assert [request.key for request in app.requests] == ["order-41", "order-42", "order-43", "order-43"]
