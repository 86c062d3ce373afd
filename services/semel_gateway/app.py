"""The gateway as an ASGI app. The rules decide whether each request is protected or passed through."""

from semel_core.api.asgi import Receive, Scope, Send
from semel_core.api.problems import Problem, ProblemStyle
from semel_core.config import PolicyConfig
from semel_core.http import Pool
from semel_core.server import shed_if_overloaded
from semel_gateway import refusals
from semel_gateway.cors import ErrorHeaders
from semel_gateway.memory import Transfers
from semel_gateway.messages import Request
from semel_gateway.metrics import Metrics
from semel_gateway.passthrough import pass_through
from semel_gateway.protect import Protector
from semel_gateway.rules import Rules, parse_key


class Gateway:
    def __init__(
        self, config: PolicyConfig, upstream: Pool, transfers: Transfers, protector: Protector, metrics: Metrics
    ) -> None:
        self._key_header = config.static.idempotency_header
        self._key_field = self._key_header.lower().encode()
        self._upstream = upstream
        self._transfers = transfers
        self._default_host = upstream.origin.authority
        self._protector = protector
        self._metrics = metrics
        self.apply(config)

    def apply(self, config: PolicyConfig) -> None:
        """Take the dynamic settings. A request that is under way keeps those that it began with."""
        self._policy = config.dynamic
        self._rules = Rules(config.dynamic.rules)
        error_headers = ErrorHeaders(config.dynamic.error_headers, self._key_header)
        self._problem_style = ProblemStyle(error_headers.for_request, config.dynamic.documentation_url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        policy = self._policy
        scope["problem_style"] = self._problem_style
        request = Request(scope, self._default_host)
        mode = self._rules.request_mode(request.method, scope["raw_path"], scope["query_string"], request.fields)
        key_value = request.fields.get(self._key_field)
        try:
            shed_if_overloaded(scope)
            if key_value is not None and mode != "Ignored":
                key = parse_key(key_value, self._key_header)
                await self._protector.serve(scope["cycle"], request, key, policy)
            elif mode == "Required":
                raise refusals.key_missing(self._key_header)
            else:
                await pass_through(self._upstream, self._transfers, scope["cycle"], request)
                self._metrics.requests["passed"] += 1
        except Problem as problem:
            self._metrics.requests[problem.code] += 1
            raise
