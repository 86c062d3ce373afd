"""One sink's delivery loop on one replica: settle and renew leases, take new ones, and wait."""

import asyncio
import math
import os
from collections import deque
from collections.abc import Callable

import structlog

from semel.errors import SemelError
from semel_core.config import SinkConfig
from semel_core.store.client import StoreClient, StoreUnavailable
from semel_core.store.queues import LEASE_MS, LEASE_TOKEN_BYTES, Leased, SettleAndLease
from semel_sink.delivery.attempt_result import AttemptResult, Meaning
from semel_sink.delivery.deliveries import Deliveries
from semel_sink.delivery.destination import endpoint_destination
from semel_sink.delivery.payload_budget import is_large
from semel_sink.delivery.queue_settings import lease_batch_size, max_start_delay_seconds, settings_of
from semel_sink.delivery.receiver import Receiver
from semel_sink.delivery.renewals import Renewals
from semel_sink.delivery.retiming import retime
from semel_sink.delivery.shared import Shared
from semel_sink.endpoint_secrets import EndpointSecrets
from semel_sink.intake import intake_of
from semel_sink.messages import Envelope, format_id
from semel_sink.metrics import SinkMetrics

log = structlog.get_logger()

# Attempts are cancelled before their leases expire, when another replica could start the same messages.
TRUSTED_LEASE_SECONDS = 0.9 * LEASE_MS / 1000
STORE_PAUSE_SECONDS = 0.25
FAILURE_BYTES = 100  # about what each failed attempt adds to a delivery's record
ROUND_TRIPS_KEPT = 4  # After this many slow calls in a row, the store's latency counts as constant.
MAX_TEST_SECONDS = 15.0  # A caller waits for a test event's answer, so it gets no longer than this.
FEW_MESSAGES = 48  # A call for more than these is a small part of what they cost, so waiting would gain little.
DRAIN_SECONDS = 20.0  # Attempts get this long to end on shutdown, which fits a pod's default grace period.
LAST_REPORT_SECONDS = 3.0  # The worker then gets this long to report them. Unreported leases expire by themselves.


