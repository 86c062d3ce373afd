"""The table of docs/callers.md, row by row, through a gateway and a store."""

import json
import uuid
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from semel_gateway.credentials import looks_random
from tests.gateway.parts import basic, jwt, refusal, replayed

PAGE = Path(__file__).parents[2] / "docs/callers.md"
SCOPED, SESSION_ONLY = {"scope": {"headers": ["X-Who"]}}, {"scope": {"cookies": ["sessionid"]}}
PLAIN = "plain key"
MESH = 'By=spiffe://c/ns/shop/sa/app;Hash={};Subject="";URI=spiffe://c/ns/{}/sa/gateway'
SIGV4 = "AWS4-HMAC-SHA256 Credential={}/2027010{}/eu/x/aws4_request, SignedHeaders=host, Signature={}"


def case(name, one, other, both=(), spec=None, key=None):
    return {name: one, **dict(both)}, {name: other, **dict(both)}, spec, key


# Each row's examples, by the words that begin it.
ROWS = {
    "The identity that `scope` names": [
        case("X-Who", "ann", "bob", spec=SCOPED),
        case("X-Who", "ann", "bob", {"Authorization": basic("site")}, SCOPED, PLAIN),
    ],
    "The user of Basic": [
        case("Authorization", basic("ann"), basic("bob")),
        case("Authorization", jwt(sub="ann"), jwt(sub="bob"), key=PLAIN),
        case("Authorization", jwt(sub=1), jwt("bearer ", sub=2)),
        case("Authorization", jwt(sub="ann", iss="one"), jwt(sub="ann", iss="two")),
        case("Authorization", jwt("DPoP ", sub="ann"), jwt("DPoP ", sub="bob")),
    ],
    "Another steady credential": [
        case("Authorization", "Bearer opaque-1", "Bearer opaque-2"),
        case("Authorization", "sk_1", "sk_2"),
        case("Authorization", 'Token token="a"', 'Token token="b"'),
        case("Authorization", basic("sk_1", ""), basic("sk_2", "")),
        case("Authorization", basic("api", "key-1"), basic("api", "key-2")),
        case("Authorization", basic("ann"), jwt(sub="bob")),
        case("Authorization", SIGV4.format("A", 1, "s"), SIGV4.format("B", 1, "t")),
        case("X-Api-Key", "1", "2"),
        case("X-Tenant-Id", "1", "2", {"Authorization": jwt(sub="ann")}),
        case("Stripe-Account", "1", "2"),
        case("X-Auth-Token", jwt("", sub="ann"), jwt("", sub="bob")),
        case("Host", "a.shop.example", "b.shop.example"),
        case("X-Forwarded-Client-Cert", MESH.format("a", "one"), MESH.format("a", "two")),
    ],
    "Only what can change": [
        case("Cookie", "sid=a", "sid=b"),
        case("Cookie", "sid=a", "sid=b", {"Authorization": basic("site")}),
        case("Cookie", "sid=a; csrftoken=1", "sid=a; csrftoken=2"),
        case("Cookie", "session=a", "session=b", spec=SESSION_ONLY),
        case("Cookie", "sessionid=; session=a", "sessionid=; session=b", spec=SESSION_ONLY),
        case("Cookie", "sessionid=a", "sessionid=b", spec=SESSION_ONLY),
        case("X-Signature", "1", "2", {"X-Api-Key": "k"}),
        *(case(name, "1", "2") for name in ("X-Hub-Signature-256", "X-Auth-Nonce", "X-OTP", "X-Recaptcha-Token")),
        case("X-Auth-Timestamp", "1", "2"),
        case("Authorization", jwt(sub="ann", iat=1), jwt(sub="ann", iat=2)),
        case("Authorization", jwt(sub=7), jwt(sub="7")),
        case("Authorization", jwt(user_id=1), jwt(user_id=2)),
        case("Authorization", "Bearer eyJhIjoxfQ..iv.one.tag", "Bearer eyJhIjoxfQ..iv.two.tag"),
        case("Authorization", "Bearer v4.local.one", "Bearer v4.local.two"),
        case("Authorization", "Negotiate YQ==", "Negotiate Yg=="),
        case("Authorization", "HMAC ann:one", "HMAC ann:two"),
        case("Authorization", 'Digest username="ann", nc=1', 'Digest username="ann", nc=2'),
        case("Authorization", SIGV4.format("A", 1, "s"), SIGV4.format("A", 2, "t")),
        case("X-Forwarded-Access-Token", jwt("", sub="ann", iat=1), jwt("", sub="ann", iat=2)),
        case("Cf-Access-Jwt-Assertion", jwt("", sub="ann", iat=1), jwt("", sub="ann", iat=2)),
        case("X-Forwarded-Client-Cert", "By=spiffe://c/app;Hash=a", "By=spiffe://c/app;Hash=b"),
        case("X-Business-Id", "1", "2", key=PLAIN),
        case("Clinic", "1", "2", {"Authorization": "Bearer shared"}, key=PLAIN),
    ],
    "Nothing that counts": [
        case("Cookie", "sid=a; _ga=1", "_ga=2; sid=a; AWSALB=x", key=PLAIN),
        case("Cookie", "sessionid=a; theme=1", "sessionid=a; theme=2", spec=SESSION_ONLY),
        case("X-Forwarded-Client-Cert", MESH.format("a", "one"), MESH.format("b", "one")),
        case("X-Forwarded-Client-Cert", *(f'Cert="{n},;";Subject="CN=a,O=b",{MESH.format(n, "one")}' for n in "ab")),
        case("X-Business-Id", "1", "2"),
        case("traceparent", "1", "2", key=PLAIN),
        case("Accept-Language", "en", "de", key=PLAIN),
        case("Authorization", "Bearer old", "Bearer new", {"X-Who": "ann"}, SCOPED),
    ],
}


