"""The public calls on key records, and the operations that they stand for. No I/O."""

import json
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from semel.limits import MAX_KEY_CHARACTERS, MAX_RESULT_BYTES
from semel_core.api.problems import RETRY_AFTER_SECONDS, Problem
from semel_core.store import records
from semel_core.store.keys import key_digest
from semel_core.store.resolved import unpack_resolved
from semel_store.records.decisions import ONCE
from semel_store.records.once import NOTE_METHOD, once_caller, once_owner, once_request

MAX_KEY_CALL_BYTES = MAX_RESULT_BYTES + 2**13  # The largest result, and room for the call's other fields.
MIN_OWNER_CHARACTERS = 16  # Owners must be unique, because two claimants with the same owner would both run.
MAX_LEASE_SECONDS = 24 * 3600
MAX_RETENTION_SECONDS = 366 * 24 * 3600
PLAIN_JSON = b"J"  # The format byte of a stored result. The gateway's encrypted formats count up from 1.
COMPLETED_STATUS = 200

_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))

Lease = Annotated[float, Field(ge=1, le=MAX_LEASE_SECONDS, description="Unless renewed, the outcome is then unknown.")]


class KeyCall(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)

    key: str = Field(min_length=1, max_length=MAX_KEY_CHARACTERS)
    owner: str = Field(
        min_length=MIN_OWNER_CHARACTERS,
        max_length=MAX_KEY_CHARACTERS,
        description="Random, new for each claim, and the same in all of that claim's calls.",
    )

    def address(self, policy: str) -> tuple[str, bytes, bytes, bytes]:
        caller = once_caller(policy, self.key)
        return policy, key_digest(policy, self.key), caller, once_owner(self.owner)


class ClaimCall(KeyCall):
    fingerprint: str = Field("", description="Names the work. The same key with another fingerprint is refused.")
    lease_seconds: Lease = 60
    retention_seconds: float = Field(24 * 3600, ge=1, le=MAX_RETENTION_SECONDS)
    on_unknown_outcome: Literal["Reject", "Reexecute"] = "Reject"

    def operation(self, policy: str) -> records.Claim:
        return records.Claim(
            *self.address(policy),
            request=once_request(policy, self.key, self.fingerprint),
            identified_by=records.UNIDENTIFIED,
            run_ms=round(self.lease_seconds * 1000),
            retention_ms=round(self.retention_seconds * 1000),
            reexecute=self.on_unknown_outcome == "Reexecute",
            note=msgspec.msgpack.encode((self.key, NOTE_METHOD, "")),
            user=ONCE,
        )


class RenewCall(KeyCall):
    lease_seconds: Lease = 60

    def operation(self, policy: str) -> records.Renew:
        return records.Renew(*self.address(policy), round(self.lease_seconds * 1000))


class CompleteCall(KeyCall):
    result: Any = Field(None, description="Any JSON. It is stored unencrypted.")
    store_result: bool = Field(True, description="If false, later claims are answered response-not-stored.")

    def operation(self, policy: str) -> records.Complete:
        try:
            text = _ENCODER.encode(self.result)
        except (ValueError, RecursionError) as error:
            raise Problem(400, "request-invalid", f"result: {error}.") from error
        stored = PLAIN_JSON + text.encode() if self.store_result else b""
        return records.Complete(*self.address(policy), COMPLETED_STATUS, stored)


def claim_answer(verdict: records.Verdict) -> tuple[int, bytes]:
    """The status and JSON body for a verdict. Raises Problem if the verdict refuses the claim."""
    match verdict.outcome:
        case records.Outcome.CLAIMED:
            return 201, b'{"state":"claimed"}'
        case records.Outcome.REPLAY if verdict.response.startswith(PLAIN_JSON):
            return 200, b'{"state":"completed","result":%s}' % verdict.response.removeprefix(PLAIN_JSON)
        case records.Outcome.REPLAY if resolved := unpack_resolved(verdict.response):
            return 200, b'{"state":"completed","result":%s}' % (resolved[1] or b"null")
        case records.Outcome.REPLAY | records.Outcome.CALLER_CHANGED:
            raise Problem(410, "response-not-stored", "This key's work is done, but its result was not stored.")
        case records.Outcome.IN_FLIGHT:
            raise Problem(
                409,
                "request-in-flight",
                "Another owner holds this key. Claim it again.",
                retry_after=RETRY_AFTER_SECONDS,
            )
        case records.Outcome.KEY_REUSED:
            raise Problem(422, "key-reused", "This key was claimed with another fingerprint.")
        case records.Outcome.UNKNOWN:
            detail = "This key's work began and never completed. Find out whether it had its effect."
            raise Problem(422, "outcome-unknown", detail)
        case records.Outcome.RELEASED:
            raise claim_lost()
        case records.Outcome.FULL:
            raise Problem(
                503, "store-unavailable", "Redis is too full for a new claim.", retry_after=RETRY_AFTER_SECONDS
            )


def claim_lost() -> Problem:
    detail = "This owner does not hold the key: it was released, freed or taken over, or has expired."
    return Problem(410, "claim-lost", detail)
