import asyncio
import os

import pytest

from semel_core.store.client import StoreUnavailable
from semel_core.store.records import UNIDENTIFIED, Abandon, Claim, Complete, Outcome, Release, Renew, Verdict
from semel_store.record_keys import record_key, slot_key
from tests.store.queue import DAY_MS, digest
from tests.support.processes import eventually

BY_USER, BY_JWT = b"header!!", b"jwt!!!!!"


class Owner:
    """One attempt at a request."""

    def __init__(self, client, policy, key="key", caller="ann", request="charge", **terms):
        self.client = client
        self.names = (policy, digest(key), digest(caller), os.urandom(16))
        defaults = {"identified_by": UNIDENTIFIED, "run_ms": DAY_MS, "retention_ms": DAY_MS, "reexecute": False}
        self.operation = Claim(*self.names, digest(request), note=b"note", **defaults | terms)

    def verdict(self):
        return self.client.call(self.operation)

    async def claim(self):
        return (await self.verdict()).outcome

    async def then(self, kind, *fields):
        return (await self.client.call(kind(*self.names, *fields))).held

    async def run(self, status=201, response=b"answer"):
        assert await self.claim() is Outcome.CLAIMED
        assert await self.then(Complete, status, response)
        return self

    async def reaches(self, outcome):
        async def reached():
            return await self.claim() is outcome

        return await eventually(reached)


@pytest.fixture
def owner(client, name):
    return lambda **given: Owner(client, f"default/{name}", **given)


async def test_a_key_is_claimed_once_and_then_replayed(owner):
    rivals = [owner() for _ in range(50)]
    outcomes = await asyncio.gather(*(rival.claim() for rival in rivals))
    assert sorted(outcomes) == [Outcome.CLAIMED] + [Outcome.IN_FLIGHT] * 49
    assert await rivals[outcomes.index(Outcome.CLAIMED)].then(Complete, 201, b"\x00\xffanswer")
    assert await owner().verdict() == Verdict(Outcome.REPLAY, 201, b"\x00\xffanswer")
    assert await owner(request="refund").claim() is Outcome.KEY_REUSED


async def test_every_operation_can_be_repeated(owner):
    first = owner()
    assert [await first.claim(), await first.claim()] == [Outcome.CLAIMED] * 2
    assert await first.then(Complete, 201, b"first")
    assert await first.then(Complete, 500, b"second")
    for kind in (Abandon, Release):
        assert await first.then(kind)
    assert await owner().verdict() == Verdict(Outcome.REPLAY, 201, b"first")


async def test_only_the_owner_can_touch_a_claim(owner):
    await owner().claim()
    stranger = owner()
    for operation in ((Renew, DAY_MS), (Complete, 200, b"forged"), (Abandon,), (Release,)):
        assert not await stranger.then(*operation)
    assert await owner().claim() is Outcome.IN_FLIGHT


async def test_policies_and_callers_are_apart(owner, client, name):
    await owner().run()
    await owner(caller="bob", request="refund").run(response=b"bob's")
    await Owner(client, f"other/{name}").run(response=b"other policy's")
    assert (await owner().verdict()).response == b"answer"


async def test_other_credentials_are_held_back_and_get_no_response(owner):
    first = owner()
    await first.claim()
    assert await owner(caller="bob").claim() is Outcome.IN_FLIGHT
    await first.then(Abandon)
    assert await owner(caller="bob").claim() is Outcome.UNKNOWN
    await first.then(Complete, 201, b"secret")
    assert await owner(caller="bob").verdict() == Verdict(Outcome.CALLER_CHANGED, 201, b"")


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        (BY_USER, BY_USER, Outcome.CLAIMED),
        (BY_USER, BY_JWT, Outcome.CALLER_CHANGED),
        (BY_USER, UNIDENTIFIED, Outcome.CALLER_CHANGED),
        (UNIDENTIFIED, BY_USER, Outcome.CALLER_CHANGED),
    ],
)
async def test_only_one_scope_can_tell_two_callers_apart(owner, first, second, outcome):
    await owner(identified_by=first).run()
    assert await owner(caller="bob", identified_by=second).claim() is outcome


