"""A request with a key: claim it, forward it, store the answer, and only then give the answer."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import structlog

from semel_core.api.asgi import Header
from semel_core.config import PolicyConfig
from semel_core.config.policy_settings import DynamicSettings
from semel_core.http import NotSent, OutcomeUnknown, Pool
from semel_core.http.headers import read_framing
from semel_core.server import BodyBudget, RequestCycle
from semel_core.store.client import StoreUnavailable
from semel_core.store.records import Abandon, Complete, Outcome, Release, Verdict
from semel_gateway import refusals
from semel_gateway.claims import ClaimAttempt, Claims
from semel_gateway.cors import expose_replayed
from semel_gateway.fingerprint import Fingerprinter
from semel_gateway.identity import Caller, Callers
from semel_gateway.memory import RESPONSE_COPIES, Transfers
from semel_gateway.messages import Request, end_to_end
from semel_gateway.metrics import Metrics
from semel_gateway.passthrough import stream_body
from semel_gateway.replays import frees_key, redirected_from, replay_headers
from semel_gateway.responses import PIECE_BYTES, AppResponse, Responses
from semel_gateway.sealing import NONCE_BYTES, Seal, opened_size
from semel_gateway.streams import Relay, is_stream

if TYPE_CHECKING:
    from semel_gateway.jwks import TokenVerifier

log = structlog.get_logger()

LARGE_BODY_BYTES = 64 * 2**10  # a larger one is hashed, sealed or opened off the event loop, and sent in pieces
FIRST_POLL_SECONDS = 0.01  # a waiting duplicate asks again after this long, then twice as long each time
LONGEST_POLL_SECONDS = 0.25


class Protector:
    def __init__(
        self,
        config: PolicyConfig,
        upstream: Pool,
        claims: Claims,
        tokens: "TokenVerifier | None",
        budget: BodyBudget,
        transfers: Transfers,
        metrics: Metrics,
        stop: asyncio.Event,
    ) -> None:
        self._resource = config.resource
        self._callers = Callers(config.static)
        self._fingerprinter = Fingerprinter(config.static.fingerprint_headers)
        self._upstream = upstream
        self._claims = claims
        self._tokens = tokens
        self._metrics = metrics
        self._stop = stop
        self._budget = budget
        self._transfers = transfers
        self._responses = Responses(budget)
        # One thread is enough, and parsed JSON takes many times the memory of its text.
        self._thread = ThreadPoolExecutor(1)

    async def serve(self, cycle: RequestCycle, request: Request, key: str, policy: DynamicSettings) -> None:
        async with self._budget.read(cycle.scope, cycle.receive, policy.max_request_bytes) as body:
            answer = await self._answer(cycle, request, body, key, policy)
        del body  # a slow reader must not keep memory that the budget has given to others
        self._metrics.requests[answer.outcome] += 1
        rest, size = answer.rest, answer.size
        if len(answer.body) > PIECE_BYTES or cycle.response_started:
            cycle.share.give_back((RESPONSE_COPIES - 1) * size)  # Only the body itself is left.
            await self._responses.send_in_pieces(cycle, answer)
        else:
            await cycle.respond(answer.status, answer.headers, answer.body, rest is not None)
            if rest is not None:
                cycle.share.give_back((RESPONSE_COPIES - 1) * size)
        if rest is not None:
            del answer
            cycle.share.give_back(size)
            with rest:
                await stream_body(rest, self._transfers, cycle)

    def _seal(self, request: Request, body: bytes, key: str, caller: Caller) -> Seal:
        described = self._fingerprinter.describe(request.method, request.target, request.fields, body)
        return Seal(self._resource, key, caller, *described)

    async def _answer(
        self, cycle: RequestCycle, request: Request, body: bytes, key: str, policy: DynamicSettings
    ) -> AppResponse:
        fields = request.fields
        token_claims = await self._tokens.verify(fields.get(b"authorization", b"")) if self._tokens else None
        caller = self._callers.identify(fields, key, token_claims)
        if len(body) > LARGE_BODY_BYTES:
            seal = await asyncio.wrap_future(self._thread.submit(self._seal, request, body, key, caller))
        else:
            seal = self._seal(request, body, key, caller)
        claim = ClaimAttempt(self._resource, seal, caller.identified_by, policy, key, request, cycle.scope["raw_path"])
        may_forward_unrecorded = policy.on_store_unavailable == "Forward"
        try:
            verdict = await self._claims.take(claim)
            if verdict.outcome is Outcome.IN_FLIGHT:
                may_forward_unrecorded = False  # it is known to be a duplicate
                verdict = await self._wait_for_first(claim, verdict, cycle, policy.in_flight_wait)
        except StoreUnavailable as error:
            if not may_forward_unrecorded:
                if error.sent:  # the claim may have landed, or may yet
                    self._claims.end_later(claim, Release(*claim.address))
                raise refusals.store_unavailable() from error
            log.warning("store_unavailable", error=str(error))
        else:
            if verdict.outcome is Outcome.REPLAY:
                size = opened_size(verdict.response)
                self._responses.admit_replay(cycle, size)
                if size > LARGE_BODY_BYTES:
                    stored = await asyncio.wrap_future(
                        self._thread.submit(seal.decrypt, verdict.status, verdict.response)
                    )
                else:
                    stored = seal.decrypt(verdict.status, verdict.response)
                if stored:
                    headers = expose_replayed(replay_headers(stored[0], time.time()), fields)
                    return AppResponse("replayed", verdict.status, headers, stored[1], True, size)
            if not claim.confirmed and not (verdict.outcome is Outcome.FULL and may_forward_unrecorded):
                raise refusals.for_verdict(verdict, caller.headers)
        return await self._execute(claim, seal, request, body, cycle, policy)

    async def _wait_for_first(
        self, claim: ClaimAttempt, verdict: Verdict, cycle: RequestCycle, seconds: float
    ) -> Verdict:
        give_up_at, pause = time.monotonic() + seconds, FIRST_POLL_SECONDS
        while verdict.outcome is Outcome.IN_FLIGHT and (left := give_up_at - time.monotonic()) > 0:
            await asyncio.sleep(min(pause, left))
            if cycle.disconnected or self._stop.is_set():
                break
            verdict = await self._claims.take(claim)
            pause = min(2 * pause, LONGEST_POLL_SECONDS)
        return verdict

    async def _execute(
        self,
        claim: ClaimAttempt,
        seal: Seal,
        request: Request,
        body: bytes,
        cycle: RequestCycle,
        policy: DynamicSettings,
    ) -> AppResponse:
        """Forward the request and end its claim, whether or not the client stays."""
        started = time.monotonic()
        deadline = started + policy.upstream_timeout
        large = len(body) > LARGE_BODY_BYTES
        try:
            response = await self._upstream.request(
                request.method.encode(),
                request.target,
                _with_length(request.headers, len(body)) if large else request.headers,
                _in_pieces(body) if large else body,
                deadline=deadline,
                send_by=claim.send_by,
                on_interim=cycle.send_interim,
                share=cycle.share,
            )
            if response.status == 101:
                response.close()  # The app was offered no other protocol, so reading now fails as an unknown outcome.
            status, headers, relay = response.status, end_to_end(response.headers), None
            if not response.complete and is_stream(headers.fields):
                await cycle.respond(status, headers.original, b"", more=True)
                relay = Relay(cycle, response)
            content, whole = await self._responses.read(cycle, response, policy.max_response_bytes, deadline, relay)
            self._metrics.observe_upstream(time.monotonic() - started)
            size, frees = len(content), frees_key(status, headers.fields, policy.release_on_status, request)
            if frees or not whole or size > policy.max_response_bytes:
                sealed = b""
            elif size > LARGE_BODY_BYTES:
                sealing = self._thread.submit(seal.encrypt, status, headers.original, content, os.urandom(NONCE_BYTES))
                sealed = await asyncio.wrap_future(sealing)
            else:
                sealed = seal.encrypt(status, headers.original, content)
        except NotSent as error:
            await self._claims.end(claim, Release(*claim.address))
            raise refusals.upstream_unavailable() from error
        except OutcomeUnknown as error:
            await self._claims.end(claim, Abandon(*claim.address))
            raise refusals.outcome_unknown(timed_out=error.timed_out) from error
        except BaseException:
            # Without an ending, the claim would be renewed for ever.
            self._claims.end_later(claim, Abandon(*claim.address))
            raise

        if frees:
            outcome, stored = "released", False
            await self._claims.end(claim, Release(*claim.address))
        else:
            outcome = "executed" if claim.confirmed else "unrecorded"
            source = redirected_from(status, headers.fields, request, claim.operation.destination)
            stored = await self._claims.end(claim, Complete(*claim.address, status, sealed, source)) and sealed != b""
        if relay:
            content = content[relay.sent_bytes :]
        return AppResponse(outcome, status, headers.original, content, stored, size, None if whole else response)


def _with_length(headers: list[Header], length: int) -> list[Header]:
    return headers if read_framing(headers)[0] is not None else [*headers, (b"content-length", b"%d" % length)]


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Yield the body in pieces, because a whole one would be copied to join its head."""
    for start in range(0, len(body), LARGE_BODY_BYTES):
        yield body[start : start + LARGE_BODY_BYTES]
