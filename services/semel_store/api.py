"""The store's HTTP interface. Its one route carries every request of every gateway, so it is plain ASGI."""

from typing import Annotated, Any

import msgspec

from semel_core.asgi import Receive, Scope, Send, header, respond
from semel_core.problems import Problem
from semel_core.server import BodyBudget
from semel_core.store.queues import AnyQueueOperation
from semel_core.store.records import AnyRecordOperation, RecordOperation
from semel_core.store.wire import BATCH_PATH, MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS, Failure, Operation
from semel_core.tokens import ADMIN, Access, check_subject, policy_subject
from semel_store.batches import Store

BODY_BUDGET_BYTES = 2 * MAX_BATCH_BYTES

_Limited = msgspec.Meta(max_length=MAX_BATCH_OPERATIONS)
_decode_valid = msgspec.msgpack.Decoder(Annotated[list[AnyRecordOperation | AnyQueueOperation], _Limited]).decode
_decode_unchecked = msgspec.msgpack.Decoder(Annotated[list[msgspec.Raw], _Limited]).decode
_decode_one = msgspec.msgpack.Decoder(AnyRecordOperation | AnyQueueOperation).decode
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


def _parse(body: bytes) -> list[Operation[Any] | Failure]:
    """An operation that is not valid fails alone: others in its batch may be other sinks' or callers'."""
    try:
        return list(_decode_valid(body))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    try:
        return list(map(_parse_one, _decode_unchecked(body)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Problem(400, "batch-invalid", f"The body is not a batch: {error}.") from error


def _parse_one(raw: msgspec.Raw) -> Operation[Any] | Failure:
    try:
        operation: Operation[Any] = _decode_one(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Failure(f"the store, which may be older than its caller, refused an operation: {error}")
    return operation


def _authorise(subject: str, operations: list[Operation[Any] | Failure]) -> None:
    for policy in {op.resource for op in operations if isinstance(op, RecordOperation)}:
        check_subject(subject, policy_subject(policy))
    # A sink's own token is for its producers, who must go through the sink service and its limits.
    if not all(isinstance(op, (RecordOperation, Failure)) for op in operations):
        check_subject(subject, ADMIN)