class Worker:
    def __init__(
        self,
        config: SinkConfig,
        store: StoreClient,
        shared: Shared,
        new_receiver: Callable[..., Receiver] = Receiver,
    ) -> None:
        self.wake = asyncio.Event()
        self.metrics = SinkMetrics(config.namespace, config.name)
        self.failing = False
        self.called_at = -math.inf  # This is when the last call that the store answered was sent.
        self.cipher = shared.endpoints.cipher
        self.publishes = shared.publishes
        self._store = store
        self._connections = shared.connections
        self._small_calls = shared.small_calls
        self._new_receiver = new_receiver
        self._loop = asyncio.get_running_loop()
        self._deliveries = Deliveries(config, shared, self.wake)
        self._receiver: Receiver | None = None
        self._receiver_fault: str | None = None
        self._receiver_config: SinkConfig | None = None
        self._retiming: asyncio.Task[None] | None = None
        self._renewals = Renewals()
        self._lease_timer: asyncio.TimerHandle | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self._stop_by = math.inf
        self._store_error = ""
        self._token = os.urandom(LEASE_TOKEN_BYTES)
        # This is when the token was first sent. A repeated call returns leases that passed the rate limit at that time.
        self._token_sent_at = math.inf
        self._round_trips = deque([0.0], maxlen=ROUND_TRIPS_KEPT)
        self._sent_digest = ""  # This is the digest of the last settings that reached the store.
        self._call_in_flight = False
        self._last_sequence = 0
        self._has_little_to_do = False
        # This is the last sequence that this replica published while the current call was in flight.
        self._published_during_call = 0
        self.apply(config)

    @property
    def fault(self) -> str | None:
        """Why the sink's Secrets cannot be used, as the operator or this replica found."""
        return self.config.secret_error or self._receiver_fault

    def apply(self, config: SinkConfig) -> None:
        self.config = config
        self._deliveries.apply(config)
        self._settings = settings_of(config)
        self.intake = intake_of(config)
        if self._receiver:
            self._receiver.delivered_on = config.dynamic.retry.delivered_on_status
        self.metrics.record_config(config)
        self.wake.set()

    def check_url(self, url: str) -> None:
        """Raises ValueError, with the cause, for a URL that this sink may never call."""
        self._connections.guard_for(self.config.static).check_url(url)

    async def test_endpoint(
        self, name: str, secrets: EndpointSecrets, message_id: bytes, envelope: Envelope, now_ms: int
    ) -> AttemptResult:
        """Make one attempt outside the queue. `name` is `tenant/name`, and `message_id` has 16 bytes."""
        receiver = self._current_receiver()
        if receiver is None or receiver.destination:
            return AttemptResult(Meaning.FAILED, self.fault or "the sink is being edited or stopped, so try again soon")
        try:
            destination = endpoint_destination(name, secrets, now_ms)
        except SemelError as error:
            return AttemptResult(Meaning.FAILED, str(error))
        deadline = self._loop.time() + min(self.config.dynamic.retry.attempt_timeout, MAX_TEST_SECONDS)
        return await receiver.attempt(destination, format_id(message_id).encode(), envelope, 0, deadline, deadline)

    def expect_messages(self) -> None:
        """Call this just before a publish, so that a settle-and-lease call joins its batch and leases the messages."""
        if not (self._call_in_flight or self._settings.suspended):
            self.wake.set()

    def notify_published(self, sequence: int) -> None:
        """Make sure that a settle-and-lease call has seen, or will see, the messages up to `sequence`."""
        if self._call_in_flight:
            self._published_during_call = max(self._published_during_call, sequence)
        elif not self._settings.suspended:
            self.wake.set()

    def stop(self) -> None:
        """Make `run` return once the attempts under way have ended."""
        self._stop_by = min(self._stop_by, self._loop.time() + DRAIN_SECONDS)
        self.wake.set()

    async def run(self) -> None:
        try:
            while self._stop_by == math.inf or not self._deliveries.settled:
                if self._loop.time() > self._stop_by + LAST_REPORT_SECONDS:
                    return
                if self._loop.time() > self._stop_by:
                    self._give_up_all()
                due = await (self._call_in_turn() if self._has_little_to_do else self._settle_and_lease())
                now = self._loop.time()
                if self._stop_by < math.inf:
                    due = now if self._deliveries.settled else min(due, now + STORE_PAUSE_SECONDS)
                if due > now and not self.wake.is_set():
                    self._set_alarm(due)
                    await self.wake.wait()
        finally:
            self._give_up_all()
            self._deliveries.share.close()
            for pending in (self._retiming, self._lease_timer, self._alarm):
                if pending:
                    pending.cancel()

    async def _call_in_turn(self) -> float:
        try:
            return await self._settle_and_lease(has_waited=await self._small_calls.enter())
        finally:
            self._small_calls.leave()

    async def _settle_and_lease(self, *, has_waited: bool = False) -> float:
        """Make one call to the store. Returns when the next is due, unless the worker is woken sooner."""
        self.wake.clear()
        deliveries, config, settings, sent_at = self._deliveries, self.config, self._settings, self._loop.time()
        receiver = self._current_receiver()
        if settings.digest != self._sent_digest:
            deliveries.reset_decisions()
        report = deliveries.take_report()
        has_more_to_report = bool(deliveries.report.delivered or deliveries.report.undelivered)
        report.renew = self._renewals.take(deliveries.attempts, sent_at)
        fullness = deliveries.fullness if settings.endpoint_max_in_flight else 0
        most_messages = min(deliveries.room, lease_batch_size(settings.max_in_flight)) if receiver else 0
        ask = deliveries.share.begin_ask(most_messages)
        has_news = report.delivered or report.undelivered or report.renew or settings.digest != self._sent_digest
        if most_messages and not (ask.messages or has_news):
            # Hundreds of sinks may be waiting for room, and their empty calls would slow down those that have it.
            self._confirm_renewals()
            return self._next_renewal()
        self._token_sent_at = min(self._token_sent_at, sent_at)
        self._call_in_flight, self._published_during_call = True, 0
        try:
            # A large reply counts as a large request does, so that it delays no other sink's small calls.
            size = sum([len(message.progress) for message in report.undelivered]) + is_large(ask) * ask.message_bytes
            size += sum([len(record.response) + FAILURE_BYTES * len(record.failures) for record in report.records])
            most = ask.messages, ask.message_bytes
            call = SettleAndLease(config.resource, self._token, settings, report, *most, strict=True, fullness=fullness)
            leased = await self._store.call(call, size, aside=has_waited)
        except StoreUnavailable as error:
            deliveries.share.end_ask(None)
            deliveries.restore(report)
            self._renewals.abandon()
            self._has_little_to_do = False
            if str(error) != self._store_error:
                log.warning("store_unavailable", sink=config.resource, error=str(error))
            self._store_error = str(error)
            await asyncio.sleep(STORE_PAUSE_SECONDS)
            return 0
        self._store_error, self._sent_digest = "", settings.digest
        self._call_in_flight = False
        if self._published_during_call > leased.last_sequence:
            self.notify_published(self._published_during_call)
        self._round_trips.append(self._loop.time() - sent_at)
        # A constant latency delays all attempts equally, so it cannot break the rate limit. The shortest recent round
        # trip is therefore allowed for, or a slow store would make every lease too late to start.
        leased_at, limit = self._token_sent_at + min(self._round_trips), config.dynamic.rate_limit
        start_delay = max_start_delay_seconds(limit.per) if limit else math.inf
        self._token, self._token_sent_at = os.urandom(LEASE_TOKEN_BYTES), math.inf
        deliveries.set_clock(leased.clock)
        deliveries.give_up(leased.lost)
        # Under a rate limit, attempts must start soon after they were leased.
        if has_waited and leased.leases and not limit:
            await self._small_calls.turn_to_send()
        if receiver:
            deliveries.start(leased, receiver, leased_at, start_delay, send_by=sent_at + TRUSTED_LEASE_SECONDS)
        deliveries.share.end_ask(leased)
        self._confirm_renewals()
        if leased.retime and (self._retiming is None or self._retiming.done()):
            job = retime(self._store, config.resource, settings.digest, config.dynamic.retry, self.wake)
            self._retiming = self._loop.create_task(job)
        self._note_load(leased)
        self.failing, self.called_at = leased.failing, sent_at
        self.metrics.record_broken(leased.failing or self.fault is not None)
        return 0 if has_more_to_report else self._next_due(leased, has_room=bool(ask.messages))

    def _note_load(self, leased: Leased) -> None:
        """A sink has little to do if a call has leased just the few messages that were published since the last one.

        Otherwise some may be waiting behind an ordering key or a limit, and any delay would slow the whole sink.
        """
        published, self._last_sequence = leased.last_sequence - self._last_sequence, leased.last_sequence
        is_caught_up = leased.wake_in_ms < 0 and published == len(leased.leases) < FEW_MESSAGES
        self._has_little_to_do = is_caught_up and not self._settings.endpoint_max_in_flight

    def _next_due(self, leased: Leased, *, has_room: bool) -> float:
        work = self._loop.time() + leased.wake_in_ms / 1000 if has_room and leased.wake_in_ms >= 0 else math.inf
        return min(work, self._next_renewal())

    def _next_renewal(self) -> float:
        return self._renewals.due if self._deliveries.attempts else math.inf

    def _current_receiver(self) -> Receiver | None:
        """Return the receiver for the current config, or None while nothing may be leased.

        Nothing is leased while the worker stops, or while attempts that use an older static config are still running.
        """
        if self._stop_by < math.inf:
            return None
        config, old = self.config, self._receiver_config
        if old is config:
            return self._receiver
        same_static = old is not None and old.static_digest == config.static_digest
        if old and same_static and old.secrets == config.secrets:
            return self._receiver
        if self._deliveries.attempts and not same_static:
            return None
        self._receiver_config, previous = config, self._receiver
        try:
            self._receiver, self._receiver_fault = self._new_receiver(config, self._connections, self.metrics), None
        except SemelError as error:
            # If a Secret has become unusable, its last good value stays in use. That holds only while the static config
            # is the same, so that the value never goes to a URL that it was not meant for.
            self._receiver, self._receiver_fault = previous if same_static else None, str(error)
            log.warning("secret_rejected", sink=config.resource, error=self.fault)
        return self._receiver

    def _confirm_renewals(self) -> None:
        """Once all leases are renewed, cancel the attempts if no other renewal follows before they are to expire."""
        if not self._renewals.confirm():
            return
        if self._lease_timer:
            self._lease_timer.cancel()
        self._lease_timer = self._loop.call_at(self._renewals.renewed_at + TRUSTED_LEASE_SECONDS, self._give_up_all)

    def _give_up_all(self) -> None:
        self._deliveries.give_up(list(self._deliveries.attempts))

    def _set_alarm(self, due: float) -> None:
        """A busy sink waits for the same renewal many times over, so an alarm is kept until another is needed."""
        if due == self._alarm_at:
            return
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = self._loop.call_at(due, self._ring) if due < math.inf else None, due

    def _ring(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        self.wake.set()
