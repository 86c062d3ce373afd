"""The store's HTTP interface. Its one route carries every request of every gateway, so it is plain ASGI."""

from collections.abc import Sequence
from typing import Any

import msgspec

from semel_core.asgi import Receive, Scope, Send, header, respond
from semel_core.problems import Problem
from semel_core.server import BodyBudget
from semel_core.store.queues import AnyQueueOperation
from semel_core.store.records import AnyRecordOperation, RecordOperation
from semel_core.store.wire import BATCH_PATH, MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS, Operation
from semel_core.tokens import ADMIN, Access, check_subject, policy_subject
from semel_store.batches import Store

BODY_BUDGET_BYTES = 2 * MAX_BATCH_BYTES

_decode = msgspec.msgpack.Decoder(list[AnyRecordOperation | AnyQueueOperation]).decode
_encode = msgspec.msgpack.Encoder().encode


class Api:
    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access
        self._bodies = BodyBudget(BODY_BUDGET_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        subject = self._access.identify(header(scope, b"authorization"))
        if scope["path"] != BATCH_PATH or scope["method"] != "POST":
            raise Problem(404, "not-found", "This is Semel's store. Give its address to a gateway or a sink service.")
        async with self._bodies.read(scope, receive, MAX_BATCH_BYTES) as body:
            operations = _parse(body)
            if subject != ADMIN:
                _authorise(subject, operations)
            results = await self._store.run(operations)
        await respond(send, 200, [(b"content-type", b"application/msgpack")], _encode(results))


def _parse(body: bytes) -> Sequence[Operation[Any]]:
    try:
        operations = _decode(body)
    except msgspec.DecodeError as error:
        raise Problem(400, "batch-invalid", f"{error}. Is the store older than its caller?") from error
    if len(operations) > MAX_BATCH_OPERATIONS:
        raise Problem(400, "batch-invalid", f"Send at most {MAX_BATCH_OPERATIONS} operations in a batch.")
    return operations


def _authorise(subject: str, operations: Sequence[Operation[Any]]) -> None:
    # A sink's own token is for its producers, who must go through the sink service and its limits.
    for wanted in {policy_subject(op.resource) if isinstance(op, RecordOperation) else ADMIN for op in operations}:
        check_subject(subject, wanted)
