"""A key that gives up its body moves to where the release does not look, so the release must fail on it."""

from redis import Redis

from tests.support.processes import wait_until
from tests.upgrade.callers import random_key
from tests.upgrade.deployment import policy, problem
from tests.upgrade.versions import NEW, OLD


def test_no_key_runs_again_through_an_old_store_once_bodies_are_given_up(deployment):
    stores = {version: deployment.store(version) for version in (OLD, NEW)}
    roomy, tight = (deployment.render(NEW, policy(**spec)) for spec in ({}, {"maxStoredBytes": "64Ki"}))
    old, new = deployment.gateway(OLD, stores[OLD], roomy), deployment.gateway(NEW, stores[NEW], tight)
    keys = [random_key() for _ in range(40)]
    assert {deployment.charge(old, key).status_code for key in keys} == {201}

    with Redis.from_url(deployment.redis.url) as redis:

        def old_keys_have_moved():
            deployment.charge(new, random_key())
            return redis.keys("semel:bodiless:*") and deployment.charge(new, keys[0]).status_code == 410

        wait_until(old_keys_have_moved)

    for key in keys:
        assert problem(deployment.charge(old, key)) in {(503, "store-unavailable"), (409, "request-in-flight")}
        assert deployment.charge(new, key).status_code in {201, 410}
        assert deployment.app.runs(key) == 1
