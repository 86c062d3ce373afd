import json

import pytest

from semel_core.api.fastapi_app import json_api
from semel_core.api.problems import MAX_LOGGED_PATH_BYTES, Problem
from semel_core.store.client import StoreUnavailable
from tests.core.server.clients import post


async def line_for(service, app, request):
    """The only line in the log, which the answer's requestId must find."""
    await service.start(app)
    answer = await service.ask(request)
    [line] = service.logs
    service.logs.clear()
    assert line["requestId"] == json.loads(answer.body)["requestId"]
    assert "only for the log" not in str(answer.body)
    return line


def raising(error):
    async def app(scope, receive, send):
        raise error

    return app


def route_raising(error):
    app = json_api("Test")

    @app.post("/pay")
    async def pay() -> None:
        raise error

    return app


@pytest.mark.parametrize(("code", "level"), [("upstream-unavailable", "warning"), ("outcome-unknown", "error")])
async def test_a_failure_is_logged_with_its_cause_and_without_the_query(service, code, level):
    problem = Problem(502, code, "Try again.").because(OSError("only for the log"))
    line = await line_for(service, raising(problem), post(target=b"/pay?hush"))
    assert (line["event"], line["log_level"], line["cause"]) == ("request_failed", level, "only for the log")
    assert (line["method"], line["path"]) == ("POST", "/pay")
    assert "hush" not in str(line)


async def test_a_refusal_leaves_out_the_error_that_may_quote_the_client(service):
    problem = Problem(400, "request-invalid", "Fix it.").because(ValueError("hush"))
    line = await line_for(service, raising(problem), post())
    assert (line["event"], line["log_level"], line["detail"]) == ("request_refused", "info", "Fix it.")
    assert "hush" not in str(line)


@pytest.mark.parametrize("app", [raising, route_raising])
async def test_a_crash_is_logged_with_its_traceback(service, app):
    crash = LookupError("only for the log")
    line = await line_for(service, app(crash), post(target=b"/pay"))
    assert (line["code"], line["log_level"], line["exc_info"]) == ("internal-error", "error", crash)


async def test_a_route_that_loses_the_store_says_why(service):
    line = await line_for(service, route_raising(StoreUnavailable("no answer")), post(target=b"/pay"))
    assert (line["code"], line["log_level"], line["cause"]) == ("store-unavailable", "warning", "no answer")


async def test_a_path_is_logged_as_it_was_spelled_and_cut_short(service):
    target = b"/%1b[2J" + b"a" * 5000
    line = await line_for(service, raising(Problem(404, "not-found", "No.")), post(target=target))
    assert line["path"] == target[:MAX_LOGGED_PATH_BYTES].decode()


async def test_what_could_not_be_parsed_has_no_method_or_path(service):
    line = await line_for(service, raising(AssertionError()), b"nonsense\r\n\r\n")
    assert line["code"] == "malformed-request"
    assert not line.keys() & {"method", "path"}
