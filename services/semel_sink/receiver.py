"""One attempt at a sink's receiver: a POST, and the redirects that follow from it."""

from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urljoin

from semel_core.asgi import Header
from semel_core.config import SinkConfig
from semel_core.http import HttpError, Origin, Pool, Response, split_url
from semel_sink.addresses import AddressGuard
from semel_sink.answers import DELIVERED, Answer, Meaning, interpret, is_success
from semel_sink.credentials import Credentials, redact
from semel_sink.messages import Envelope
from semel_sink.metrics import SinkMetrics
from semel_sink.oauth2 import Tokens

KEPT_RESPONSE_BYTES = 4 * 2**10
# More is read than kept, so that a secret which straddles the cut is still found and removed.
INSPECTED_RESPONSE_BYTES = 32 * 2**10
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_OTHER_ORIGINS = 16  # that keep idle connections; a receiver may redirect to any number
# Under the five seconds after which Node and Apache close theirs: a request that crosses the close costs an attempt.
MAX_IDLE_SECONDS = 4.0


class Receiver:
    """Built from a sink's static config and Secrets. Raises SemelError if a Secret cannot be used."""

    def __init__(self, config: SinkConfig, guard: AddressGuard, metrics: SinkMetrics) -> None:
        self._static = static = config.static
        self._guard = guard
        self._metrics = metrics
        self._credentials = Credentials(config)
        self._origin, self._target = split_url(static.url)
        self._own_pool = self._new_pool(self._origin)
        self._other_pools: dict[Origin, Pool] = {}
        self._idempotency_header = static.idempotency_header.encode()
        self._headers = [(name.encode(), value.encode()) for name, value in static.headers.items()]
        named = {name.lower() for name in (*static.headers, *static.secret_headers, static.idempotency_header)}
        if "user-agent" not in named:
            self._headers.append((b"User-Agent", b"semel"))
        self._passes_content_type = "content-type" not in named
        self._passes_traceparent = "traceparent" not in named
        self._tokens: Tokens | None = None
        if static.oauth2:
            origin, target = split_url(static.oauth2.token_url)
            secret = self._credentials.value(static.oauth2.client_secret_ref)
            self._tokens = Tokens(static.oauth2, secret, self._new_pool(origin, keep_alive=False), target)

    async def attempt(
        self, message_id: bytes, envelope: Envelope, redirected: int, deadline: float, send_by: float
    ) -> Answer:
        """`redirected` counts the redirects of earlier attempts. `message_id` is as the receiver sees it."""
        headers = self._public_headers(message_id, envelope)
        url, origin, target = self._static.url, self._origin, self._target
        secrets: list[bytes] = []
        redirects, may_renew_token = 0, True
        try:
            while True:
                secret_headers, token = [], None
                if origin == self._origin:
                    secret_headers = self._credentials.headers + self._credentials.signature(
                        message_id, envelope.payload
                    )
                    if self._tokens:
                        token = await self._tokens.get(deadline)
                        secret_headers.append((b"Authorization", token.header))
                        secrets.append(token.header)
                sent = [(b"Host", origin.authority), *headers, *secret_headers]
                request = self._pool(origin).request(
                    b"POST", target, sent, envelope.payload, deadline=deadline, send_by=send_by
                )
                with await request as response:
                    body = await self._drain(response)
                status, send_by = response.status, deadline

                if token and status != 401:
                    token.has_worked = True
                elif token and self._tokens and may_renew_token and self._tokens.refused(token):
                    may_renew_token = False
                    continue
                if is_success(status):
                    return DELIVERED
                answer = interpret(status, dict(response.headers), body, datetime.now(UTC))
                if status in REDIRECT_STATUSES:
                    try:
                        url = self._follow(url, response, redirected + redirects)
                        origin, target = split_url(url)
                    except ValueError as error:
                        answer = replace(answer, error=f"{answer.error}, a redirect that was not followed: {error}")
                    else:
                        redirects += 1
                        continue
                secrets += [value for _, value in self._credentials.headers]
                return replace(answer, body=redact(answer.body, secrets)[:KEPT_RESPONSE_BYTES], redirects=redirects)
        except HttpError as error:
            self._metrics.attempt_failures.inc()
            return Answer(Meaning.FAILED, str(error), redirects=redirects)

    def close(self) -> None:
        for pool in (self._own_pool, *self._other_pools.values()):
            pool.close()

    def _public_headers(self, message_id: bytes, envelope: Envelope) -> list[Header]:
        headers = self._headers.copy()
        if self._idempotency_header:
            headers.append((self._idempotency_header, message_id))
        if envelope.content_type and self._passes_content_type:
            headers.append((b"Content-Type", envelope.content_type))
        if envelope.traceparent and self._passes_traceparent:
            headers.append((b"traceparent", envelope.traceparent))
        return headers

    async def _drain(self, response: Response) -> bytes:
        """Count the response and read it to its end. Returns its start."""
        self._metrics.count_response(response.status)
        start, whole = await response.read(INSPECTED_RESPONSE_BYTES)
        if not whole:
            async for _ in response:
                pass
        return start[:INSPECTED_RESPONSE_BYTES]

    def _follow(self, url: str, response: Response, redirects: int) -> str:
        """Where a redirect leads. Raises ValueError, which never quotes the location: it may hold a secret."""
        if redirects >= self._static.max_redirect_count:
            raise ValueError(f"maxRedirectCount is {self._static.max_redirect_count}")
        try:
            location = urljoin(url, dict(response.headers)[b"location"].decode().strip())
            origin, _ = split_url(location)
        except (KeyError, ValueError):
            raise ValueError("its Location is missing, or is no http or https URL") from None
        if origin.scheme == "http" and split_url(url)[0].scheme == "https":
            raise ValueError("it leads from HTTPS to HTTP")
        return location

    def _pool(self, origin: Origin) -> Pool:
        if origin == self._origin:
            return self._own_pool
        if origin not in self._other_pools:
            if len(self._other_pools) >= MAX_OTHER_ORIGINS:
                self._other_pools.pop(next(iter(self._other_pools))).close()
            self._other_pools[origin] = self._new_pool(origin)
        return self._other_pools[origin]

    def _new_pool(self, origin: Origin, *, keep_alive: bool = True) -> Pool:
        return Pool(
            origin,
            tls=self._credentials.own_tls if origin == self._origin else self._credentials.other_tls,
            max_idle=self._static.max_idle_connections if keep_alive and self._static.keep_alive else 0,
            max_idle_seconds=MAX_IDLE_SECONDS,
            check_address=self._guard,
        )
