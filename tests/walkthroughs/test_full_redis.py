import json
from contextlib import closing

from semel_cli.manifests.config_folder import SINKS_FOLDER, write_file
from semel_core.api.tokens import ADMIN, mint
from semel_core.config.render import render_sink_index
from semel_core.store.client import StoreClient
from semel_core.store.records import Outcome
from tests.sink.service import ROOT_KEY, Service
from tests.store.flood import Flood
from tests.support.processes import eventually, redis_server, semel_service
from tests.support.resources import write_sink
from tests.walkthroughs.pages import Walkthrough

TOKEN = mint(ROOT_KEY, ADMIN)


async def test_from_refused_keys_to_accepted_ones(tmp_path):
    for name in ("orders", "retired"):
        write_sink(tmp_path, name, {"url": "http://127.0.0.1:9", "suspend": True}, namespace="shop")
    (tmp_path / "store-key").write_text(ROOT_KEY)
    with (
        redis_server(tmp_path, "--maxmemory", "64mb") as redis,
        semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", tmp_path / "store-key") as store,
        Service(tmp_path, store.url) as service,
        closing(StoreClient(store.url, lambda: TOKEN)) as client,
    ):

        def publish(size):
            url = f"{service.server.url}/v1/namespaces/shop/sinks/retired/messages"
            return service.http.post(url, content=bytes(size), headers={"Authorization": f"Bearer {TOKEN}"}).status_code

        assert [publish(50_000) for _ in range(8)] == [202] * 8
        for name, text in render_sink_index({"shop/orders"}).items():
            write_file(tmp_path / SINKS_FOLDER / name, text)
        await eventually(lambda: publish(1) == 404)

        policy = Flood(client, "shop/payments", limit=2**20)
        await policy.send(20, 100)

        async def is_refused():
            await policy.send(500, 1000, 404)
            usage = await client.get("/v1/usage", json.loads)
            return any(one["refusesKeys"] and not one["bodyBytes"] for one in usage["policies"])

        await eventually(is_refused, 60)
        assert await policy.send(1, 100) == {Outcome.FULL: 1}

        env = {"SEMEL_STORE_URL": store.url, "SEMEL_SINK_URL": service.server.url}
        page = Walkthrough("on-call/full-redis.md", env | {"SEMEL_STORE_TOKEN": TOKEN, "SEMEL_SINK_TOKEN": TOKEN})
        page.run_through("semel keys forget")
        assert await policy.send(20, 100) == {Outcome.CLAIMED: 20}
        assert len(await policy.bodies(range(20))) == 20, "the successes still do not run again"
        assert "retired" not in page.run_through("semel usage")
