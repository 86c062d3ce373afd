"""The store's contract on every shape of Redis, over TLS and as the least ACL user, and what it does in a failover."""

import asyncio
import itertools
import signal
from contextlib import asynccontextmanager, suppress

import pytest
from redis import RedisCluster
from redis.crc import key_slot

from semel.errors import SemelError
from semel_core.runtime.tasks import task_group
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.queues import Admission, FindBacklogs
from semel_core.store.records import Complete, Outcome, Verdict
from semel_core.store.wire import Failure
from semel_store.backend.backend import Backend, RedisOptions
from semel_store.record_keys import record_key
from semel_store.sink_keys import queue_keys
from tests.store.conftest import client, queue  # noqa: F401
from tests.store.queue import Queue, row
from tests.store.test_catalog import (  # noqa: F401
    test_an_id_is_forgotten_after_its_window_and_its_shard_deleted,
    test_shards_stay_tightly_packed,
)
from tests.store.test_filters import *  # noqa: F403
from tests.store.test_filters import Replica
from tests.store.test_queues import *  # noqa: F403
from tests.store.test_records import *  # noqa: F403
from tests.store.test_records import Owner
from tests.store.test_removal import *  # noqa: F403
from tests.support.processes import eventually, semel_service
from tests.support.topologies import ADMIN_PASSWORD, HOST, PASSWORD, USER, Cluster, Sentinel, Standalone

POLICY = "default/payments"


@pytest.fixture(scope="module", params=[Standalone, Sentinel, Cluster])
def shared(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("redis"), secure=True) as topology:
        yield topology


@pytest.fixture(scope="module")
def store(shared):
    with semel_service(shared.folder, "store", *shared.store_options) as server:
        yield server


@pytest.fixture(scope="module")
def raw(shared):
    if isinstance(shared, Cluster):
        connection = RedisCluster(HOST, shared.nodes[0].port, protocol=2, **shared.admin_login)
    else:
        connection = shared.connect(shared.nodes[0])
    with connection:
        yield connection


@pytest.fixture
async def backend(shared):
    async with connected(shared) as backend:
        yield backend


@asynccontextmanager
async def connected(topology, **options):
    if topology.sentinels:
        options |= {"sentinel_user": USER, "sentinel_password": PASSWORD}
    backend = Backend(topology.url, PASSWORD, RedisOptions(topology.ca_file, topology.cert_file, **options))
    try:
        await backend.check()
        watch = asyncio.create_task(backend.watch())
        yield backend
        watch.cancel()
    finally:
        await backend.close()


async def confirmed(attempt):
    """The first result of `attempt` that is no failure."""

    async def result():
        with suppress(StoreUnavailable):
            return not isinstance(found := await attempt(), Failure) and found

    return await eventually(result, 60)


def home(topology, sink):
    return topology.owner(slot_of(sink)) if isinstance(topology, Cluster) else topology.primaries()[0]


def slot_of(sink):
    return key_slot(queue_keys(sink)[0].encode())


def cut_off(topology, primary):
    """Its replica stays up for everyone else, and so can still be promoted."""
    [replica] = topology.replicas(primary)
    topology.ask(replica, "CONFIG", "SET", "masterauth", "wrong")
    topology.ask(primary, "CLIENT", "KILL", "TYPE", "replica")
    return replica


class Load:
    """Claims, publishes and completes, and remembers what was confirmed."""

    def __init__(self, caller):
        self.client, self.numbers = caller, itertools.count()
        self.queues = [Queue(caller, f"default/sink-{n}") for n in range(8)]
        self.claimed, self.completed, self.accepted = set(), set(), set()

    async def work(self):
        for number in self.numbers:
            try:
                claimant = Owner(self.client, POLICY, key=number)
                assert await claimant.claim() is Outcome.CLAIMED
                self.claimed.add(number)
                await self.queues[number % len(self.queues)].publish(number)
                self.accepted.add(number)
                assert await claimant.then(Complete, 201, b"answer")
                self.completed.add(number)
            except StoreUnavailable:
                await asyncio.sleep(0.05)

    async def progress(self):
        """Wait until requests that begin from now on have reached every queue."""
        since, count = next(self.numbers), len(self.queues)
        await eventually(lambda: len({n % count for n in self.completed if n > since + 30}) == count, 60)

    async def check(self):
        numbers = list(self.claimed)
        outcomes = await asyncio.gather(*(Owner(self.client, POLICY, key=number).claim() for number in numbers))
        for number, outcome in zip(numbers, outcomes, strict=True):
            assert outcome is Outcome.REPLAY or (outcome is Outcome.IN_FLIGHT and number not in self.completed)
        delivered = [int(envelope) for one in self.queues for envelope in await one.drain()]
        assert len(delivered) == len(set(delivered))
        assert set(delivered) >= self.accepted


