"""A protected answer that is a stream of events, which the client gets as they come."""

import re

from semel_core.http import Response
from semel_core.server import RequestCycle

_is_stream_type = re.compile(
    rb"""[^;]*(event-?stream|nd-?json|json-?l|json-seq|stream\+|\+stream|x-mixed-replace|grpc-web|/connect\+)
    |multipart/mixed.*(deferspec|subscriptionspec)""",
    re.I | re.VERBOSE,
).match


def is_stream(fields: dict[bytes, bytes]) -> bool:
    """By its type, or by the header with which apps tell nginx not to buffer."""
    return bool(_is_stream_type(fields.get(b"content-type", b""))) or fields.get(b"x-accel-buffering") == b"no"


class Relay:
    """Sends on what has come of a body, and leaves it in the response to be stored. The end is not its to send."""

    def __init__(self, cycle: RequestCycle, response: Response) -> None:
        self.sent_bytes = 0
        self._sent_chunks = 0
        self._cycle = cycle
        self._response = response

    def send_new_chunks(self) -> None:
        """This never waits for a slow client, because the app's answer must be read and stored in any case."""
        if not self._cycle.client.flow.write_paused and (data := b"".join(self._response.chunks[self._sent_chunks :])):
            self._sent_chunks = len(self._response.chunks)
            self.sent_bytes += len(data)
            self._cycle.write(data, more=True)
