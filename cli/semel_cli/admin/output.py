"""Wording that these commands share."""

from datetime import datetime
from typing import Any

Json = dict[str, Any]  # as a service answered it


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def to_the_second(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%Y-%m-%dT%H:%M:%SZ}"