@asynccontextmanager
async def under_load(topology):
    with semel_service(topology.folder, "store", *topology.store_options) as server:
        load = Load(StoreClient(server.url, lambda: None))
        async with task_group() as group:
            workers = [group.create_task(load.work()) for _ in range(16)]
            await load.progress()
            yield load
            await load.progress()
            for worker in workers:
                worker.cancel()
        await load.check()
        load.client.close()
        assert "Traceback" not in server.log()


@pytest.mark.parametrize("shape", [Sentinel, Cluster])
async def test_killing_a_primary_loses_nothing_confirmed_and_service_resumes(tmp_path, shape):
    with shape(tmp_path, secure=True) as topology:
        async with under_load(topology) as load:
            home(topology, load.queues[0].sink).kill()


async def test_a_planned_failover_and_resharding_lose_nothing(tmp_path):
    with Cluster(tmp_path, secure=True) as cluster:
        async with under_load(cluster) as load:
            assert await asyncio.to_thread(cluster.reshard, 5)
            await load.progress()
            await asyncio.to_thread(cluster.fail_over)


@pytest.mark.parametrize("shape", [Sentinel, Cluster])
async def test_a_cut_off_replica_counts_until_the_majority_holds_it_down(tmp_path, shape):
    with shape(tmp_path, secure=True) as topology:
        async with connected(topology) as first:
            cut = cut_off(topology, home(topology, "default/orders"))
            assert "0 of 1 replicas" in (await Replica(first, "default/orders").publish("a")).detail
            async with connected(topology) as started_meanwhile:
                orders = Replica(started_meanwhile, "default/orders")
                assert "0 of 1 replicas" in (await orders.publish("a")).detail
                cut.kill()
                await confirmed(lambda: orders.publish("a"))
                assert await orders.drain() == [b"a"]


async def test_with_a_plain_url_the_count_never_drops_and_repeats_wait_too(tmp_path):
    with Standalone(tmp_path, secure=True, replicas=1) as pair:
        async with connected(pair) as first, connected(pair) as second, connected(pair) as third:
            stores = [Replica(one, "default/orders") for one in (first, second, third)]
            claim = Owner(None, POLICY).operation
            for one in stores:
                await one.publish("warms the catalog")
            cut = cut_off(pair, pair.nodes[0])
            async with connected(pair, replicas=0) as careless:
                assert await Replica(careless, "").call(claim) == Verdict(Outcome.CLAIMED)
                await Replica(careless, "default/orders").publish("a")

            repeats = await asyncio.gather(stores[0].call(claim), stores[1].publish("a"), stores[2].settle_and_lease(1))
            assert all("0 of 1 replicas" in failure.detail for failure in repeats)
            assert isinstance(await stores[1].publish("refused before it is written"), Failure)
            assert (await stores[1].status()).backlog_messages == 2

            pair.ask(cut, "CONFIG", "SET", "masterauth", ADMIN_PASSWORD)
            assert (await confirmed(lambda: stores[1].publish("a"))).admissions == [Admission.DUPLICATE]


async def test_a_plain_url_that_leads_to_a_replica_serves_once_it_is_promoted(tmp_path):
    with Standalone(tmp_path, secure=True, replicas=1) as pair:
        pair.url = pair.url.replace(str(pair.nodes[0].port), str(pair.nodes[1].port))
        async with connected(pair) as misdirected:
            orders = Replica(misdirected, "default/orders")
            assert "is a replica" in (await orders.publish("a")).detail
            assert not misdirected.ready
            pair.ask(pair.nodes[1], "REPLICAOF", "NO", "ONE")
            await confirmed(lambda: orders.publish("a"))


