"""A secret in a file, which can be rotated while a service runs."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from semel.errors import SemelError

log = structlog.get_logger()

RELOAD_SECONDS = 1.0

T = TypeVar("T")


class ReloadingValue(Generic[T]):
    """The last good result of `read`. It logs NAME_loaded or NAME_rejected once for each change of file or error."""

    def __init__(self, name: str, read: Callable[[], T], file: Path | None = None) -> None:
        self._name = name
        self._read = read
        self._file = file
        self.value = read()

    async def follow(self, on_change: Callable[[], None] = lambda: None) -> None:
        """Read it again and again until cancelled. A bad file leaves the last good value in force."""
        rejected = None
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            try:
                value = self._read()
            except SemelError as error:
                before, rejected = rejected, (str(error), self._content())
                if rejected != before:
                    log.warning(f"{self._name}_rejected", error=str(error))
                continue
            if value != self.value or rejected:
                self.value, rejected = value, None
                on_change()
                log.info(f"{self._name}_loaded")

    def _content(self) -> bytes | None:
        try:
            return self._file.read_bytes() if self._file else None
        except OSError:
            return None