async def test_releasing_one_identified_caller_leaves_the_others_holding_the_request(owner):
    for number in range(20):
        await owner(caller=number, identified_by=BY_USER).run()
    last = owner(identified_by=BY_USER)
    await last.claim()
    await last.then(Release)
    assert await owner(caller="new token").claim() is Outcome.CALLER_CHANGED


async def test_a_release_frees_both_records(owner):
    first = owner()
    await first.claim()
    assert await first.then(Release)
    await owner(caller="bob").run()
    await owner(request="refund").run()


async def test_a_claim_that_lands_after_its_release_is_refused(owner):
    stalled = owner()
    assert not await stalled.then(Release)
    assert await stalled.claim() is Outcome.RELEASED
    assert await owner().claim() is Outcome.CLAIMED


async def test_a_lapsed_claim_is_unknown_until_its_late_answer(owner):
    first = owner(run_ms=20)
    await first.claim()
    await owner().reaches(Outcome.UNKNOWN)
    assert await first.then(Complete, 201, b"late")
    assert (await owner().verdict()).response == b"late"


async def test_a_renewal_revives_a_lapsed_claim_but_not_an_abandoned_one(owner, raw):
    first = owner(run_ms=0)
    await first.claim()
    assert await first.then(Renew, DAY_MS)
    assert await owner().claim() is Outcome.IN_FLIGHT
    assert raw.pttl(record_key(*first.names[:2])) > 1.9 * DAY_MS
    await first.then(Abandon)
    await first.then(Renew, DAY_MS)
    assert await owner().claim() is Outcome.UNKNOWN


async def test_a_renewal_never_recreates_a_record(owner, raw):
    first = owner()
    assert not await first.then(Renew, DAY_MS)
    assert not raw.keys(f"*{first.names[0]}*")


async def test_reexecute_takes_over_only_an_unknown_outcome(owner):
    first = owner(reexecute=True)
    await first.claim()
    assert await owner(reexecute=True).claim() is Outcome.IN_FLIGHT
    await first.then(Abandon)
    assert await first.claim() is Outcome.UNKNOWN  # a stalled copy of its own claim
    await owner(reexecute=True).run(response=b"second")
    assert not await first.then(Complete, 201, b"first")
    assert (await owner().verdict()).response == b"second"


async def test_retention_starts_when_the_claim_ends(owner):
    first = owner(retention_ms=1)
    await first.claim()
    await (await owner(key="timer", retention_ms=20).run()).reaches(Outcome.CLAIMED)
    assert await owner().claim() is Outcome.IN_FLIGHT
    await first.then(Complete, 201, b"answer")
    await owner(caller="bob").reaches(Outcome.CLAIMED)


async def test_a_key_that_many_callers_use_stays_small(owner, raw):
    lasting = await owner().run()
    for number in range(300):
        brief = owner(caller=number, request=number, run_ms=0, retention_ms=1)
        await brief.claim()
    name = record_key(*lasting.names[:2])
    assert raw.zcard(name) < 40
    assert raw.hlen(name.replace(":key:", ":records:")) < 40
    assert await owner().claim() is Outcome.REPLAY


async def test_only_unfinished_claims_are_listed_as_such(owner, raw):
    done, freed, lost = (owner(caller=who, request=who) for who in ("done", "freed", "lost"))
    await done.run()
    for claimant, ending in ((freed, Release), (lost, Abandon)):
        await claimant.claim()
        await claimant.then(ending)
    assert raw.zrange(slot_key("claims", lost.names[0], digest("key")[0]), 0, -1) == [digest("key") + digest("lost")]


async def test_more_replayed_bytes_than_one_answer_holds(owner):
    response = os.urandom(2**20)
    await owner().run(response=response)
    verdicts = await asyncio.gather(*(owner().verdict() for _ in range(20)))
    assert verdicts == [Verdict(Outcome.REPLAY, 201, response)] * 20


async def test_a_record_from_a_newer_release_fails_alone_and_is_never_a_miss(owner, raw):
    first = await owner().run()
    raw.setrange(record_key(*first.names[:2]), 0, b"\x03")
    newer, other = await asyncio.gather(owner().verdict(), owner(key="other").verdict(), return_exceptions=True)
    assert isinstance(newer, StoreUnavailable)
    assert "format 3" in str(newer)
    assert other.outcome is Outcome.CLAIMED
