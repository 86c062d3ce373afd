"""When a server's connections may be used again. There is no I/O here."""

import math

FIRST_PAUSE_SECONDS = 60.0  # a single crash or restart costs only this much of the slower, new connections
LONGEST_PAUSE_SECONDS = 3600.0


class ReusePause:
    """A server that drops one reused connection under a request tends to do so again, as when it recycles workers.

    Nobody can tell whether such a request ran, so reuse stops for a while. Each relapse doubles the while.
    """

    def __init__(self) -> None:
        self.until = -math.inf
        self._seconds = FIRST_PAUSE_SECONDS

    def record_drop(self, now: float) -> None:
        if now < self.until:  # one restart drops many connections
            return
        relapsed = now - self.until < LONGEST_PAUSE_SECONDS
        self._seconds = min(2 * self._seconds, LONGEST_PAUSE_SECONDS) if relapsed else FIRST_PAUSE_SECONDS
        self.until = now + self._seconds
