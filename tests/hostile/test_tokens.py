"""Every route is guarded, whichever routes there are."""

import msgspec

from semel_core.api.tokens import ADMIN, mint
from semel_core.store import queues, records, recovery
from semel_core.store.wire import BATCH_PATH
from tests.sink.service import ROOT_KEY, problem


def check_guarded(http, method, url, subject, body=b"{}"):
    def call(token):
        return http.request(method, url, content=body, headers={"Authorization": f"Bearer {token}"} if token else {})

    right = mint(ROOT_KEY, subject)
    assert call(right).status_code not in (401, 403, 404, 405), url  # first, so that the service remembers it
    swapped = f"semel1.{subject}.{mint(ROOT_KEY, 'sink/default/other').rpartition('.')[2]}"
    for token in (None, mint("f" * 32, subject), mint("f" * 32, ADMIN), swapped, right[:-1], f"semel1.{subject}."):
        assert problem(call(token)) == (401, "token-invalid"), url
    resources = ("default/guarded", "other/guarded", "default/guarded2", "default/guarde")
    for other in {f"{kind}/{resource}" for kind in ("sink", "policy") for resource in resources} - {subject}:
        assert problem(call(mint(ROOT_KEY, other))) == (403, "token-forbidden"), (url, other)


def test_every_described_route(services):
    store, sink = services
    http, message_id = sink.service.http, sink.publish()["messageId"]
    for server, kind in ((store, "policy"), (sink.service.server, "sink")):
        paths = http.get(f"{server.url}/openapi.json").json()["paths"]
        assert len(paths) >= 5
        for path, methods in paths.items():
            url = server.url + path.format(namespace="default", name="guarded", message_id=message_id)
            for_admin = "{name}" not in path or path.endswith(("/purge", "/keys/free", "/keys/resolve"))
            for method in methods:
                check_guarded(http, method, url, ADMIN if for_admin else f"{kind}/default/guarded")


def test_the_batch_route(services):
    store, sink = services
    release = records.Release("default/guarded", *[bytes(16)] * 3)
    for batch, subject in (
        ([release], "policy/default/guarded"),
        (["not an operation", release], "policy/default/guarded"),
        ([release, msgspec.structs.replace(release, resource="other/guarded")], ADMIN),
        ([release, queues.Inspect("default/guarded")], ADMIN),
        ([recovery.FreeKey("default/guarded", bytes(16), "0" * 12)], ADMIN),
        ([recovery.ResolveKey("default/guarded", bytes(16), "0" * 12, 200, "", b"")], ADMIN),
        ([recovery.ListUnknown()], ADMIN),
    ):
        check_guarded(sink.service.http, "POST", store.url + BATCH_PATH, subject, msgspec.msgpack.encode(batch))
