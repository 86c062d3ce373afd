import asyncio
import base64

from tests.gateway.parts import hang_up, http_response, refusal, replayed
from tests.support.processes import eventually, redis_server, semel_service

CREDENTIALS = {"Authorization": "Bearer hush-token", "Cookie": "id=hush-cookie", "X-User-Id": "hush-user"}


async def test_nothing_that_redis_was_ever_sent_holds_a_response_or_a_credential(gateway, app, tmp_path):
    """Its append-only file has every write, so this covers claims that were since completed or released too."""
    with redis_server(tmp_path) as redis, semel_service(tmp_path, "store", "--redis", redis.url) as store:
        for number, spec in enumerate(({}, {"scope": {"headers": ["X-User-Id"]}})):
            client = await gateway(spec, store_url=store.url)

            def charge(key, client=client, number=number):
                return client.charge(f"{key}-{number}", b"hush-request", headers=CREDENTIALS, path="/pay?to=hush-query")

            for status in (201, 500, 401):
                app.answer = http_response(status, b"hush-body", "x-note: hush-header", "set-cookie: hush-set")
                await charge(status)
                assert replayed(await charge(status)) == (status != 401)
            app.answer = hang_up
            assert refusal(await charge("unknown")) == (502, "outcome-unknown")

        app.gate.clear()
        seen, running = len(app.requests), asyncio.create_task(charge("running"))
        await eventually(lambda: len(app.requests) > seen)
        dump = b"".join(file.read_bytes() for file in (tmp_path / "appendonlydir").iterdir())
        app.gate.set()
        await running

    assert b"running-1" in dump  # an unfinished claim keeps its key, so this is the real thing
    for spelling in (b"hush", b"hush".hex().encode(), base64.b64encode(b"hush-t")):
        assert spelling not in dump
