from redis import Redis

from semel_cli.manifests.config_folder import SINKS_FOLDER, write_file
from semel_core.api.tokens import ADMIN, mint
from semel_core.config.render import render_sink_index
from tests.sink.service import ROOT_KEY, Service, problem
from tests.support.processes import redis_server, semel_service, wait_until
from tests.support.resources import write_sink
from tests.walkthroughs.pages import Walkthrough

TOKEN = mint(ROOT_KEY, ADMIN)


def test_from_store_full_to_accepted_messages(tmp_path):
    for name in ("orders", "retired"):
        write_sink(tmp_path, name, {"url": "http://127.0.0.1:9", "suspend": True}, namespace="shop")
    (tmp_path / "store-key").write_text(ROOT_KEY)
    with (
        redis_server(tmp_path) as redis,
        Redis.from_url(redis.url) as raw,
        semel_service(tmp_path, "store", "--redis", redis.url, "--root-key-file", tmp_path / "store-key") as store,
        Service(tmp_path, store.url) as service,
    ):

        def publish(sink, size=100_000):
            url = f"{service.server.url}/v1/namespaces/shop/sinks/{sink}/messages"
            return service.http.post(url, content=bytes(size), headers={"Authorization": f"Bearer {TOKEN}"})

        for sink in ["orders"] * 10 + ["retired"] * 80:
            assert publish(sink).status_code == 202
        for name, text in render_sink_index({"shop/orders"}).items():
            write_file(tmp_path / SINKS_FOLDER / name, text)
        wait_until(lambda: publish("retired", 1).status_code == 404)
        raw.config_set("maxmemory", int(raw.info("memory")["used_memory"] / 0.78))
        wait_until(lambda: publish("orders", 1).status_code != 202)
        assert problem(publish("orders")) == (429, "store-full")

        env = {"SEMEL_STORE_URL": store.url, "SEMEL_SINK_URL": service.server.url}
        page = Walkthrough("on-call/full-redis.md", env | {"SEMEL_STORE_TOKEN": TOKEN, "SEMEL_SINK_TOKEN": TOKEN})
        page.run_through("semel sinks purge")
        wait_until(lambda: publish("orders", 1).status_code == 202)
        assert "retired" not in page.run_through("semel usage")
