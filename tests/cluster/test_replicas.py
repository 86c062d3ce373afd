"""`redis.replicas: 3`. Upgrades are slow, so one test goes from one replica through each failure and back."""

import time
from collections import Counter
from contextlib import contextmanager

from tests.cluster import kube

NAMESPACE = "semel"
PODS = [f"semel-redis-{number}" for number in range(3)]
REDIS, BOTH = "semel.dev/component=redis", "semel.dev/component in (redis,sentinel)"


def redis_cli(pod, *command):
    return kube.kubectl("exec", "-n", NAMESPACE, pod, "--", "redis-cli", *command).stdout


def sentinel_view():
    lines = redis_cli("semel-sentinel-0", "-p", "26379", "sentinel", "master", "semel").splitlines()
    return dict(zip(lines[::2], lines[1::2], strict=True))


def primary():
    return sentinel_view()["ip"].partition(".")[0]


def uids(labels):
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in kube.find("pods", NAMESPACE, labels)}


def await_replaced(old):
    """Until none of the `old` pods is left, and all six are ready."""

    def done():
        pods = kube.find("pods", NAMESPACE, BOTH)
        ready = [pod for pod in pods if any(one["ready"] for one in pod["status"].get("containerStatuses", []))]
        return len(ready) == 6 and not {pod["metadata"]["uid"] for pod in pods} & set(old)

    kube.until(done, lambda: kube.kubectl("logs", "-n", NAMESPACE, "-l", BOTH, "--prefix", check=False).stdout)


def delete(kind, name):
    kube.request("DELETE", kube.path_of(kind, NAMESPACE, name))


class Traffic:
    """Charges and messages, with everything that was confirmed so far."""

    def __init__(self, lab, shop):
        self.lab, self.url = lab, f"{shop}/charges"
        self.charges, self.messages = {}, set()
        # Nothing is delivered before the end, so every message must outlive every failure in Redis.
        lab.sink("replicated", suspend=True)

    @contextmanager
    def during(self, event, report):
        began = time.monotonic()
        self.lab.ask("POST", "loads/paid", {"url": self.url, "headers": {}})
        self.lab.ask("POST", "loads/sent", self.lab.publishing("replicated"))
        try:
            yield
            self.await_service(event)
        finally:
            charges, messages = self.lab.ask("DELETE", "loads/paid"), self.lab.ask("DELETE", "loads/sent")
        confirmed = {key: [answer for status, answer in answers if status == 200] for key, answers in charges.items()}
        confirmed = {key: answers for key, answers in confirmed.items() if answers}
        accepted = {body for body, answers in messages.items() if any(status == 202 for status, _ in answers)}
        assert confirmed
        assert accepted
        assert all(answers[0] == answers[-1] for answers in confirmed.values())
        self.charges |= {key: answers[0] for key, answers in confirmed.items()}
        self.messages |= accepted
        statuses = Counter(status for answers in (*charges.values(), *messages.values()) for status, _ in answers)
        report(
            f"{event}: {len(confirmed)} of {len(charges)} charges and {len(accepted)} of {len(messages)} messages "
            f"confirmed in {time.monotonic() - began:.0f} s, with answers {dict(statuses)}."
        )

    def await_service(self, event):
        keys = (f"{event}-{number}".replace(" ", "-") for number in range(10_000))
        kube.until(lambda: self.lab.call(self.url, {"Idempotency-Key": next(keys)})["status"] == 200)

    def assert_nothing_is_lost(self):
        lab = self.lab
        assert lab.ask("POST", "repeat", {"url": self.url, "keys": list(self.charges)}) == self.charges
        effects = Counter(body for body in lab.delivered("app") if body.startswith("paid-"))
        assert set(effects.values()) == {1}
        kube.patch("httpsinks", lab.namespace, "replicated", {"spec": {"suspend": False}})
        kube.until(lambda: set(lab.delivered("replicated")) >= self.messages)


def test_three_replicas_lose_no_confirmed_write(semel, lab, shop, report):
    traffic, single = Traffic(lab, shop), uids(REDIS)
    with traffic.during("From one replica to three", report):
        semel.install("--set", "redis.replicas=3")
        await_replaced(single.values())

    with traffic.during("Deleting the primary", report):
        old = primary()
        uid = uids(REDIS)[old]
        delete("pods", old)
        await_replaced([uid])
        assert primary() != old

    with traffic.during("Restarting all three in turn", report):
        before = uids(REDIS)
        kube.kubectl("rollout", "restart", "-n", NAMESPACE, "statefulset/semel-redis")
        await_replaced(before.values())

    with traffic.during("The primary crashing and losing its data", report):
        old = primary()
        kube.kubectl(
            "exec", "-n", NAMESPACE, old, "--", "sh", "-c", "rm -r /data/*; redis-cli shutdown now", check=False
        )
        kube.until(lambda: primary() != old)
        kube.until(lambda: redis_cli(primary(), "info", "replication").count("state=online") == 2)
        await_replaced([])

    with traffic.during("Stopping every pod of Redis and the sentinels", report):
        before = uids(BOTH)
        for pod in before:
            delete("pods", pod)
        await_replaced(before.values())
    view = sentinel_view()
    assert (view["num-slaves"], view["num-other-sentinels"]) == ("2", "2")

    with traffic.during("From three replicas to one", report):
        semel.install("--set", "redis.replicas=1")
        kube.until(lambda: list(uids(BOTH)) == PODS[:1])
    for claim in (*PODS[1:], *(f"semel-sentinel-{number}" for number in range(3))):
        delete("persistentvolumeclaims", f"data-{claim}")
    traffic.assert_nothing_is_lost()
