"""Back pressure on one connection, in both directions."""

import asyncio


class Flow:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.read_paused = self.write_paused = False
        self._transport = transport
        self._writable: asyncio.Event | None = None  # It is made only while someone waits.

    def pause_reading(self) -> None:
        if not self.read_paused:
            self.read_paused = True
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if self.read_paused:
            self.read_paused = False
            self._transport.resume_reading()

    def pause_writing(self) -> None:
        self.write_paused = True

    def resume_writing(self) -> None:
        self.write_paused = False
        if self._writable is not None:
            self._writable.set()
            self._writable = None

    async def drain(self) -> None:
        """Wait until the transport takes more, or the connection is lost."""
        if self.write_paused:
            self._writable = self._writable or asyncio.Event()
            await self._writable.wait()
