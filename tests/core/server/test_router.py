import pytest

from semel_core.api.asgi import respond
from semel_core.api.tokens import ADMIN, Access, mint
from semel_core.server import BodyBudget
from semel_core.server.router import Allow, Router

ROOT_KEY = "a" * 32
PATH = "/v1/namespaces/{namespace}/sinks/{name}/new"


@pytest.fixture
def routes(tmp_path):
    (tmp_path / "key").write_text(ROOT_KEY)
    return Router("Test", Access(tmp_path / "key", loopback=True), BodyBudget(100), max_body_bytes=100, problem={})


@pytest.mark.parametrize("kind", ["get", "post", "post_asgi"])
async def test_a_route_that_declares_nothing_is_for_the_admin_only(service, routes, kind):
    async def endpoint() -> None:
        pass

    if kind == "post_asgi":
        routes.post_asgi(PATH, lambda _scope, _receive, send: respond(send, 200, [], b""))
    else:
        getattr(routes, kind)(PATH)(endpoint)
    await service.start(routes)
    line = f"{kind.removesuffix('_asgi').upper()} {PATH.format(namespace='a', name='b')} HTTP/1.1\r\nHost: a\r\n"
    for subject, status in ((None, 401), ("sink/a/b", 403), ("policy/a/b", 403), (ADMIN, 200)):
        authorization = f"Authorization: Bearer {mint(ROOT_KEY, subject)}\r\n" if subject else ""
        assert (await service.ask(f"{line}{authorization}\r\n".encode())).status == status


def test_a_route_for_a_resource_must_name_one(routes):
    with pytest.raises(ValueError, match="allows a resource's token"):
        routes.get("/v1/sinks", allow=Allow.SINK)
