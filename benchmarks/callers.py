"""Gateways that know their callers by a JWT, with the issuer's keys served by the receiver."""

import json
import time
import uuid
from collections import deque

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from benchmarks.gateways import SemelGateway
from benchmarks.inputs import CHARGE, with_headers
from benchmarks.load import Keys

ISSUER, AUDIENCE, KEY_ID = "https://login.example", "shop", "current"
TOKEN_SECONDS = 3600


class ReturningCallers(SemelGateway):
    name = "Semel, 1,000 RS256 tokens"
    algorithm = "RS256"
    callers = 1000

    def start(self):
        self._key = self.new_key()
        public = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self._key.public_key(), as_dict=True)
        (self.folder / "jwks.json").write_text(json.dumps({"keys": [public | {"kid": KEY_ID, "alg": self.algorithm}]}))
        self._posts = deque(map(self._charge_by, range(self.callers)))
        super().start()
        # A token that fails to verify still gets a 201, but then this retry with a refreshed one would be refused.
        key = Keys().prefix
        self._charge_by(0).send(self.main, key)
        self._charge_by(0).send(self.main, key)

    def new_key(self):
        return rsa.generate_private_key(public_exponent=65537, key_size=2048)

    def spec(self):
        return {"scope": {"jwt": {"jwksUri": f"{self.receiver.url}/jwks", "issuer": ISSUER, "audience": AUDIENCE}}}

    def offer(self, _posts, keys, connections, seconds):
        timing = super().offer(self._posts, keys, connections, seconds)
        self._posts.rotate(-timing.operations)  # the next round goes on where this one stopped
        return timing

    def _charge_by(self, caller):
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": f"user-{caller}", "iat": now, "exp": now + TOKEN_SECONDS}
        claims |= {"jti": str(uuid.uuid4()), "scope": "openid profile charges:write", "email": f"{caller}@shop.example"}
        token = jwt.encode(claims, self._key, self.algorithm, headers={"kid": KEY_ID})
        return with_headers(CHARGE, {"Authorization": f"Bearer {token}"})


class NewCallers(ReturningCallers):
    """More tokens than a gateway remembers, so each is verified. RSA would take too long to sign so many."""

    name = "Semel, 10,000 ES256 tokens"
    algorithm = "ES256"
    callers = 10_000

    def new_key(self):
        return ec.generate_private_key(ec.SECP256R1())
