"""A new key is one plain command, and is still counted and listed if nothing follows."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from redis import Redis

from semel_core.store.client import StoreClient
from semel_core.store.records import Outcome
from semel_core.store.recovery import ListUnknown
from semel_store.records.plain_claims import SHORTEST_RUN_MS
from tests.store.flood import Flood
from tests.support.processes import eventually, redis_server, semel_service

POLICY = "shop/payments"


@pytest.fixture
async def site(tmp_path):
    with (
        redis_server(tmp_path) as redis,
        Redis.from_url(redis.url) as raw,
        semel_service(tmp_path, "store", "--redis", redis.url) as store,
    ):
        client = StoreClient(store.url, lambda: None)
        flood = Flood(client, POLICY)
        await flood.run("first", 10)  # The store learns from this that the policy has room.
        yield SimpleNamespace(client=client, flood=flood, raw=raw, store=store, redis=redis)
        client.close()


def brief_claim(site, key):
    return msgspec.structs.replace(site.flood.claim(key), run_ms=SHORTEST_RUN_MS)


async def unknown_keys(client):
    return [record.key for record in (await client.call(ListUnknown(POLICY))).records]


async def test_a_replay_runs_no_script(site):
    site.raw.config_resetstat()
    assert await site.flood.bodies(["first"] * 3) == [True] * 3
    commands = site.raw.info("commandstats")
    assert commands["cmdstat_set"]["calls"] == 3
    assert "cmdstat_get" not in commands


async def test_of_many_claims_in_one_batch_only_one_runs(site):
    verdicts = await asyncio.gather(*(site.client.call(site.flood.claim("same")) for _ in range(20)))
    assert [verdict.outcome for verdict in verdicts] == [Outcome.CLAIMED] + [Outcome.IN_FLIGHT] * 19


async def test_a_claim_that_is_never_heard_of_again_is_listed_as_unknown(site):
    assert (await site.client.call(brief_claim(site, "lost"))).outcome is Outcome.CLAIMED
    await eventually(lambda: unknown_keys(site.client))
    assert await unknown_keys(site.client) == ["lost"]


@pytest.mark.parametrize("end", ["terminate", "kill"])
async def test_a_claim_outlives_the_store_that_took_it(site, tmp_path, end):
    assert (await site.client.call(brief_claim(site, "lost"))).outcome is Outcome.CLAIMED
    site.client.close()
    getattr(site.store.process, end)()
    await asyncio.to_thread(site.store.process.wait)
    with semel_service(tmp_path, "store", "--redis", site.redis.url) as store:
        client = StoreClient(store.url, lambda: None)
        if end == "kill":  # Only a retry can show the next store a claim that the killed one had not registered.
            assert (await client.call(brief_claim(site, "lost"))).outcome in (Outcome.IN_FLIGHT, Outcome.UNKNOWN)
        await eventually(lambda: unknown_keys(client))
        assert await unknown_keys(client) == ["lost"]
        assert (await client.call(brief_claim(site, "lost"))).outcome is Outcome.UNKNOWN
        client.close()
