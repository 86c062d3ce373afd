"""The backend's decisions. `tests/faults/test_topologies.py` runs it on real sentinels and clusters."""

import time
from pathlib import Path

import pytest
from redis import Redis

from semel.errors import SemelError
from semel_core.store.queues import Admission
from semel_store.backend.backend import Backend, RedisOptions
from semel_store.backend.health import read_health
from semel_store.backend.replication import ReplicaCount, ReplicaQuorum
from semel_store.backend.reports import FRESH_SECONDS, Consensus, Report, SlotRange, read_cluster
from semel_store.backend.target import Address, parse_target
from tests.store.test_filters import Replica
from tests.support.processes import redis_server, wait_until
from tests.support.topologies import ACL_RULE, SENTINEL_ACL_RULE

PRIMARY, REPLICA = Address("primary", 1), Address("replica", 1)
NOW = 100.0


@pytest.mark.parametrize(
    ("url", "kind", "seeds", "master", "login"),
    [
        ("redis://a", "standalone", [("a", 6379)], "", {}),
        (" REDIS://u:p%40@a:1/2\n", "standalone", [("a", 1)], "", {"username": "u", "password": "p@", "db": 2}),
        ("unix:///run/r%20s.sock?db=3", "standalone", [("/run/r s.sock", 0)], "", {"db": 3}),
        ("redis+sentinel://u@a, b:2/Main", "sentinel", [("a", 26379), ("b", 2)], "Main", {"username": "u"}),
        ("rediss+sentinel://a:1/main/4", "sentinel", [("a", 1)], "main", {"db": 4}),
        ("rediss+cluster://[::1]:1,b/", "cluster", [("::1", 1), ("b", 6379)], "", {}),
    ],
)
def test_url_forms(url, kind, seeds, master, login):
    target = parse_target(url, "flag", RedisOptions())
    assert (target.kind, list(target.seeds), target.master) == (kind, seeds, master)
    assert target.login.arguments.items() >= {"password": "flag", **login}.items()
    assert target.sentinel_login.arguments["password"] is None


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("a:6379", {}, "its forms are"),
        ("redis://a,b", {}, "its forms are"),
        ("redis+sentinel://a:1", {}, "/MASTER"),
        ("redis+cluster://a:1/2", {}, "its forms are"),
        ("redis+cluster://a,,b", {}, "a host is missing"),
        ("redis://u:secret/x@a", {}, "percent-encoding"),
        ("redis://a/main", {}, "database's number"),
        ("redis://a?colour=red", {}, "colour"),
        ("redis://a", {"ca_file": Path("ca.pem")}, "must begin with rediss"),
        ("rediss://a", {"ca_file": Path("absent.pem")}, "absent.pem"),
        ("rediss://a", {"key_file": Path("key.pem")}, "--redis-cert-file"),
        ("redis+cluster://a", {"replicas": 1}, "--redis-replicas"),
        ("redis://a", {"sentinel_password": "secret"}, "sentinel://"),
    ],
)
def test_a_bad_url_or_flag_names_the_cause_and_no_password(url, options, message):
    with pytest.raises(SemelError, match=message) as refusal:
        parse_target(url, None, RedisOptions(**options))
    assert "secret" not in str(refusal.value)


def says(node_id, down, age=0.0, primary=PRIMARY, epoch=1):
    replicas = {PRIMARY: {REPLICA}, REPLICA: {PRIMARY}}
    return Report(
        node_id, NOW - age, {SlotRange(epoch, 0, 0, primary)}, replicas, {REPLICA} if down else set(), voter_count=3
    )


@pytest.mark.parametrize(
    ("reports", "left_out"),
    [
        ([says("a", True), says("b", True), says("c", True)], 1),
        ([says("a", True), says("b", True)], 1),
        ([says("a", True), says("b", True), says("c", False, age=FRESH_SECONDS)], 1),
        ([says("a", True), says("b", True), says("c", False)], 0),
        ([says("a", True)], 0),
        ([says("a", True), says("a", True)], 0),
        ([says("a", True), says("b", True, age=FRESH_SECONDS)], 0),
    ],
)
def test_a_replica_is_left_out_only_on_the_word_of_a_fresh_majority(reports, left_out):
    quorum = Consensus(reports, NOW).quorum(PRIMARY)
    assert (quorum.known, len(quorum.down) if quorum.holds_until > NOW else 0) == (1, left_out)


