"""Forgetting many keys at once, through the store's API and its sweeper."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
from redis.exceptions import MovedError

from semel_core.store.records import Complete, Outcome
from semel_store.api.batches import Store
from semel_store.backend.backend import Backend
from semel_store.eviction import sweeping
from semel_store.eviction.sweeping import Bookmark, Sweep, Sweeper
from semel_store.record_keys import record_key
from semel_store.recovery import forgetting
from semel_store.recovery.calls import ForgetCall
from tests.store.flood import Flood
from tests.store.test_migration import RUNNING, old_record
from tests.support.processes import eventually


@pytest.fixture
def post(deployment):
    def post(policy, **body):
        namespace, name = policy.split("/")
        url = f"{deployment[1].url}/v1/namespaces/{namespace}/policies/{name}/keys/forget"
        return httpx.post(url, json=body, trust_env=False)

    return post


@pytest.fixture
def forget(post):
    def forget(policy, **body):
        total, after = 0, ""
        while after is not None:
            step = post(policy, after=after, **body).raise_for_status().json()
            total, after = total + step["records"], step["next"]
        return total

    return forget


async def test_only_the_chosen_statuses_of_that_policy_go(deployment, keys, forget):
    def is_logged():
        return any("keys_forgotten" in line and keys.policy in line for line in deployment[1].log().splitlines())

    flood = Flood(keys.client, keys.policy)
    others = [Flood(keys.client, name) for name in (f"{keys.policy}-2", f"{keys.policy}.a", f"x{keys.policy}")]
    for status in (404, 429, 201, 500):
        await flood.send(30, 100, status)
    for other in others:
        await other.send(5, 100, 404)
    await keys.lose("resolved")
    await keys.resolve(*await keys.get("resolved"))

    assert forget(keys.policy, statuses=["4xx"], dryRun=True) == 60
    assert not is_logged()
    assert forget(keys.policy, statuses=[404]) == 30
    assert all(await flood.bodies(range(30, 120)))
    assert await flood.run(0, 100, 500) is Outcome.CLAIMED
    assert forget(keys.policy, statuses=["2xx", 429]) == 60
    assert (await keys.get("resolved"))[0].resolved, "an administrator's answer is not the app's"
    for other in others:
        assert all(await other.bodies(other.ran))
    assert is_logged()


async def test_all_takes_unknown_outcomes_and_every_caller_but_no_running_claim(keys, forget):
    flood = Flood(keys.client, keys.policy)
    await asyncio.gather(*(flood.run("shared", 10, caller=b"%d" % n) for n in range(100)))
    running = [flood.claim("alone"), flood.claim("shared", b"another")]
    assert [(await keys.call(claim)).outcome for claim in running] == [Outcome.CLAIMED] * 2
    await keys.lose("lost")
    assert forget(keys.policy, all=True) == 101
    assert await keys.unknown(keys.policy) == []
    for claim in running:
        assert (await keys.call(Complete(keys.policy, claim.key, claim.caller, claim.owner, 201, b"paid"))).held


async def test_ages_count_back_from_the_first_call(keys, post, forget):
    flood = Flood(keys.client, keys.policy)
    await flood.send(10, 10)
    as_of = post(keys.policy, all=True, dryRun=True).json()["asOf"]
    await asyncio.sleep(0.002)
    await flood.send(5, 10)
    assert forget(keys.policy, olderThanSeconds=3600) == 0
    assert forget(keys.policy, all=True, asOf=as_of) == 10
    await eventually(lambda: forget(keys.policy, olderThanSeconds=0.2, dryRun=True) == 5)


async def test_bodiless_and_released_keys_go_from_a_full_redis(deployment, keys, forget):
    topology, flood = deployment[0], Flood(keys.client, keys.policy, limit=2**20)
    await flood.send(300, 10_000, 404, at_once=8)

    async def first_is_bodiless():
        return await flood.bodies([0]) == [False]

    await eventually(first_is_bodiless)
    old = {"failed": {"status": 404}, "paid": {}, "running": {"state": RUNNING, "status": 0, "ends_in": 60_000}}
    for key, fields in old.items():
        claim = flood.claim(key)
        for field, value in old_record(SimpleNamespace(operation=claim), **fields).items():
            ask_owner(topology, "HSET", record_key(keys.policy, claim.key), field, value)
    for node in topology.primaries():
        topology.ask(node, "CONFIG", "SET", "maxmemory", 1)
    try:
        assert forget(keys.policy, statuses=[404]) == 301
        assert [len(await keys.get(key)) for key in ("0", "299", *old)] == [0, 0, 0, 1, 1]
        assert forget(keys.policy, all=True) == 1
    finally:
        for node in topology.primaries():
            topology.ask(node, "CONFIG", "SET", "maxmemory", 0)


def ask_owner(topology, *command):
    for node in topology.primaries():
        try:
            return topology.ask(node, *command)
        except MovedError:
            continue
    raise AssertionError("no primary has the key")


@pytest.mark.parametrize(
    "body",
    [{}, {"all": True, "statuses": [404]}, {"statuses": [99]}, {"statuses": ["6xx"]}, {"all": True, "after": "x"}],
)
def test_a_call_must_say_plainly_what_to_forget(post, body):
    answer = post("default/any", **body)
    assert (answer.status_code, answer.json()["code"]) == (400, "request-invalid")


async def test_keys_that_give_up_their_bodies_between_calls_are_not_missed(client, redis, name, monkeypatch):
    monkeypatch.setattr(forgetting, "CALL_SECONDS", 0)
    monkeypatch.setattr(sweeping, "KEYS_PER_SCAN", 100)
    policy, backend = f"default/{name}", Backend(redis.url, None)
    store = Store(backend)
    await Flood(client, policy).send(2000, 100, 404)
    forgotten, after, evicted = 0, "", False
    while after is not None:
        step = await store.forgetter.forget(policy, ForgetCall(statuses=[404], after=after))
        forgotten, after = forgotten + step.records, step.next
        if forgotten > 1000 and not evicted:
            at, evicted = Bookmark(), True
            while at:
                at = (await Sweeper(backend, store.ledgers).step(policy, Sweep("evict"), at)).next
    assert (forgotten, (await store.ledgers.read(policy)).totals.bytes) == (2000, 0)
    await backend.close()
