"""A shop's pages call its API on another origin, through an edge and a gateway with default settings."""

import asyncio
import threading
import uuid
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.gateway.edge import Edge
from tests.support.processes import free_port, semel_service, wait_until
from tests.support.receiver import Receiver, Reply
from tests.support.resources import write_policy

# Before each call, the page's analytics scripts move their cookies on.
CHARGE = """async ([url, key, amount]) => {
  for (const name of ["_ga", "_ga_1A2B3C", "_gid", "_fbp", "_dd_s", "OptanonConsent", "AWSALB", "__cf_bm"])
    document.cookie = `${name}=${Math.random()}`;
  const headers = {"Idempotency-Key": key, "Content-Type": "application/json"};
  const request = {method: "POST", credentials: "include", headers, body: JSON.stringify({amount})};
  const response = await fetch(url, request).catch(() => null);
  return response && {
    status: response.status,
    replayed: response.headers.get("Idempotent-Replayed"),
    retryAfter: response.headers.get("Retry-After"),
    ...await response.json(),
  };
}"""


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    yield f"http://127.0.0.1:{server.config.port}"
    server.should_exit = True
    thread.join()


class Shop:
    """The app grants two origins, `store` and `admin`, and not `stranger`. Cookies ignore ports, so all share them."""

    def __init__(self, folder, store_url, exits):
        self.charges, self.gate = [], threading.Event()
        blank = Reply(headers={"Content-Type": "text/html"}, body=b"<title>Shop</title>")
        self.store, self.admin, self.stranger = (exits.enter_context(Receiver(blank)).url for _ in range(3))
        app = CORSMiddleware(
            Starlette(routes=[Route("/charges", self._charge, methods=["POST"])]),
            allow_origins=[self.store, self.admin],
            allow_methods=["POST"],
            allow_headers=["Idempotency-Key"],
            allow_credentials=True,
        )
        options = ["--config", write_policy(folder, "shop", {}), "--store", store_url]
        options += ["--upstream", exits.enter_context(serving(app))]
        self.edge = exits.enter_context(Edge(exits.enter_context(semel_service(folder, "gateway", *options)).port))

    async def _charge(self, request):
        self.charges.append(request.cookies.get("sid"))
        await asyncio.to_thread(self.gate.wait, 60)
        return JSONResponse({"charge": len(self.charges)}, 201)


@pytest.fixture(scope="module")
def running_shop(tmp_path_factory, running_site):
    with ExitStack() as exits:
        yield Shop(tmp_path_factory.mktemp("shop"), running_site.store.url, exits)


@pytest.fixture
def shop(running_shop):
    running_shop.charges.clear()
    running_shop.edge.requests.clear()
    running_shop.gate.set()
    return running_shop


@pytest.fixture
def tab(context, shop):
    """Opens a page of an origin, signed in."""

    def tab(origin, user="ann"):
        context.add_cookies([{"name": "sid", "value": user, "url": shop.edge.url, "httpOnly": True}])
        page = context.new_page()
        page.goto(origin)
        return page

    return tab


def charge(page, shop, key, amount=10):
    """What the page can read of the answer, or None."""
    return page.evaluate(CHARGE, [f"{shop.edge.url}/charges", key, amount])


@pytest.mark.parametrize("key", ["8e03978e-40d5-43e8-bc93-6894a57f9324", "checkout-1"])
def test_a_page_gets_its_replay_and_another_user_does_not(shop, tab, key):
    page, shop.edge.to_lose = tab(shop.store), 1
    assert charge(page, shop, key) is None
    assert charge(page, shop, key) == {"status": 201, "replayed": "true", "retryAfter": None, "charge": 1}
    first, retry = (request.headers["Cookie"] for request in shop.edge.requests if request.method == "POST")
    assert set(first.split("; ")) & set(retry.split("; ")) == {"sid=ann"} != {first}
    assert charge(tab(shop.store, "bob"), shop, key)["code"] == "caller-changed"
    assert shop.charges == ["ann"]


@pytest.mark.parametrize("origin", ["store", "admin"])
def test_both_origins_read_the_gateways_errors(shop, tab, origin):
    page, key = tab(getattr(shop, origin)), str(uuid.uuid4())
    shop.gate.clear()
    page.evaluate(f"given => {{ window.first = ({CHARGE})(given) }}", [f"{shop.edge.url}/charges", key, 10])
    wait_until(lambda: shop.charges)
    duplicate = charge(page, shop, key)
    shop.gate.set()
    assert (duplicate["status"], duplicate["code"], duplicate["retryAfter"]) == (409, "request-in-flight", "1")
    assert page.evaluate("window.first")["status"] == 201
    assert charge(page, shop, key, amount=99)["code"] == "key-reused"
    assert charge(page, shop, "a,b")["code"] == "key-invalid"
    assert shop.charges == ["ann"]


def test_an_origin_that_the_app_refuses_learns_nothing_about_a_key(shop, tab):
    key = str(uuid.uuid4())
    assert charge(tab(shop.store), shop, key)["status"] == 201
    shop.edge.requests.clear()
    stranger = tab(shop.stranger)
    assert [charge(stranger, shop, key, amount) for amount in (10, 99)] == [None, None]
    assert {request.method for request in shop.edge.requests} == {"OPTIONS"}


def test_a_stored_response_is_read_only_by_the_origin_that_the_app_gave_it_to(shop, tab):
    key = str(uuid.uuid4())
    assert charge(tab(shop.store), shop, key)["status"] == 201
    assert charge(tab(shop.admin), shop, key) is None
    assert charge(tab(shop.store), shop, key)["replayed"] == "true"
    assert shop.charges == ["ann"]
