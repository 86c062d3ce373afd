"""Calls each running block's renewal when it is due.

Renewals run in threads, for async blocks too, so that a lease is renewed even while the event loop is blocked. Most
blocks end before their first renewal, so one thread watches them all, and a block starts none of its own.
"""

import math
import os
import threading
import time
from collections.abc import Callable

TICK_SECONDS = 0.1  # A renewal starts up to this much early. The shortest lease is renewed every 0.25 s.

Renew = Callable[[], None]


class Renewals:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._due: dict[Renew, float] = {}  # The time is infinite while a renewal is under way.
        self._is_watching = False

    def start(self, renew: Renew, seconds: float) -> None:
        """Call `renew` once, after `seconds`."""
        with self._lock:
            if not self._is_watching:
                threading.Thread(target=self._watch, name="semel-renewals", daemon=True).start()
                self._is_watching = True
            self._due[renew] = time.monotonic() + seconds

    def repeat(self, renew: Renew, seconds: float) -> None:
        """Call `renew` once more, unless it has been stopped."""
        with self._lock:
            if renew in self._due:
                self._due[renew] = time.monotonic() + seconds

    def stop(self, renew: Renew) -> None:
        with self._lock:
            self._due.pop(renew, None)

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                if not self._due:
                    self._is_watching = False
                    return
                next_tick = time.monotonic() + TICK_SECONDS
                due = [renew for renew, moment in self._due.items() if moment < next_tick]
                self._due.update(dict.fromkeys(due, math.inf))
            for renew in due:
                try:
                    # Each has a thread, so that a store that does not answer delays no other block's renewal.
                    threading.Thread(target=renew, name="semel-renew", daemon=True).start()
                except RuntimeError:  # The process may have no more threads.
                    renew()


renewals = Renewals()
if hasattr(os, "register_at_fork"):
    # A forked child has no watching thread, and must not keep its parent's claims alive.
    os.register_at_fork(after_in_child=renewals.reset)
