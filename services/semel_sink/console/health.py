"""A sink's status in one word, and its place in the list. No I/O."""

from typing import NamedTuple

from semel_core.api.answers.sinks import SinkStatus


class Badge(NamedTuple):
    label: str
    tone: str  # A class in the style sheet.
    rank: tuple[int, float]  # The list of sinks is sorted by this, lowest first.

    @property
    def is_trouble(self) -> bool:
        return self.tone in ("bad", "warn")


# The label and tone for each cause, the most urgent first. A sink that is merely at one of its limits is running.
_WORDS = {
    "stopped": ("Stopped", "bad"),
    "secret-unusable": ("Secret unusable", "bad"),
    "receiver-down": ("Receiver down", "bad"),
    "held": ("Held", "warn"),
    "failing": ("Retrying", "warn"),
    "dead-letters": ("Dead letters", "warn"),
    "suspended": ("Suspended", "idle"),
    "running": ("Running", "good"),
}


def assess(status: SinkStatus) -> Badge:
    otherwise = "dead-letters" if status.dead_letters else "running"
    cause = next((cause.code for cause in status.causes if cause.code in _WORDS), otherwise)
    return Badge(*_WORDS[cause], rank=(list(_WORDS).index(cause), -status.lag_seconds))
