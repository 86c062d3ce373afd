"""Namespaces share the room for sinks' config, and a sink that outgrows its shard moves without a gap."""

from dataclasses import replace

import pytest

from semel_core.config.sinks import SinkFolder
from semel_operator.reconcile import desired
from tests.operator.test_desired import loaded, plan, secret, shards, sink

SIGNING_KEY = "whsec_" + "a" * 32
SIGNED = {"signing": {"secretRefs": [{"name": "credentials", "key": "token"}]}}
WITH_CA = {"tls": {"caRef": {"name": "credentials", "key": "token"}}}


def sinks(namespace, count, **spec):
    return [replace(sink(f"s{n}", **spec), namespace=namespace) for n in range(count)]


def headers(count):
    return {"headers": {f"X-{n}": "x" * 4000 for n in range(count)}}


def assert_within_kubernetes_limit(plans):
    for wanted in desired.sinks_config(plans, "semel", {}):
        files = desired.written_files(*((None, wanted) if wanted.kind.name == "Secret" else (wanted, None)))
        assert sum(len(name + text) for name, text in files.items()) <= 2**20


def test_5000_signed_sinks_fit_and_leave_room_for_another_namespace():
    secrets = [secret(namespace=namespace, token=SIGNING_KEY) for namespace in ("big", "able")]
    before = plan(sinks("big", 6000, **SIGNED), secrets)
    running = {key: one for key, one in before.items() if not one.problem}
    assert 5000 < len(running) < 6000
    [refusal] = {one.problem for one in before.values() if one.problem}
    assert refusal.reason == "ConfigTooLarge"
    assert "namespace big has used up its share" in refusal.message
    after = plan([*sinks("able", 1000, **SIGNED), *sinks("big", 6000, **SIGNED)], secrets, before)
    assert all(after[key] == earlier for key, earlier in running.items())
    assert not any(one.problem for key, one in after.items() if key.startswith("able/"))
    assert_within_kubernetes_limit(after)


@pytest.mark.parametrize("secret_bytes", [20_000, 400_000, 580_000])
def test_huge_specs_and_secrets_of_many_namespaces_leave_room_for_a_small_one(secret_bytes):
    greedy = [f"greedy{n}" for n in range(6)]
    secrets = [secret(namespace=namespace, token="x" * secret_bytes) for namespace in greedy]
    huge = [one for namespace in greedy[::2] for one in sinks(namespace, 500, **WITH_CA)]
    huge += [one for namespace in greedy[1::2] for one in sinks(namespace, 60, **headers(30))]
    plans = plan([*huge, *sinks("small", 20, **SIGNED)], [*secrets, secret(namespace="small", token=SIGNING_KEY)])
    assert {one.problem.reason for one in plans.values() if one.problem} == {"ConfigTooLarge"}
    assert not any(one.problem for key, one in plans.items() if key.startswith("small/"))
    assert_within_kubernetes_limit(plans)


def test_a_refused_sink_gets_the_room_that_a_deletion_frees():
    planner, wanted = desired.SinkPlanner(lambda *_: True), sinks("shop", 40, **WITH_CA)
    secrets = [secret(token="x" * 300_000)]
    before = planner.plan(wanted, secrets, shards({}))
    running, refused = ([one.resource for one in before.values() if bool(one.files) == has] for has in (True, False))
    after = planner.plan([*running[1:], *refused], secrets, shards(before))
    assert [one.resource for one in after.values() if one.files] == [*running[1:], refused[0]]


def test_a_sink_that_outgrows_its_shard_is_in_force_throughout_its_move(tmp_path):
    others = sinks("shop", 1500)
    before = plan([sink("a"), *others])
    edited = [sink("a", generation=2, **headers(2)), *others]
    moving = plan(edited, before=before)
    assert plan(edited, before=moving) == moving  # A restarted operator carries on.
    moved = plan(edited, before=moving, in_force=True)
    assert (moving["shop/a"].version.shard, list(moving["shop/a"].left_behind)) == (1, [0])
    assert_within_kubernetes_limit(moving)

    def generation(*own_shards):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for shard, plans in enumerate(own_shards):
            for name, text in shards(plans)[shard].items():
                if "index" in name or "shop_a." in name:
                    (folder / name).write_text(text)
        return SinkFolder(folder).current["shop/a"].generation

    # A pod may mount only shard 0, and its kubelet may learn of either shard's change first.
    assert generation(moving) == generation(moving, before) == generation(before, moving) == 1
    assert generation(moving, moving) == generation(moved, moving) == 2
    assert loaded(moved, tmp_path).keys() == before.keys()
    assert "shop_a.static.json" not in shards(moved)[0]


def test_no_more_sinks_with_tls_run_than_the_sink_service_has_memory_for():
    namespaces = [f"team{n}" for n in range(5)]
    wanted = [one for namespace in namespaces for one in sinks(namespace, 400, **WITH_CA)]
    plans = plan(wanted, [secret(namespace=namespace) for namespace in namespaces])
    assert 400 < sum(not one.problem for one in plans.values()) <= 512
