"""The gateway's own answers. They name no internal address: the log has the cause."""

from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem
from semel_core.store.records import Outcome, Verdict

MAX_LOGGED_NAME_BYTES = 1024  # of all the names together; a client may send 64 KiB


def key_missing(header: str) -> Problem:
    detail = f"Send the {header} header with a new unique value, such as a UUID, and the same value on every retry."
    return Problem(400, "key-missing", detail)


def upstream_unavailable() -> Problem:
    return Problem(502, "upstream-unavailable", "The app could not be reached and was sent nothing. Try again.")


def outcome_unknown(*, timed_out: bool = False) -> Problem:
    detail = (
        "The app was sent the request and gave no whole answer, so it may or may not have acted. "
        "Find out which before you send the request as a new one."
    )
    return Problem(504 if timed_out else 502, "outcome-unknown", detail)


def store_unavailable() -> Problem:
    detail = "The key could not be recorded, so the request was not run. Try again with the same key."
    return Problem(503, "store-unavailable", detail, retry_after=RETRY_AFTER_SECONDS)


def request_in_flight() -> Problem:
    detail = "The first request with this key is still running. Try again with the same key to get its answer."
    return Problem(409, "request-in-flight", detail, retry_after=RETRY_AFTER_SECONDS)


def for_verdict(verdict: Verdict, counted_headers: list[bytes]) -> Problem:
    """Why a request is neither run nor replayed."""
    match verdict.outcome:
        case Outcome.IN_FLIGHT:
            return request_in_flight()
        case Outcome.UNKNOWN:
            return outcome_unknown().because("an earlier request with this key has an unknown outcome")
        case Outcome.KEY_REUSED:
            detail = "This key was used for another request. Give each request its own key, such as a UUID."
            return _naming(counted_headers, Problem(422, "key-reused", detail))
        case Outcome.CALLER_CHANGED:
            detail = (
                "The same key and request came before with other credentials, cookies or headers, so this one was "
                "not run. If that was yours, repeat it exactly to get its answer. If not, use a new, random key."
            )
            return _naming(counted_headers, Problem(422, "caller-changed", detail, originalStatus=verdict.status))
        case Outcome.REPLAY:
            detail = (
                "This request has already run, and will not run again. Its answer was too large to keep, "
                "was given up for want of room, or cannot be read."
            )
            return Problem(410, "response-not-stored", detail, originalStatus=verdict.status)
        case Outcome.FULL:
            detail = "There is no room to record a new key, so the request was not run. Try again with the same key."
            problem = Problem(503, "store-unavailable", detail, retry_after=RETRY_AFTER_SECONDS)
            return problem.because("the policy's share of Redis, or Redis itself, is too full for new keys")
        case _:
            return store_unavailable().because("the claim had been released before it landed")


def _naming(headers: list[bytes], problem: Problem) -> Problem:
    """The log names the headers that were taken to name the caller, so that one that should not be can be found."""
    problem.log_fields["callerHeaders"] = b", ".join(headers)[:MAX_LOGGED_NAME_BYTES].decode("latin-1")
    return problem