def test_the_newest_epoch_names_the_primary():
    reports = [says("a", False), says("b", False, primary=REPLICA, epoch=2), says("c", False)]
    assert Consensus(reports, NOW).slot_ranges[-1].owner == REPLICA


def test_the_required_count():
    count, (a, b, c) = ReplicaCount(), (Address(host, 1) for host in "abc")
    for online in ([a], [a, b], []):
        count.observe(online=len(online), responsive=online)
    assert count.required == 2
    count.quorum = ReplicaQuorum(known=3, down=frozenset({b, c}))
    assert count.required == 1
    count.observe(online=2, responsive=[a, Address("unknown", 1)])
    assert count.required == 2
    count.quorum = ReplicaQuorum(known=3, down=frozenset({b, c}), holds_until=time.monotonic())
    assert count.required == 3


def test_a_replica_that_is_held_down_and_still_acknowledges_does_not_stand_in_for_one_that_is_cut_off():
    info = b"role:master\nused_memory:1\nmaxmemory:0\nmaxmemory_policy:noeviction\n"
    info += b"slave0:ip=replica,port=1,state=online,offset=9,lag=0\nslave1:ip=cut,port=1,state=online,offset=1,lag=7\n"
    health = read_health(info, None, PRIMARY, parse_target("redis://a", None, RedisOptions()), 2)
    count = ReplicaCount()
    count.quorum = ReplicaQuorum(known=2, down=frozenset({REPLICA}))
    count.observe(online=health.online_replicas, responsive=health.responsive_replicas)
    assert count.required == 2


def test_a_cluster_table_with_names_suspects_and_a_migration():
    table = b"""\
a :1@11 myself,master - 0 0 5 connected 0-9 12 [10-<-b]
b 10.0.0.2:2@12,b.example,shard-id=x master - 0 0 6 connected 10-11
c ::1:3@13 slave,fail? a 0 0 5 connected
d 10.0.0.4:4@14,,shard-id=x slave,fail b 0 0 6 disconnected
e :0@0 master,noaddr - 0 0 0 disconnected
"""
    report = read_cluster(table, Address("seed", 1), NOW)
    a, b, c, d = ("seed", 1), ("b.example", 2), ("::1", 3), ("10.0.0.4", 4)
    assert report.slot_ranges == {(5, 0, 9, a), (5, 12, 12, a), (6, 10, 11, b)}
    assert (report.replicas, report.down, report.importing) == ({a: {c}, b: {d}}, {d}, {a})
    assert report.names["10.0.0.2", 2] == b


async def test_a_server_that_hides_config_works_and_is_still_checked_for_eviction(tmp_path):
    with redis_server(tmp_path, "--rename-command", "CONFIG", "") as server:
        backend = Backend(server.url, None)
        await backend.check()
        assert backend.ready
        assert await Replica(backend, "default/orders").verdicts(["a"]) == {Admission.ACCEPTED}
        await backend.close()
    with redis_server(tmp_path, "--rename-command", "CONFIG", "", "--maxmemory-policy", "volatile-lru") as server:
        backend = Backend(server.url, None)
        with pytest.raises(SemelError, match="set maxmemory-policy to noeviction"):
            await backend.check()
        await backend.close()


async def test_a_tool_that_copies_the_data_is_not_waited_for(tmp_path):
    with redis_server(tmp_path, "--repl-diskless-sync-delay", "0") as server, Redis.from_url(server.url) as raw:
        tool = raw.connection_pool.get_connection()
        tool.send_command("SYNC")  # as `redis-cli --replica` does
        wait_until(lambda: raw.info("replication").get("slave0", {}).get("state") == "online")
        backend = Backend(server.url, None)
        await backend.check()
        assert await Replica(backend, "default/orders").verdicts(["a"]) == {Admission.ACCEPTED}
        await backend.close()
        tool.disconnect()


def test_the_documented_acl_rules_are_the_tested_ones():
    manual = (Path(__file__).parents[2] / "docs/store.md").read_text()
    assert ACL_RULE in manual
    assert SENTINEL_ACL_RULE in manual