async def test_a_migrating_slot_runs_no_script_by_halves(tmp_path):
    with Cluster(tmp_path, secure=True) as cluster:
        async with connected(cluster) as one:
            orders, slot, source = (
                Replica(one, "default/orders"),
                slot_of("default/orders"),
                home(cluster, "default/orders"),
            )
            claimant = next(
                claimant
                for claimant in (Owner(None, POLICY, key=n) for n in itertools.count())
                if cluster.owner(record_slot := key_slot(record_key(*claimant.names[:2]).encode())) is source
            )
            await orders.call(claimant.operation)
            await orders.publish("a")
            target = next(node for node in cluster.primaries() if node is not source)
            for moving in (slot, record_slot):
                cluster.begin_move(moving, source, target)

            # Both keys of the completion exist, and it would empty one.
            complete = Complete(*claimant.names, 201, b"answer")
            for failure in await asyncio.gather(orders.call(complete), orders.publish("b")):
                assert failure.interrupted
                assert "moving a slot" in failure.detail
            for moving in (slot, record_slot):
                cluster.finish_move(moving, source, target)
            assert (await confirmed(lambda: orders.call(claimant.operation))).outcome is Outcome.CLAIMED
            await confirmed(lambda: orders.publish("b"))
            assert await orders.drain() == [b"a", b"b"]


async def test_every_shard_is_checked_and_a_lost_one_fails_alone(tmp_path):
    with Cluster(tmp_path, secure=True) as cluster:
        async with connected(cluster) as one:
            orders, last = Replica(one, "default/orders"), cluster.primaries()[-1]
            full = home(cluster, orders.sink)
            spared = next(sink for n in range(100) if home(cluster, sink := f"default/other-{n}") is not full)
            cluster.ask(full, "CONFIG", "SET", "maxmemory", 1)
            await eventually(lambda: one.room().is_critical)
            assert (await orders.publish(row("a", remember=False))).admissions == [Admission.STORE_FULL]
            assert (await Replica(one, spared).publish("a")).admissions == [Admission.ACCEPTED]

            cluster.ask(full, "CONFIG", "SET", "maxmemory", 0)
            await eventually(lambda: not one.room().is_critical)
            lost = home(cluster, orders.sink)
            cluster.replicas(lost)[0].kill()
            await confirmed(lambda: orders.publish("a"))
            lost.process.send_signal(signal.SIGSTOP)
            assert (await orders.publish("b")).interrupted

            results = await orders.store.run([Owner(None, POLICY, key=n).operation for n in range(60)])
            failed = [result for result in results if result != Verdict(Outcome.CLAIMED)]
            assert 0 < len(failed) < 30
            assert all(str(lost.port) in failure.detail and not failure.interrupted for failure in failed)
            assert (await orders.call(FindBacklogs([orders.sink]))).present == [True]
            assert one.ready
            lost.process.send_signal(signal.SIGCONT)
            await confirmed(orders.status)

        cluster.ask(last, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
        with pytest.raises(SemelError, match=f"{last.port} has maxmemory-policy volatile-lru.*set maxmemory-policy"):
            async with connected(cluster):
                pass


async def test_a_plain_url_for_a_sentinel_or_a_cluster_names_the_right_form(shared):
    if isinstance(shared, Standalone):
        url, message = shared.url.replace("rediss", "rediss+cluster"), None
    else:
        url = (shared.sentinels or shared.nodes)[0].url.replace("://", "://admin@")
        message = rf"give the URL as redis\[s\]\+{type(shared).__name__.lower()}"
    mistaken = Backend(url, ADMIN_PASSWORD if message else PASSWORD, RedisOptions(shared.ca_file, shared.cert_file))
    try:
        if message:
            with pytest.raises(SemelError, match=message):
                await mistaken.check()
        else:
            await mistaken.check()
        assert not mistaken.ready
    finally:
        await mistaken.close()


@pytest.mark.parametrize("missing", ["password", "ca_file", "cert_file"])
async def test_each_credential_is_needed(shared, missing):
    given = {"ca_file": shared.ca_file, "cert_file": shared.cert_file, "password": PASSWORD, missing: None}
    if shared.sentinels:
        given |= {"sentinel_user": USER, "sentinel_password": PASSWORD}
    refused = Backend(shared.url, given.pop("password"), RedisOptions(**given))
    await refused.check()
    assert not refused.ready
    assert "Redis cannot be reached" in (await Replica(refused, "default/orders").status()).detail
    await refused.close()
