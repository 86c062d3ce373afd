import ssl

import pytest

from semel_sink.delivery.redirects import NotFollowed, first_hop, next_hop
from tests.sink.service import ONE_TRY, ref, server_tls, trusting
from tests.sink.test_credentials import CLIENT_TLS, client_secrets
from tests.support.receiver import Reply


def redirect(location, status=307):
    return Reply(status, {"Location": location}, b"moved " * 20_000)


def test_redirects_are_not_followed_by_default(new_sink, receiver):
    receiver.script(redirect("/elsewhere"))
    sink = new_sink(ONE_TRY | {"maxAttemptCount": 2})
    sink.publish()
    assert "307, a redirect that was not followed: maxRedirectCount is 0" in sink.dead_letters()[0]["error"]
    assert [request.path for request in receiver.requests] == ["/", "/"]


def test_a_chain_is_one_attempt_that_keeps_method_body_and_headers(new_sink, receiver):
    hops = {301: "b", 302: "/x/y/z", 303: "../up?q=1", 307: "?q=2#part", 308: f"{receiver.url}/end"}
    receiver.script(*(redirect(location, status) for status, location in hops.items()), 200)
    sink = new_sink(ONE_TRY, url=f"{receiver.url}/start/a", maxRedirectCount=5, headers={"X-Tenant": "7"})
    key = sink.publish(b"\0body")["messageId"]
    assert sink.drained()["deadLetters"] == 0
    requests = receiver.requests
    assert [one.path for one in requests] == ["/start/a", "/start/b", "/x/y/z", "/x/up?q=1", "/x/up?q=2", "/end"]
    assert {(one.method, one.body, one.key, one.headers["X-Tenant"]) for one in requests} == {
        ("POST", b"\0body", key, "7")
    }
    assert len({request.connection for request in requests}) == 1, "each response was read to its end"
    assert sink.counters() == (dict.fromkeys([*hops, 200], 1), 0)


def test_the_limit_spans_all_attempts_and_each_starts_at_the_url(new_sink, receiver):
    receiver.script(redirect("/next"), 500, redirect("/next"), None, redirect("/next"))
    sink = new_sink(ONE_TRY | {"maxAttemptCount": 3}, maxRedirectCount=2)
    sink.publish()
    assert "maxRedirectCount is 2" in sink.dead_letters()[0]["error"]
    assert [request.path for request in receiver.requests] == ["/", "/next", "/", "/next", "/"]


def test_http_may_lead_to_https_but_not_back(new_sink, receiver, new_receiver, authority):
    secure = new_receiver(redirect(f"{receiver.url}/plain"), tls=server_tls(authority))
    receiver.script(redirect(secure.url))
    sink = new_sink(ONE_TRY, maxRedirectCount=5, **trusting(authority))
    sink.publish()
    assert "it leads from HTTPS to HTTP" in sink.dead_letters()[0]["error"]
    assert (len(receiver.requests), len(secure.requests)) == (1, 1)
    assert sink.counters() == ({307: 2}, 0)


def test_secrets_stop_where_the_chain_first_leaves_the_origin(new_sink, receiver, new_receiver):
    other = new_receiver(redirect(f"{receiver.url}/back"))
    receiver.script(redirect("/near"), redirect(other.url), 200)
    sink = new_sink(
        maxRedirectCount=3,
        secretHeaders={"X-Api-Key": ref("api")},
        signing={"secretRefs": [ref("signing")]},
        secrets={"api": "open-sesame", "signing": "whsec_c2lnbmluZy1rZXk="},
    )
    key = sink.publish()["messageId"]
    sink.drained()
    (first, near, back), (away,) = receiver.requests, other.requests
    seen = [
        (one.key, one.headers["X-Api-Key"], "webhook-signature" in one.headers) for one in (first, near, away, back)
    ]
    assert seen == [(key, "open-sesame", True)] * 2 + [(key, None, False)] * 2
    assert away.headers["Host"] == f"127.0.0.1:{other.port}"


@pytest.mark.parametrize("location", [None, b"ftp://a.example/", b"http://u:secret@a.example/", b"http://[", b"/\xff"])
def test_an_unusable_location_is_not_followed_or_quoted(location):
    headers = [(b"location", location)] if location else []
    with pytest.raises(NotFollowed, match=r"^its Location is missing, or is no http or https URL$"):
        next_hop(first_hop("http://a.example/"), headers, 0, 1)


def test_the_token_and_client_certificate_reach_no_other_origin(new_sink, new_receiver, authority):
    def asking_for_a_certificate(reply):
        context = server_tls(authority)
        context.verify_mode = ssl.CERT_OPTIONAL
        authority.configure_trust(context)

        def answer(_):
            shown[server.url] = [bool(stream.getpeercert()) for stream in streams]
            return reply

        streams, wrap = [], context.wrap_socket
        context.wrap_socket = lambda *args, **options: streams.append(wrap(*args, **options)) or streams[-1]
        server = new_receiver(answer, tls=context)
        return server

    shown = {}
    other = asking_for_a_certificate(200)
    own = asking_for_a_certificate(redirect(other.url))
    issuer = asking_for_a_certificate(Reply(body=b'{"access_token": "granted"}'))
    sink = new_sink(
        ONE_TRY,
        url=own.url,
        maxRedirectCount=1,
        oauth2={"tokenUrl": issuer.url, "clientId": "shop", "clientSecretRef": ref("client")},
        tls={"caRef": ref("ca"), **CLIENT_TLS},
        secrets=trusting(authority)["secrets"] | client_secrets(authority) | {"client": "open-sesame"},
    )
    sink.publish()
    assert sink.drained()["deadLetters"] == 0
    assert shown == {own.url: [True], other.url: [False], issuer.url: [False]}
    assert [server.requests[0].headers["Authorization"] for server in (own, other)] == ["Bearer granted", None]


def test_a_token_servers_redirect_is_not_followed(new_sink, receiver, new_receiver):
    issuer = new_receiver(redirect(receiver.url))
    oauth2 = {"tokenUrl": issuer.url, "clientId": "shop", "clientSecretRef": ref("client")}
    sink = new_sink(ONE_TRY, maxRedirectCount=5, oauth2=oauth2, secrets={"client": "open-sesame"})
    sink.publish()
    assert f"no OAuth2 token: {issuer.url} answered 307" in sink.dead_letters()[0]["error"]
    assert receiver.requests == []
