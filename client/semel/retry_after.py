"""Reads a Retry-After header, for the sink and the Python client alike.

The standard has whole seconds and HTTP dates. Servers also send fractions, units, RFC 3339 times and Unix times, and a
proxy may repeat the header. Each of them still asks for a pause.
"""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

MAX_HOLD_SECONDS = 3600
MAX_VALUE_BYTES = 1024
UNIX_TIME_SECONDS = 365 * 86400  # a number this close to the present Unix time is a time, and not a delay

_UNIT_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_AMOUNT = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?) *([a-z]*)")
_DURATION = re.compile(rf"\+?(?:(?>{_AMOUNT.pattern}) *)+")  # such as 2.5, or Go's 1m30s
_BETWEEN_VALUES = re.compile(r"(?<![a-z]),|(?<=gmt),|(?<=\d[smhz]),|;")  # A weekday's comma is no separator.


def retry_after_seconds(value: bytes, now: datetime) -> float:
    """The longest pause that the value asks for, or 0 if it cannot be read."""
    values = _BETWEEN_VALUES.split(value[:MAX_VALUE_BYTES].decode("latin-1").lower())
    return min(max(0, *(_seconds(one.strip(' \t"'), now) for one in values)), MAX_HOLD_SECONDS)


def _seconds(text: str, now: datetime) -> float:
    try:
        if _DURATION.fullmatch(text) and all(unit in _UNIT_SECONDS for _, unit in _AMOUNT.findall(text)):
            return _delay(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _AMOUNT.findall(text)), now)
        moment = datetime.fromisoformat(text.upper()) if text[:4].isdigit() else parsedate_to_datetime(text)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return 0


def _delay(number: float, now: datetime) -> float:
    for unix_time in (number, number / 1000):
        if abs(unix_time - now.timestamp()) < UNIX_TIME_SECONDS:
            return unix_time - now.timestamp()
    return number
