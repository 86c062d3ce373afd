"""The store's front door, and the batch route, which carries every request of every gateway and so is plain ASGI."""

import re
from typing import Annotated, Any, get_args

import msgspec

from semel.limits import MAX_RESULT_BYTES
from semel_core.api.asgi import Receive, Scope, Send, header
from semel_core.api.fastapi_app import OPENAPI_PATH
from semel_core.api.problems import Problem
from semel_core.api.tokens import ADMIN, Access, check_subject, policy_subject
from semel_core.server import BodyBudget, overloaded, shed_if_overloaded
from semel_core.store.queues import AnyQueueOperation, Publish
from semel_core.store.records import AnyRecordOperation, Claim, RecordOperation
from semel_core.store.recovery import AnyRecoveryOperation
from semel_core.store.wire import BATCH_PATH, MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS, Failure, Operation
from semel_store.api.batches import Store
from semel_store.api.key_api import ADMIN_CALLS, ADMIN_PATHS, key_app

BODY_BUDGET_BYTES = 2 * MAX_BATCH_BYTES
MAX_KEY_CALL_BYTES = MAX_RESULT_BYTES + 2**13  # with the fields beside it
# Taken from batches and not yet answered. Redis clears this many in well under a second, so renewals are in time.
MAX_OPERATIONS_IN_PROGRESS = 16 * MAX_BATCH_OPERATIONS

# Only new work is shed. All else finishes work that was accepted, which is how an overload ends.
_NEW_WORK = (Claim, Publish)
_OPEN_TO_POLICIES = frozenset({*get_args(AnyRecordOperation), Failure})
_SHED = Failure("the store is overloaded")
_FINISHING_CALLS = ("/renew", "/complete", "/abandon", "/release")
_POLICY_PATH = re.compile(r"/v1/namespaces/([^/]+)/policies/([^/]+)/")
_Limited = msgspec.Meta(max_length=MAX_BATCH_OPERATIONS)
_AnyOperation = AnyRecordOperation | AnyQueueOperation | AnyRecoveryOperation
_decode_valid = msgspec.msgpack.Decoder(Annotated[list[_AnyOperation], _Limited]).decode
_decode_unchecked = msgspec.msgpack.Decoder(Annotated[list[msgspec.Raw], _Limited]).decode
_decode_one = msgspec.msgpack.Decoder(_AnyOperation).decode
_encode = msgspec.msgpack.Encoder().encode


class Api:
    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access
        self._bodies = BodyBudget(BODY_BUDGET_BYTES)
        self._operations_in_progress = 0
        self._keys = key_app(store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == OPENAPI_PATH:
            return await self._keys(scope, receive, send)
        subject = self._access.identify(header(scope, b"authorization"))
        if scope["path"] == BATCH_PATH and scope["method"] == "POST":
            return await self._batch(subject, scope, receive)
        policy = _POLICY_PATH.match(scope["path"])
        if scope["path"] in ADMIN_PATHS or (policy and scope["path"].endswith(ADMIN_CALLS)):
            check_subject(subject, ADMIN)
        elif policy:
            check_subject(subject, policy_subject(f"{policy[1]}/{policy[2]}"))
        else:
            raise Problem(404, "not-found", f"This is Semel's store; {OPENAPI_PATH} lists its public calls.")
        return await self._key_call(scope, receive, send)

    async def _key_call(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].endswith(_FINISHING_CALLS):
            shed_if_overloaded(scope)
        # FastAPI would read a body of any size.
        async with self._bodies.read(scope, receive, MAX_KEY_CALL_BYTES) as body:

            async def receive_again() -> dict[str, Any]:
                return {"type": "http.request", "body": body}

            await self._keys(scope, receive_again, send)

    async def _batch(self, subject: str, scope: Scope, receive: Receive) -> None:
        async with self._bodies.read(scope, receive, MAX_BATCH_BYTES) as body:
            operations = _parse(body)
            if subject != ADMIN:
                _authorise(subject, operations)
            if scope["cycle"].overload or self._operations_in_progress >= MAX_OPERATIONS_IN_PROGRESS:
                operations = _without_new_work(operations)
            self._operations_in_progress += len(operations)
            try:
                answer = _encode(await self._store.run(operations))
            finally:
                self._operations_in_progress -= len(operations)
        await scope["cycle"].respond(200, [(b"content-length", b"%d" % len(answer))], answer)


def _without_new_work(operations: list[Operation[Any] | Failure]) -> list[Operation[Any] | Failure]:
    # An empty batch is a client's probe, which asks only whether the store is there.
    if operations and all(isinstance(op, _NEW_WORK) for op in operations):
        raise overloaded("Too many operations are waiting for Redis")
    return [_SHED if isinstance(op, _NEW_WORK) else op for op in operations]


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
    if not _OPEN_TO_POLICIES.issuperset(map(type, operations)):
        check_subject(subject, ADMIN)
