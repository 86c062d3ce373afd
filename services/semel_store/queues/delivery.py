"""The queue operations that deliver messages: leasing, settling, rescheduling, resuming and redriving."""

import asyncio

import msgspec

from semel_core.store import queues
from semel_core.store.queues import LEASE_MS, MAX_SCRIPT_ROWS, NEWER_FORMAT_MS, Clock
from semel_store.backend.backend import Argument, Backend, BackendError, Script
from semel_store.queues.scripts import counting_script
from semel_store.sink_keys import queue_keys, sink_key

SETTLE_AND_LEASE = counting_script("queues/settle.lua", "queues/settle_and_lease.lua")
RETIME = Script("queues/queue.lua", "queues/retime.lua")
FIND_BACKLOGS = Script("queues/find_backlogs.lua", read_only=True)
INSPECT = Script("queues/queue.lua", "queues/inspect.lua", read_only=True)
RESUME = Script("queues/queue.lua", "queues/resume.lua")
LIST_DEAD_LETTERS = Script("queues/queue.lua", "queues/list_dead_letters.lua", read_only=True)
REDRIVE = counting_script("queues/redrive.lua")

MAX_SCRIPT_BYTES = 4 * 2**20  # One script copies no more payload than this, which keeps it to milliseconds.


async def settle_and_lease(backend: Backend, op: queues.SettleAndLease, reply_bytes: int) -> queues.Leased:
    report = op.report
    terms = {
        "delivered": len(report.delivered),
        "renew": len(report.renew),
        "hold_ms": report.hold_ms,
        "outages": report.outages,
        "max_messages": op.max_messages,
        "max_bytes": min(op.max_bytes, MAX_SCRIPT_BYTES),
        "reply_bytes": min(op.max_bytes, reply_bytes) if op.strict else reply_bytes,
        "max_rows": MAX_SCRIPT_ROWS,
        "lease_ms": LEASE_MS,
        "newer_format_ms": NEWER_FORMAT_MS,
    }
    args: list[Argument] = [msgspec.json.encode(op.settings), msgspec.msgpack.encode(terms), op.token]
    args += report.delivered + report.renew
    for message in report.undelivered:
        args += message.lease, int(message.fate), message.due, message.epoch, message.progress, int(message.unreadable)
    reply = await backend.run(SETTLE_AND_LEASE, queue_keys(op.resource), args)
    clock, leases, messages, starts, progress, lost, wake_in_ms, failing, retime, *counts = reply
    envelopes = [message[start:] for message, start in zip(messages, msgspec.msgpack.decode(starts), strict=True)]
    return queues.Leased(
        Clock(*clock), leases, envelopes, progress, lost, wake_in_ms, bool(failing), bool(retime), *counts
    )


async def retime(backend: Backend, op: queues.Retime) -> queues.SleeperPage:
    args: list[Argument] = [op.digest, op.bookmark]
    for sleeper in op.retimed:
        args += sleeper.id, sleeper.old_due, sleeper.new_due
    clock, sleepers, bookmark = await backend.run(RETIME, queue_keys(op.resource), args)
    return queues.SleeperPage(Clock(*clock), [queues.Sleeper(*sleeper) for sleeper in sleepers], bookmark.decode())


async def find_backlogs(backend: Backend, op: queues.FindBacklogs) -> queues.Backlogs:
    keys = [sink_key(sink, "pending") for sink in op.resources]
    if backend.clustered:
        return queues.Backlogs(await asyncio.gather(*(_may_have_backlog(backend, key) for key in keys)))
    return queues.Backlogs(list(map(bool, await backend.run(FIND_BACKLOGS, keys, []))))


async def _may_have_backlog(backend: Backend, pending: str) -> bool:
    try:
        return bool(await backend.command("EXISTS", pending))
    except BackendError:  # One unreachable shard must not hide the backlogs on the others.
        return True


async def inspect(backend: Backend, op: queues.Inspect) -> queues.QueueStatus:
    status = queues.QueueStatus(*await backend.run(INSPECT, queue_keys(op.resource), []))
    status.stopped, status.receiver_down = bool(status.stopped), bool(status.receiver_down)
    return status


async def resume(backend: Backend, op: queues.Resume) -> queues.Done:
    await backend.run(RESUME, queue_keys(op.resource), [op.asked_at])
    return queues.Done()


async def list_dead_letters(backend: Backend, op: queues.ListDeadLetters) -> queues.DeadLetterPage:
    args = [op.after_sequence, op.limit, MAX_SCRIPT_BYTES]
    letters, more = await backend.run(LIST_DEAD_LETTERS, queue_keys(op.resource), args)
    return queues.DeadLetterPage([queues.StoredDeadLetter(*letter) for letter in letters], bool(more))


async def redrive(backend: Backend, op: queues.Redrive) -> queues.RedriveStep:
    args: list[Argument] = [op.after_sequence, op.through_sequence, MAX_SCRIPT_ROWS, MAX_SCRIPT_BYTES]
    args += op.progress, *op.ids
    return queues.RedriveStep(*await backend.run(REDRIVE, queue_keys(op.resource), args))
