"""Retry decisions, on a clock that the tests set."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semel.retry_after import retry_after_seconds
from semel_core.resources.field_errors import validate
from semel_core.resources.sink import RateLimit, Retry
from semel_core.store.queues import Clock, Fate
from semel_sink.delivery import retry
from semel_sink.delivery.attempt_result import AttemptResult, Meaning, interpret
from semel_sink.delivery.queue_settings import gcra_parameters

FAILURE = AttemptResult(Meaning.FAILED, "the receiver answered 500", 500)
NOW = datetime(2030, 1, 1, tzinfo=UTC)


def settings(**fields):
    return validate(Retry, fields)


def at(now, paused_ms=0, epoch=0):
    return Clock(now, paused_ms, epoch)


def fail(policy, times, answer=FAILURE):
    """Each attempt starts when it is due, and fails at once. Returns the last progress, and the steps."""
    progress, steps = None, []
    for _ in range(times):
        clock = at(steps[-1].due if steps else 0)
        progress = retry.begin_attempt(progress, steps[-1] if steps else None, clock)
        progress = retry.record_failure(progress, answer, clock, 0.0)
        steps.append(retry.step_after(progress, answer, policy, clock))
    return progress, steps


def test_the_defaults_make_five_attempts_and_then_replay_after_a_minute():
    _, steps = fail(settings(), 10)
    assert [step.due // 1000 for step in steps] == [1, 3, 7, 15, 75, 76, 78, 82, 90, 210]
    assert steps[4].reason == "retry policy exhausted after 5 attempts"


def test_the_replay_delay_doubles_up_to_an_hour_and_the_history_stays_short():
    progress, steps = fail(settings(maxAttemptCount=1, replayDelay="10m"), 50)
    assert [step.due // 60_000 for step in steps[:5]] == [10, 30, 70, 130, 190]
    assert steps[-1].due - steps[-2].due == 3_600_000
    assert len(progress.history) == retry.MAX_HISTORY


@pytest.mark.parametrize(
    ("fields", "retries", "jitter", "seconds"),
    [
        ({}, 0, -1, 0.8),
        ({}, 0, 1, 1.2),
        ({}, 9, 1, 30),
        ({}, 9, -1, 24),
        ({"initialDelay": "2s", "multiplier": 3}, 2, 0, 18),
        ({"jitterRatio": 0}, 1, 1, 2),
        ({"jitterRatio": 1}, 0, -1, 0.1),
        ({"minimumDelay": "900ms"}, 0, -1, 0.9),
        ({"maximumDelay": "5s", "multiplier": 100}, 99, 0, 5),
    ],
)
def test_known_delays(fields, retries, jitter, seconds):
    assert retry.backoff_seconds(settings(**fields), retries, jitter) == pytest.approx(seconds)


@given(
    st.lists(st.integers(1, 10**6), min_size=3, max_size=3).map(sorted),
    st.floats(1.01, 100),
    st.floats(0, 1),
    st.integers(0, 99),
    st.floats(-1, 1),
)
def test_a_delay_stays_within_its_bounds(milliseconds, multiplier, ratio, retries, jitter):
    low, initial, high = (f"{ms}ms" for ms in milliseconds)
    policy = settings(
        minimumDelay=low, initialDelay=initial, maximumDelay=high, multiplier=multiplier, jitterRatio=ratio
    )
    assert policy.minimum_delay <= retry.backoff_seconds(policy, retries, jitter) <= policy.maximum_delay


def test_a_delay_that_would_pass_the_deadline_exhausts_at_once():
    _, steps = fail(settings(requestTimeout="6s", attemptTimeout="1s", onExhausted="Stop"), 3)
    assert steps == [(Fate.SLEEP, 1000, ""), (Fate.SLEEP, 3000, ""), (Fate.STOP, 0, "retry deadline exhausted")]


def test_an_attempt_gets_no_more_than_is_left_and_pauses_do_not_count():
    policy = settings()
    progress, [step] = fail(policy, 1)
    clocks = at(1000), at(57_000), at(657_000, paused_ms=600_000)
    assert [retry.attempt_seconds(retry.begin_attempt(progress, step, one), policy) for one in clocks] == [10, 3, 3]
    assert retry.next_step(progress, policy, at(657_000, paused_ms=600_000)) == step
    assert retry.next_step(progress, policy, at(657_000)).reason == "retry deadline exhausted"


def test_a_resumption_renews_the_budget():
    policy, resumed = settings(onExhausted="Stop"), at(99_000, epoch=1)
    progress, _ = fail(policy, 5)
    step = retry.next_step(progress, policy, resumed)
    renewed = retry.begin_attempt(progress, step, resumed)
    assert (step, renewed.attempts, renewed.spent_ms, len(renewed.history)) == ((Fate.SLEEP, 0, ""), 0, 0, 5)


def from_gateway(status, code, **members):
    body = json.dumps({"code": code, "requestId": "1", **members}).encode()
    return interpret(status, {b"content-type": b"application/problem+json"}, body, NOW)


def test_a_gateways_request_in_flight_spends_no_attempt():
    progress, steps = fail(settings(maxAttemptCount=1), 3, from_gateway(409, "request-in-flight"))
    assert (progress.attempts, steps[-1]) == (0, (Fate.SLEEP, 3000, ""))


def test_a_gateways_original_success_is_a_success():
    assert from_gateway(410, "response-not-stored", originalStatus=201).meaning is Meaning.DELIVERED
    assert from_gateway(422, "caller-changed", originalStatus=201).meaning is Meaning.DELIVERED
    assert from_gateway(422, "key-reused", originalStatus=201).meaning is Meaning.FINAL
    assert from_gateway(502, "upstream-unavailable").meaning is Meaning.FAILED


@pytest.mark.parametrize(
    "answer",
    [
        from_gateway(502, "outcome-unknown"),
        from_gateway(422, "caller-changed", originalStatus=500),
        interpret(500, {b"idempotent-replayed": b"true"}, b"", NOW),
    ],
)
def test_an_answer_that_cannot_change_is_not_retried(answer):
    fates = [fail(settings(onExhausted=mode), 1, answer)[1][0].fate for mode in ("Replay", "DeadLetter", "Stop")]
    assert fates == [Fate.DEAD_LETTER, Fate.DEAD_LETTER, Fate.STOP]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (b" 7 ", 7),
        (b"9" * 400, 3600),
        *((form, 2.5) for form in (b"2.5", b"+2.50", b'"2.5"', b"2.5s", b"2.5 Seconds", b"2500ms", b"25e-1")),
        *((form, 90) for form in (b"1m30s", b"90, 90", b"5,90", b"5s, 90s", b"90.", b"1893456090", b"1893456090000")),
        (b".5", 0.5),
        (b"1893455990", 0),
        (b"1000000000", 3600),
        (b"2030-01-01T01:01:30+01:00", 90),
        (b"2030-01-01T00:01:30.000Z", 90),
        (b"Tuesday, 01-Jan-30 00:01:30 GMT", 90),
        (b"Tue Jan  1 00:01:30 2030", 90),
        (b"Tue, 01 Jan 2030 00:01:30 GMT, Tue, 01 Jan 2030 00:01:30 GMT", 90),
        (b"Tue, 01 Jan 2030 00:01:30 GMT", 90),
        (b"Tue, 01 Jan 2019 00:00:00 GMT", 0),
        *((junk, 0) for junk in (b"", b"-1", b"soon", b"\xff", b"nan", b"inf", b"5 apples", b"1" * 999 + b"!")),
    ],
)
def test_retry_after(value, seconds):
    assert retry_after_seconds(value, NOW) == seconds


@given(st.integers(1, 1_000_000), st.integers(1, 86_400_000))
def test_no_period_holds_more_than_the_rate_limit(requests, period_ms):
    interval_ms, burst = gcra_parameters(validate(RateLimit, {"requests": requests, "per": f"{period_ms}ms"}))
    assert burst + period_ms // interval_ms <= requests
