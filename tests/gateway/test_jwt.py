import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from semel_core.config.policy_settings import JwtSettings
from semel_gateway import jwks
from tests.gateway.parts import App, hang_up, http_response, refusal

KEYS = {"ec": ec.generate_private_key(ec.SECP256R1()), "rsa": rsa.generate_private_key(65537, 2048)}
ALGORITHMS = {"ec": "ES256", "rsa": "RS256"}
SECRET = "s" * 32


def bearer(signer="ec", *, key=None, algorithm=None, kid="", **claims):
    claims = {"iss": "issuer", "aud": "shop", "sub": "ann", "exp": time.time() + 600} | claims
    headers = {} if kid is None else {"kid": kid or signer}
    claims = {name: value for name, value in claims.items() if value is not None}
    return "Bearer " + jwt.encode(
        claims, KEYS[signer] if key is None else key, algorithm or ALGORITHMS[signer], headers
    )


def key_set(*names):
    keys = [
        jwt.get_algorithm_by_name(ALGORITHMS[name]).to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}
        for name in names
    ]
    unusable = [
        {"kty": "oct", "kid": "shared", "k": jwt.utils.base64url_encode(SECRET.encode()).decode()},
        {"kty": "?"},
    ]
    return http_response(200, json.dumps({"keys": unusable + keys}).encode())


@pytest.fixture
async def issuer():
    async with App() as issuer:
        issuer.answer = key_set("ec")
        issuer.settings = {"jwksUri": f"{issuer.url}/keys", "issuer": "issuer", "audience": "shop"}
        verifier = jwks.TokenVerifier(JwtSettings(issuer.settings["jwksUri"], "issuer", "shop", ("iss", "sub")))
        issuer.verify = lambda authorization: verifier.verify(authorization.encode())
        yield issuer


async def test_a_refreshed_token_is_the_same_caller_and_another_subject_is_not(gateway, issuer):
    client = await gateway({"scope": {"jwt": issuer.settings}})
    tokens = [bearer(), bearer(sub="bob"), bearer(jti="2"), bearer(sub="bob", jti="2")]
    answers = [await client.charge(headers={"Authorization": token}) for token in tokens]
    assert [answer.text for answer in answers] == ["run 1", "run 2", "run 1", "run 2"]
    assert refusal(await client.charge(headers={"Authorization": bearer("rsa", kid="ec")})) == (422, "caller-changed")
    assert len(issuer.requests) == 1


async def test_nothing_runs_twice_while_the_keys_cannot_be_fetched(gateway, issuer, app):
    spec, headers = {"scope": {"jwt": issuer.settings}}, {"Authorization": bearer()}
    informed = await gateway(spec)
    await informed.charge("a", headers=headers)
    issuer.answer = hang_up
    uninformed = await gateway(spec)
    await uninformed.charge("b", headers=headers)
    assert refusal(await uninformed.charge("a", headers=headers)) == (422, "caller-changed")
    assert refusal(await informed.charge("b", headers=headers)) == (422, "caller-changed")
    assert len(app.requests) == 2


async def test_only_good_tokens_identify(issuer):
    assert await issuer.verify(bearer()) == await issuer.verify(bearer(kid=None)) == b'["issuer","ann"]'
    bad = [
        *(bearer(**claim) for claim in [{"exp": 1}, {"nbf": 2**40}, {"iss": "x"}, {"aud": "x"}, {"sub": None}]),
        bearer(key=ec.generate_private_key(ec.SECP256R1())),
        bearer(key=SECRET, algorithm="HS256", kid="shared"),
        bearer(key=SECRET, algorithm="HS256"),
        bearer(key="", algorithm="none"),
        bearer(kid="unknown"),
        bearer().replace("Bearer", "Basic"),
        "Bearer " + jwt.utils.base64url_encode(b"[" * 20_000).decode() + ".e30.e30",
        "Bearer é.b.c",
        "Bearer",
        "",
    ]
    assert [await issuer.verify(token) for token in bad] == [None] * len(bad)
    assert len(issuer.requests) == 1


async def test_keys_rotate_and_outlive_the_issuers_failures(issuer, monkeypatch):
    monkeypatch.setattr(jwks, "FETCH_PAUSE_SECONDS", 0)
    old = bearer()
    assert await issuer.verify(old)
    odd = [
        b"<html>",
        b'{"keys":[{"a":' + b"[" * 20_000,
        b'{"keys":[]}',
        b'{"keys":[{"kty":"RSA","n":1,"e":[]},{"kty":"EC","alg":[]}]}',
    ]
    for issuer.answer in [hang_up, http_response(500), *(http_response(200, body) for body in odd)]:
        assert await issuer.verify(bearer("rsa")) is None
        assert await issuer.verify(bearer())
    issuer.answer = key_set("rsa")
    assert await issuer.verify(bearer("rsa"))
    assert await issuer.verify(old) is None


async def test_a_token_is_verified_once_until_newer_ones_fill_the_cache(issuer, monkeypatch):
    tokens, verified, decode = [bearer(jti=str(n)) for n in range(3)], [], jwt.decode
    monkeypatch.setattr(jwks, "MAX_CACHED_BYTES", int(2.5 * len(tokens[0])))
    monkeypatch.setattr(
        jwt, "decode", lambda token, *rest, **named: verified.append(token) or decode(token, *rest, **named)
    )
    verifier = jwks.TokenVerifier(JwtSettings(issuer.settings["jwksUri"], "issuer", "shop", ("sub",)))
    for n in (0, 0, 1, 0, 2, 1, 2, 0):
        assert await verifier.verify(tokens[n].encode()) == b'["ann"]'
    assert [b"Bearer " + token for token in verified] == [tokens[n].encode() for n in (0, 1, 2, 0)]
