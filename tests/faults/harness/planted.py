"""Bugs that the checker must catch. Each patches a service, in that service's process, before it starts."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple


class Bug(NamedTuple):
    service: str
    plant: Callable[[], None]


def claim_in_two_steps():
    """Look whether the key is free, and then write the claim whatever is there by now."""
    from semel_core.store.records import Claim
    from semel_store.backend.backend import Script
    from semel_store.records import operations as records

    look, clear, apply = Script(), Script(), records.Records.apply
    look.source += "\nreturn redis.call('EXISTS', KEYS[1])"
    clear.source += "\nreturn redis.call('DEL', KEYS[1])"

    async def look_then_apply(self, operations, *limits):
        backend = self._backend
        keys = [records.record_key(op.resource, op.key) for op in operations if type(op) is Claim]
        taken = await asyncio.gather(*(backend.run(look, [key], []) for key in keys))
        await asyncio.gather(*(backend.run(clear, [key], []) for key, was in zip(keys, taken, strict=True) if not was))
        return await apply(self, operations, *limits)

    records.Records.apply = look_then_apply


def acknowledge_before_delivery():
    """Report each message as delivered when it is leased, and not when the receiver has answered."""
    from semel_sink.delivery.deliveries import Deliveries

    start, take_report = Deliveries.start, Deliveries.take_report
    unreported = defaultdict(list)

    def note_and_start(self, leased, *args, **options):
        unreported[self] += leased.leases
        start(self, leased, *args, **options)

    def report_early(self):
        report = take_report(self)
        report.delivered = unreported.pop(self, [])
        return report

    Deliveries.start, Deliveries.take_report = note_and_start, report_early


def leave_out_wait():
    from semel_store.backend import replication

    async def confirm_at_once(*_):
        pass

    replication.confirm = confirm_at_once


PLANTED = {
    "claim-not-atomic": Bug("store", claim_in_two_steps),
    "early-acknowledgement": Bug("sink", acknowledge_before_delivery),
    "no-wait": Bug("store", leave_out_wait),
}
