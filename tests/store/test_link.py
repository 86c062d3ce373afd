"""One connection to a real Redis: its time limit, and that a reply never answers another command."""

import asyncio
import tempfile

import pytest
from redis.exceptions import ResponseError

from semel_store.backend import link as link_module
from semel_store.backend.backend import BackendError, RedisOptions
from semel_store.backend.link import Link, Unreachable
from semel_store.backend.target import parse_target
from tests.support.processes import redis_server

NEVER_ANSWERED = ("BLPOP", "link-test-empty", 0)


@pytest.fixture
async def link(redis):
    target = parse_target(redis.url, None, RedisOptions())
    link = Link(target.seeds[0], target.login)
    yield link
    await link.close()


async def test_replies_keep_their_order_whatever_their_size_and_a_refusal_stays_in_its_place(link):
    large = bytes(range(256)) * 8192
    commands = [("ECHO", large), ("NO-SUCH",), ("GET", "link-test-missing"), ("EXISTS", "link-test-missing")]
    echoed, refusal, missing, zero = await link.with_timeout(link.round_trip(commands))
    assert (echoed, type(refusal), missing, zero) == (large, ResponseError, None, 0)


async def test_a_silent_pipeline_ends_although_an_earlier_one_set_the_timer(link, monkeypatch):
    monkeypatch.setattr(link_module, "PIPELINE_SECONDS", 0.5)
    await link.with_timeout(link.ask(("BLPOP", "link-test-empty", 0.05)))
    with pytest.raises(Unreachable, match="no answer in time"):
        await link.with_timeout(link.ask(NEVER_ANSWERED))
    assert await link.with_timeout(link.ask(("ECHO", "again"))) == [b"again"]


async def test_the_reply_to_a_cancelled_command_does_not_pass_for_the_next(link):
    await link.with_timeout(link.ask(("PING",)))
    cancelled = asyncio.create_task(link.with_timeout(link.ask(("BLPOP", "link-test-empty", 0.05))))
    await asyncio.sleep(0)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    with pytest.raises(BackendError, match="closed the connection"):
        await link.with_timeout(link.ask(("ECHO", "next")))
    assert await link.with_timeout(link.ask(("ECHO", "again"))) == [b"again"]


def link_to(url):
    target = parse_target(url, None, RedisOptions())
    return Link(target.seeds[0], target.login)


@pytest.fixture
async def user(link):
    await link.with_timeout(link.ask(("ACL", "SETUSER", "link-test", "on", ">p@ss", "+@all")))
    yield f"redis://link-test:p%40ss@{link.address}"
    await link.with_timeout(link.ask(("ACL", "DELUSER", "link-test")))


async def test_a_new_connection_has_the_urls_user_database_and_name(user):
    link = link_to(f"{user}/3?client_name=store")
    [info] = await link.with_timeout(link.ask(("CLIENT", "INFO")))
    await link.close()
    assert {b"user=link-test", b"db=3", b"name=store"} <= set(info.split())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url.replace("p%40ss", "wrong") + "/3", "invalid username-password"),
        (lambda url: f"{url}/9999", "out of range"),
    ],
)
async def test_a_refused_login_names_the_cause_and_leaves_no_connection(user, spoil, cause):
    link = link_to(spoil(user))
    with pytest.raises(Unreachable, match=cause):
        await link.with_timeout(link.ask(("PING",)))
    assert not link.connected


async def test_a_unix_socket_is_reached_with_a_password_alone(tmp_path):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        path = f"{folder}/redis.sock"
        with redis_server(tmp_path, "--unixsocket", path):
            link = link_to(f"unix://{path}")
            await link.with_timeout(link.ask(("CONFIG", "SET", "requirepass", "secret")))
            await link.close()
            link = link_to(f"unix://:secret@{path}?db=2")
            [info] = await link.with_timeout(link.ask(("CLIENT", "INFO")))
            await link.close()
    assert {b"db=2", b"flags=U"} <= set(info.split())
