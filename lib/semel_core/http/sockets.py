"""What a transport's socket can tell or do, and the transport cannot."""

import asyncio
import fcntl
import select
import socket
import struct
import termios
import threading
from collections.abc import Callable

from semel_core.runtime.memory import MAX_READ_BYTES

# Writers wait once more than this is unsent. The kernel's buffer keeps the line busy, so ours can be nearly empty.
WRITE_HIGH_WATER_BYTES = 2 * 2**10

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _ReadBuffer(threading.local):
    """All the connections of a thread read into one buffer, and copy out what came before the next read."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(MAX_READ_BYTES))


read_buffer = _ReadBuffer()


def input_check(transport: asyncio.Transport) -> Callable[[], bool]:
    """Tells whether the kernel holds bytes, a close or a reset that the event loop has yet to report."""
    sock, poller = transport.get_extra_info("socket"), select.poll()
    if sock is None or sock.fileno() < 0:
        return lambda: True
    poller.register(sock.fileno(), select.POLLIN)
    # A TLS transport learns late that its socket is closed, and by then another may have the same number.
    return lambda: sock.fileno() < 0 or bool(poller.poll(0))


def close_and_free_port(transport: asyncio.Transport) -> None:
    """Reset, if that loses nothing. An orderly close holds our port for a minute, so a busy client runs out."""
    if not transport.is_closing() and _is_all_acknowledged(transport):
        reset(transport)
    else:
        transport.close()


def _is_all_acknowledged(transport: asyncio.Transport) -> bool:
    try:
        return not any(fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)))
    except OSError:  # only Linux tells
        return False


def reset(transport: asyncio.Transport) -> None:
    """Drop a connection at once. The peer cannot take that for the end of a body."""
    if not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    transport.abort()
