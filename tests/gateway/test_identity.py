import pytest

from semel_core.resources.policy import PolicyStatic
from semel_core.store.records import UNIDENTIFIED
from semel_gateway.identity import Callers

JWT = {"jwksUri": "https://issuer.example/keys", "issuer": "issuer", "audience": "shop"}


RANDOM_KEY = "7f3c9a1e-52b4-4d08-9c6f-0e8a41d2b7c5"


def identify(headers, claims=None, key=RANDOM_KEY, **static):
    fields = {name.lower().encode(): value.encode() for name, value in headers.items()}
    caller = Callers(PolicyStatic.model_validate(static)).identify(fields, key, claims)
    return caller.whole, caller.identified_by


CREDENTIALS = """
    Authorization Proxy-Authorization Cookie Host X-Forwarded-Host X-Api-Key apikey X_API_KEY X-Auth-Token X-User-Id
    Stripe-Account Stripe-Context X-Tenant-ID X-Forwarded-Client-Cert X-Forwarded-Email Remote-User X-Client-Id
    X-Amz-Security-Token X-Amzn-Oidc-Data Cf-Access-Jwt-Assertion X-Goog-Authenticated-User-Id X-MS-Client-Principal
    Ocp-Apim-Subscription-Key X-Consumer-ID X-Scope-OrgID X-Org OpenAI-Organization X-Session Private-Token
    X-Shopify-Shop-Domain Ssl-Client-Subject-Dn X-SSL-Client-S-DN L5d-Client-Id X-Hub-Signature-256 X-On-Behalf-Of
    X-Auth-Request-User X-Customer X-Workspace-Id X-Password X-UID
"""
NOT_CREDENTIALS = """
    User-Agent X-User-Agent X-Amz-User-Agent Idempotency-Key X-Idempotency-Key X-Request-Id X-Correlation-ID
    X-MS-Client-Request-Id traceparent tracestate baggage X-B3-TraceId X-Amzn-Trace-Id X-Stripe-Client-User-Agent
    X-Stripe-Client-Telemetry webhook-signature webhook-timestamp webhook-id X-Forwarded-For X-Real-IP True-Client-IP
    Forwarded X-Forwarded-Proto X-Envoy-Attempt-Count X-Stainless-Retry-Count Amz-Sdk-Request X-Amz-Cf-Id CF-Ray Date
    Accept Accept-Encoding Content-Length Origin Referer Sec-Fetch-User X-CSRF-Token DPoP X-Client-Version Via
"""


def test_headers_that_name_a_caller():
    assert [name for name in CREDENTIALS.split() if identify({name: "a"}) == identify({name: "b"})] == []


def test_headers_that_may_differ_between_retries():
    assert [name for name in NOT_CREDENTIALS.split() if identify({name: "a"}) != identify({})] == []
    assert identify({"X-Token": "a"}, idempotencyHeader="X-Token") == identify({})


def test_header_order_does_not_matter():
    assert identify({"X-User": "a", "X-Key": "b"}) == identify({"X-Key": "b", "X-User": "a"})


@pytest.mark.parametrize(
    ("one", "other"),
    [("Shop.Example.:8080", "shop.example"), ("10.0.0.1:80", "10.0.0.2"), ("[::1]:80", "")],
)
def test_host_counts_without_port_and_never_as_an_address(one, other):
    assert identify({"Host": one}) == identify({"Host": other})
    assert identify({"Host": one}) != identify({"Host": "10.0.0.1.example"})


def test_cookies():
    assert identify({"Cookie": "a=1; b=2"}) == identify({"Cookie": "b=2\na=1;"})
    assert identify({"Cookie": "a=1; a=2"}) != identify({"Cookie": "a=2; a=1"})
    assert identify({"Cookie": "a=1", "Authorization": "x"}) != identify({"Authorization": "x"})
    assert identify({"Cookie": "_ga=1; AWSALB=2", "Authorization": "x"}) == identify({"Authorization": "x"})
    assert identify({"Cookie": "a=1", "Authorization": ""}) != identify({"Authorization": ""})


@pytest.mark.parametrize("others", [{}, {"Authorization": "Basic shared"}])
def test_named_cookies_always_count_and_no_others_do(others):
    def caller(cookie):
        return identify({"Cookie": cookie, **others}, scope={"cookies": ["sid"]})

    assert caller("sid=1; _ga=1") == caller("_ga=2; sid=1") != caller("sid=2; _ga=1")


def test_a_scope_identifies_only_when_all_of_it_is_there():
    scope = {"headers": ["X-A", "X-B"], "jwt": JWT}
    whole = {"X-A": "1", "X-B": "2"}
    caller, identified_by = identify(whole, b'["ann"]', scope=scope)
    assert identified_by != UNIDENTIFIED
    assert identify(whole | {"Authorization": "new"}, b'["ann"]', scope=scope) == (caller, identified_by)
    other, other_identified_by = identify(whole, b'["bob"]', scope=scope)
    assert (other == caller, other_identified_by) == (False, identified_by)
    for headers, claims in [(whole, None), ({"X-A": "1"}, b'["ann"]'), (whole | {"X-B": ""}, b'["ann"]')]:
        assert identify(headers, claims, scope=scope)[1] == UNIDENTIFIED
    assert identify({"X-A": "1"}, scope=scope) != identify({"X-A": "2"}, scope=scope)


def test_identities_are_comparable_only_under_one_setting_and_host():
    headers = {"X-A": "1", "X-B": "1"}
    found = [
        identify(headers, scope={"headers": ["X-A"]}),
        identify(headers, scope={"headers": ["X-B"]}),
        identify(headers | {"Host": "other.example"}, scope={"headers": ["X-A"]}),
    ]
    assert len({identified_by for _, identified_by in found}) == 3
    assert found[0][0] != found[2][0]
