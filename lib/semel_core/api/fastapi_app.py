"""FastAPI as the store and the sink service set it up, so that every error is answered with a problem."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem, render_problem
from semel_core.store.client import StoreUnavailable


def json_api(title: str) -> FastAPI:
    """An app with no routes yet, not even FastAPI's own."""
    app = FastAPI(title=title, version="v1", openapi_url=None, redirect_slashes=False)
    for kind in (Problem, StoreUnavailable, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, reraise)
    return app


def store_problem(error: StoreUnavailable) -> Problem:
    detail = f"The call may or may not have taken effect: send it again, with the same ids. Cause: {error}"
    return Problem(503, "store-unavailable", detail, retry_after=RETRY_AFTER_SECONDS).because(error)


def invalid_request(location: tuple[str | int, ...], message: str) -> Problem:
    place = ".".join(map(str, location)).encode(errors="replace").decode() or "body"
    return Problem(400, "request-invalid", f"{place}: {message}.")


def unreadable_body() -> Problem:
    return Problem(400, "request-invalid", "The body is not JSON in UTF-8, or is nested too deeply.")


async def reraise(request: Request, error: Exception) -> Response:
    """Leave a crash to the server, which logs it and answers with a problem. Starlette would answer in plain text."""
    raise error


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            problem = error
        case StoreUnavailable():
            problem = store_problem(error)
        case RequestValidationError() | ValidationError():
            first = error.errors()[0]
            problem = invalid_request(first["loc"], first["msg"])
        case HTTPException(status_code=400):
            problem = unreadable_body()
        case _:
            raise error
    return problem_response(request, problem)


def problem_response(request: Request, problem: Problem) -> Response:
    headers, body = render_problem(problem, request.scope)
    return Response(body, problem.status, {name.decode(): value.decode() for name, value in headers})