def documented():
    table = PAGE.read_text().partition("| The two uses differ in")[2].partition("\n\n")[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def outcome(first, second):
    if second.status_code == 422:
        return refusal(second)[1]
    assert (first.status_code, second.status_code, replayed(second)) == (201, 201, first.text == second.text)
    return "Replay" if replayed(second) else "Both run"


@pytest.mark.parametrize("row", documented(), ids=lambda row: row[0][:24])
async def test_the_table(gateway, app, row):
    [examples] = [examples for start, examples in ROWS.items() if row[0].startswith(start)]
    clients = {}
    for number, (one, other, spec, plain) in enumerate(examples):
        client = clients[json.dumps(spec)] = clients.get(json.dumps(spec)) or await gateway(spec)
        for body, expected in zip((b"same", b"another"), row[1:], strict=True):
            key = f"checkout-{number}-{body.decode()}" if plain else str(uuid.uuid4())
            before = len(app.requests)
            first, second = (
                await client.charge(key, b"same", headers=one),
                await client.charge(key, body, headers=other),
            )
            assert outcome(first, second) == expected, (one, other, body)
            # Whatever the second met, each keeps its own answer.
            assert (await client.charge(key, b"same", headers=one)).text == first.text
            assert (await client.charge(key, body, headers=other)).status_code == second.status_code
            assert len(app.requests) - before == 1 + (expected == "Both run")


async def test_many_users_share_a_plain_key_and_each_keeps_their_own(gateway, app):
    client = await gateway()

    def charge(user, body=b"same", iat=0):
        return client.charge("signup", body, headers={"Authorization": jwt(sub=user, iat=iat)})

    answers = [(await charge(user)).text for user in range(1, 101)]
    assert len(set(answers)) == len(app.requests) == 100
    for user in (1, 50, 100):
        assert (await charge(user)).text == answers[user - 1]
        assert refusal(await charge(user, iat=1)) == (422, "caller-changed")
        assert refusal(await charge(user, b"another", iat=1)) == (422, "key-reused")
    assert refusal(await client.charge("signup", b"same")) == (422, "caller-changed")


async def test_a_refusal_logs_the_headers_that_counted_and_does_not_say_that_it_ran(gateway):
    client, headers = await gateway(), {"Cookie": "sid=hush", "X-Request-Id": "1", "X-Api-Key": "hush"}
    await client.charge("checkout-1", headers=headers | {"X-Business-Id": "1"})
    with capture_logs() as lines:
        refused = await client.charge("checkout-1", headers=headers | {"X-Business-Id": "2"})
    assert [line["callerHeaders"] for line in lines] == ["x-api-key, x-business-id, cookie"]
    assert "already run" not in refused.text


@pytest.mark.parametrize(
    "key",
    [
        "7f3c9a1e-52b4-4d08-9c6f-0e8a41d2b7c5",
        "stripe-python-retry-7F3C9A1E-52B4-7D08-9C6F-0E8A41D2B7C5",
        "7F3C9A1E52B44D089C6F0E8A41D2B7C5",
        "01JGM4T8Q2V7X3N9K5R1B6D0ZW",
        "V1StGXR8_Z5jdHi6B-myT",
        "evt_1NG8Du2eZvKYlo2CUI79vXWy",
    ],
)
def test_random_keys(key):
    assert looks_random(key)


@pytest.mark.parametrize(
    "key",
    [
        "checkout-1",
        "checkoutForUser1Cart2Item3",
        "shop1-cart2-item3-try4",
        "order-12345678901234567890",
        "2027-01-02T14:13:37Z-order1",
        "INV2027Q1A00012345",
        "00000000-0000-4000-8000-000000000001",
        str(uuid.uuid5(uuid.NAMESPACE_URL, "checkout-1")),
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    ],
)
def test_keys_that_two_callers_might_pick(key):
    assert not looks_random(key)
