"""After a 101, two connections carry bytes that are no longer HTTP: copy them both ways."""

import asyncio
from typing import NamedTuple

from semel_core.http.sockets import read_buffer
from semel_core.runtime.memory import Share


class RawConnection(NamedTuple):
    """A connection that no longer carries HTTP. Reading is paused, and the bytes read past the head are kept."""

    transport: asyncio.Transport
    received: bytearray  # emptied once it is passed on, because a tunnel may last long


class _End(asyncio.BufferedProtocol):
    """Writes what one connection receives to its peer, and stops reading the peer while its own writes queue."""

    def __init__(
        self,
        own: asyncio.Transport,
        peer: asyncio.Transport,
        finished_sending: set["_End"],
        done: asyncio.Event,
        share: Share,
    ):
        self._can_half_close = own.can_write_eof() and peer.can_write_eof()  # TLS cannot
        self._own = own
        self._peer = peer
        self._share = share
        self._unsent_bytes = 0
        self._finished_sending = finished_sending
        self._done = done

    def get_buffer(self, sizehint: int) -> memoryview:
        return read_buffer.view[: self._share.budget.read_size()]

    def buffer_updated(self, nbytes: int) -> None:
        if not self._peer.is_closing():
            self._peer.write(read_buffer.view[:nbytes].tobytes())

    def eof_received(self) -> bool:
        self._finished_sending.add(self)
        if len(self._finished_sending) == 2 or self._peer.is_closing() or not self._can_half_close:
            self._done.set()
        else:
            self._peer.write_eof()
        return self._can_half_close

    def connection_lost(self, exc: Exception | None) -> None:
        self._done.set()

    def pause_writing(self) -> None:
        # A read stays in memory whole until the last of it is sent.
        self._unsent_bytes = max(self._own.get_write_buffer_size(), self._share.budget.read_size())
        self._share.take(self._unsent_bytes)
        self._peer.pause_reading()

    def resume_writing(self) -> None:
        self._share.give_back(self._unsent_bytes)
        self._unsent_bytes = 0
        self._peer.resume_reading()


async def splice(one: RawConnection, other: RawConnection, share: Share) -> None:
    """Copy until both sides have finished sending or either is lost, then close both. Unsent bytes go on `share`."""
    done = asyncio.Event()
    finished_sending: set[_End] = set()
    directions = (one, other), (other, one)
    try:
        if one.transport.is_closing() or other.transport.is_closing():
            return
        for source, sink in directions:
            source.transport.set_protocol(_End(source.transport, sink.transport, finished_sending, done, share))
        for source, sink in directions:
            sink.transport.write(bytes(source.received))
            source.received.clear()
            _, high_water = sink.transport.get_write_buffer_limits()
            if sink.transport.get_write_buffer_size() <= high_water:
                source.transport.resume_reading()
        await done.wait()
    finally:
        one.transport.close()
        other.transport.close()
