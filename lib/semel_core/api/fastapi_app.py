"""FastAPI as the store and the sink service set it up: every error is a problem, and no page needs outside assets."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem, method_not_allowed, render_problem
from semel_core.store.client import StoreUnavailable

OPENAPI_PATH = "/openapi.json"


def json_api(title: str, routes: APIRouter) -> FastAPI:
    app = FastAPI(title=title, version="v1", openapi_url=OPENAPI_PATH, docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False
    app.include_router(routes)
    for kind in (Problem, StoreUnavailable, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, let_rise)
    return app


def store_problem(error: StoreUnavailable) -> Problem:
    detail = f"The call may or may not have taken effect: send it again, with the same ids. Cause: {error}"
    return Problem(503, "store-unavailable", detail, retry_after=RETRY_AFTER_SECONDS).because(error)


async def let_rise(request: Request, error: Exception) -> Response:
    """The server answers a crash with a problem and logs both as one. Starlette would send plain text first."""
    raise error


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            problem = error
        case StoreUnavailable():
            problem = store_problem(error)
        case RequestValidationError() | ValidationError():
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])).encode(errors="replace").decode() or "body"
            problem = Problem(400, "request-invalid", f"{place}: {first['msg']}.")
        case HTTPException(status_code=400):
            problem = Problem(400, "request-invalid", "The body is not JSON in UTF-8, or is nested too deeply.")
        case HTTPException(status_code=405):
            problem = method_not_allowed(dict(error.headers or {})["Allow"])
        case _:
            problem = Problem(404, "not-found", f"There is no such call; {OPENAPI_PATH} lists them.")
    headers, body = render_problem(problem, request.scope)
    return Response(body, problem.status, {name.decode(): value.decode() for name, value in headers})
