"""Turns values into pages. Whatever a template is given stays text."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from semel_core import formatting
from semel_core.api.answers.base import moment
from semel_core.api.problems import Problem, log_problem
from semel_sink.console.sessions import ROOT


def _visible(value: object) -> object:
    if type(value) is not str or value.isprintable():
        return value
    return formatting.escape_unprintable(value.replace("\r\n", "\n"), keep="\n\t")


def _moment(time: datetime | int) -> datetime:
    return time if isinstance(time, datetime) else moment(time)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "size": formatting.size,
    "duration": formatting.duration,
    "number": "{:,}".format,
    "moment": _moment,
}


def page(request: Request, name: str, status: int = 200, /, **values: object) -> HTMLResponse:
    session = request.scope.get("session")
    html = _templates.get_template(f"{name}.html").render(
        root=ROOT,
        home=session and session.path,
        form_token=session and session.form_token,
        query=request.query_params,
        now=datetime.now(UTC),
        **values,
    )
    return HTMLResponse(html, status)


def problem_page(request: Request, problem: Problem) -> HTMLResponse:
    request_id, posted = log_problem(problem, request.scope), request.method == "POST"
    return page(request, "problem", problem.status, problem=problem, request_id=request_id, posted=posted)


def go_to(request: Request, path: str, **query: object) -> RedirectResponse:
    """Redirect after a POST, so that reloading the page does not repeat the action."""
    return RedirectResponse(f"{request.scope['session'].path}{path}?{urlencode(query)}", 303)
