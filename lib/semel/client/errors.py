"""What the client raises."""

from collections.abc import Sequence

from semel.client.messages import Message, Receipt
from semel_core.errors import SemelError


class CallError(SemelError):
    """A call failed. After a publish, the attributes say how far it came."""

    receipts: Sequence[Receipt] = ()  # of the first messages, in order
    unconfirmed: Sequence[Message] = ()  # taken but not acknowledged; they keep their ids, so they can be sent again


class Refused(CallError):
    """The service gave an answer that no retry mends."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail

    def __str__(self) -> str:
        return f"{self.status} {self.code}: {self.detail}"


class Late(Refused):
    """A message was first sent before the deduplication window. It was not published now, but may have been then."""


class DeadlineExceeded(CallError, TimeoutError):
    """The call was not acknowledged in time. It may have taken effect."""
