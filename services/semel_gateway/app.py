"""The gateway's handler. The rules decide whether each request is protected or passed through."""

from semel_core.api.problems import Problem, ProblemStyle
from semel_core.config import PolicyConfig
from semel_core.server import RequestCycle, overloaded
from semel_core.server.load import Load
from semel_gateway import refusals
from semel_gateway.cors import ErrorHeaders
from semel_gateway.messages import Request
from semel_gateway.passthrough import PassingRequest
from semel_gateway.protect import ProtectedRequest, Protector
from semel_gateway.rules import Rules, parse_key


class Gateway:
    def __init__(self, config: PolicyConfig, shared: Protector, load: Load) -> None:
        self._key_header = config.static.idempotency_header
        self._key_field = self._key_header.lower().encode()
        self._default_host = shared.upstream.origin.authority
        self._shared = shared
        self._load = load
        self.apply(config)

    def apply(self, config: PolicyConfig) -> None:
        """Take the dynamic settings. A request that is under way keeps those that it began with."""
        self._policy = config.dynamic
        self._rules = Rules(config.dynamic.rules)
        error_headers = ErrorHeaders(config.dynamic.error_headers, self._key_header)
        self._load.problem_style = ProblemStyle(error_headers.for_request, config.dynamic.documentation_url)

    def handle(self, cycle: RequestCycle) -> None:
        shared, request = self._shared, Request(cycle, self._default_host)
        mode = self._rules.request_mode(cycle.method, cycle.raw_path, cycle.query, request.fields)
        key_value = request.fields.get(self._key_field)
        try:
            if cycle.overload:
                raise overloaded(cycle.overload)
            if key_value is not None and mode != "Ignored":
                ProtectedRequest(shared, cycle, request, parse_key(key_value, self._key_header), self._policy).start()
            elif mode == "Required":
                raise refusals.key_missing(self._key_header)
            else:
                PassingRequest(shared.upstream, shared.transfers, shared.metrics, cycle).start(request)
        except Problem as problem:
            shared.metrics.count_failure(problem)
            raise
