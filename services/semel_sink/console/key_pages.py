"""The pages of idempotency keys: looking one up, the unknown outcomes, and releasing one."""

from typing import Annotated

import structlog
from fastapi import APIRouter, Query, Request, Response

from semel.limits import MAX_KEY_CHARACTERS
from semel_core.api.answers.keys import Policies
from semel_core.api.problems import Problem
from semel_core.store import recovery
from semel_core.store.client import StoreClient
from semel_core.store.keys import key_digest
from semel_core.store.recovery import Settlement
from semel_core.store.wire import RESOURCE
from semel_sink.console.rendering import go_to, page

log = structlog.get_logger()

PAGE_RECORDS = 50

Key = Annotated[str, Query(min_length=1, max_length=MAX_KEY_CHARACTERS)]
Handle = Annotated[str, Query(pattern=f"^{recovery.HANDLE_PATTERN}$")]
Cursor = Annotated[str, Query(pattern=f"^{recovery.CURSOR_PATTERN}$")]


def key_routes(store: StoreClient) -> APIRouter:
    routes = APIRouter(prefix="/keys")

    async def policies() -> list[str]:
        return (await store.get("/v1/policies", Policies.model_validate_json)).policies

    @routes.get("")
    async def unknown_outcomes(request: Request, after: Cursor = "") -> Response:
        found = await store.call(recovery.ListUnknown(None, after, PAGE_RECORDS), slow=True)
        return page(request, "keys", found=found, after=after, policies=await policies())

    @routes.get("/look-up")
    async def look_up(request: Request, policy: str, key: Key) -> Response:
        policy = _resource(policy)
        found = await store.call(recovery.GetKey(policy, key), slow=True)
        # Pasted from a header or a ticket, it may have come with quotes or spaces. Either can be part of a key, too.
        if not found.total and (bare := key.strip().strip('"')) not in ("", key):
            key, found = bare, await store.call(recovery.GetKey(policy, bare), slow=True)
        return page(request, "key", policy=policy, key=key, found=found, policies=await policies())

    @routes.get("/release")
    async def ask_to_release(request: Request, policy: str, key: Key, handle: Handle) -> Response:
        found = await store.call(recovery.GetKey(_resource(policy), key), slow=True)
        for record in found.records:
            if record.handle == handle and record.releasable:
                return page(request, "release", record=record, key=key)
        return go_to(request, "/keys/look-up", policy=policy, key=key, done="changed")

    @routes.post("/release")
    async def release(request: Request, policy: str, key: Key, handle: Handle) -> Response:
        policy = _resource(policy)
        digest = key_digest(policy, key)
        settled = await store.call(recovery.FreeKey(policy, digest, handle), slow=True)
        log.info("console_released", policy=policy, keyDigest=digest.hex(), outcome=settled.outcome.name)
        if settled.outcome is Settlement.CHANGED:
            return go_to(request, "/keys", done="release")
        done = "repeated" if settled.outcome is Settlement.REPEATED else "changed"
        return go_to(request, "/keys/look-up", policy=policy, key=key, done=done)

    return routes


def _resource(policy: str) -> str:
    policy = policy.strip().lower()
    resource = policy if "/" in policy else f"default/{policy}"
    if not RESOURCE.fullmatch(resource):
        raise Problem(400, "request-invalid", "Name the policy as `NAMESPACE/NAME`, like `shop/payments`.")
    return resource
