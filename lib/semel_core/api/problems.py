"""Errors as clients see them: RFC 9457 problem+json with a stable code."""

import secrets
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import msgspec
import structlog
from prometheus_client import Counter

from semel.errors import SemelError
from semel_core.api.asgi import Header, Scope

log = structlog.get_logger()

RETRY_AFTER_SECONDS = 1  # The header's smallest value. Most requests and brief outages are over by then.
MAX_LOGGED_PATH_BYTES = 256  # This is enough to tell the route. A client may send 64 KiB.

PROBLEMS = Counter("semel_problems", "Requests that were answered with a problem, by its code.", ("code",))
# An alert on an increase misses the first event of a series that did not start at zero.
PROBLEMS.labels("internal-error")
PROBLEMS.labels("overloaded")


class Problem(SemelError):
    """An answer other than success. `members` go into the body as they are, like `originalStatus`.

    Details that are for the log and not for the client go in its cause: raise it `from` one, or use `because`.
    """

    def __init__(self, status: int, code: str, detail: str, *, retry_after: int | None = None, **members: object):
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after
        self.members = members
        self.headers: list[Header] = []
        self.log_fields: dict[str, str] = {}

    def because(self, cause: BaseException | str) -> "Problem":
        self.__cause__ = SemelError(cause) if isinstance(cause, str) else cause
        return self


class ProblemStyle(NamedTuple):
    """What an app adds to every problem, the server's own included. It is a scope's `problem_style`."""

    headers: Callable[[Scope], list[Header]]  # These replace the problem's own headers of the same name.
    documentation_url: str


_PLAIN = ProblemStyle(lambda _: [], "")


def internal_error() -> Problem:
    return Problem(500, "internal-error", "The request failed. The log has the cause.")


def method_not_allowed(allowed: str) -> Problem:
    problem = Problem(405, "method-not-allowed", f"This path takes {allowed}.")
    problem.headers.append((b"allow", allowed.encode()))
    return problem


def log_problem(problem: Problem, scope: Scope) -> str:
    """Count the problem and log one line about it. Returns the request id, which is in that line."""
    PROBLEMS.labels(problem.code).inc()
    request_id = secrets.token_hex(8)
    line = {"requestId": request_id, "status": problem.status, "code": problem.code, "detail": problem.detail}
    line |= problem.log_fields
    if path := scope["raw_path"][:MAX_LOGGED_PATH_BYTES]:  # a request that could not be parsed has none
        line |= {"method": scope["method"], "path": path.decode("ascii", "backslashreplace")}
    if problem.status < 500:
        # The detail is the whole cause, and a parser's own error may quote the client's data.
        log.info("request_refused", **line)
    elif problem.code == "internal-error":
        log.error("request_failed", **line, exc_info=problem.__cause__)
    else:
        tell = log.error if problem.code == "outcome-unknown" else log.warning  # An unknown outcome needs a person.
        tell("request_failed", **line, cause=str(problem.__cause__ or problem.detail))
    return request_id


def render_problem(problem: Problem, scope: Scope, documentation_url: str = "") -> tuple[list[Header], bytes]:
    """Log the problem, and return the headers and body that tell the client."""
    request_id = log_problem(problem, scope)
    headers = [(b"content-type", b"application/problem+json"), *problem.headers]
    if problem.retry_after is not None:
        headers.append((b"retry-after", b"%d" % problem.retry_after))
    if documentation_url:
        headers.append((b"link", f'<{documentation_url}>; rel="describedby"'.encode()))
    body = {
        "type": documentation_url or "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.code,
        "detail": problem.detail,
        "requestId": request_id,
        **problem.members,
    }
    return headers, msgspec.json.encode(body)


def problem_answer(problem: Problem, scope: Scope) -> tuple[int, list[Header], bytes]:
    """Log the problem, and return the whole response, in the app's style."""
    style: ProblemStyle = scope.get("problem_style") or _PLAIN
    headers, body = render_problem(problem, scope, style.documentation_url)
    added = style.headers(scope)
    replaced = {name.lower() for name, _ in added}
    kept = [header for header in headers if header[0] not in replaced]
    return problem.status, [*kept, *added, (b"content-length", b"%d" % len(body))], body
