"""Each policy's use of its share. Every replica of the store reports the same values."""

import time
from collections.abc import Iterable

from prometheus_client import Gauge

from semel_store.records.ledgers import Standing

_POLICY = ("namespace", "policy")
STORED = Gauge("semel_store_policy_bytes", "The memory that a policy's records take in Redis.", _POLICY)
SHARE = Gauge("semel_store_policy_share_bytes", "The most that they may take now.", _POLICY)
SHORT = Gauge("semel_store_policy_short_of_room", "1 while a policy gives up response bodies.", _POLICY)
REFUSING = Gauge("semel_store_policy_refusing_keys", "1 while its keys alone fill its share.", _POLICY)
REACH = Gauge(
    "semel_store_policy_replay_seconds", "How far back bodies reach; absent if no success has lost its own.", _POLICY
)


class PolicyMetrics:
    def __init__(self) -> None:
        self._recorded: set[str] = set()

    def record(self, policy: str, standing: Standing) -> None:
        labels, totals = policy.split("/"), standing.totals
        self._recorded.add(policy)
        STORED.labels(*labels).set(totals.bytes)
        SHARE.labels(*labels).set(standing.share)
        SHORT.labels(*labels).set(standing.is_short)
        REFUSING.labels(*labels).set(standing.refuses_keys)
        if totals.bodies_from:
            REACH.labels(*labels).set(time.time() - totals.bodies_from / 1000)
        else:
            REACH.remove(*labels)

    def keep_only(self, policies: Iterable[str]) -> None:
        for policy in self._recorded.difference(policies):
            self._recorded.remove(policy)
            for gauge in (STORED, SHARE, SHORT, REFUSING, REACH):
                gauge.remove(*policy.split("/"))
