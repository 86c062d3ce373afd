"""What clients, the app and the receiver saw. They share one process, so all times are on one clock."""

from msgspec import Struct


class Request(Struct, frozen=True, gc=False):
    key: str
    caller: str
    body: str


class Run(Struct, gc=False):
    """The app acted. No two runs have the same response."""

    at: float
    request: Request
    response: str


class Reply(Struct, gc=False):
    """What a client got from a gateway: the app's response, or a problem's code."""

    at: float
    request: Request
    status: int
    text: str


class Message(Struct, frozen=True, gc=False):
    sink: str
    id: str
    revision: int = 0  # a later one is published only once the first has its receipt, so it must never be delivered


class Receipt(Struct, gc=False):
    """What a producer got from a sink: `accepted`, `duplicate`, or the status and code of a lasting refusal."""

    at: float
    message: Message
    status: str
    key: str


class Delivery(Struct, gc=False):
    at: float
    message: Message
    key: str
    acknowledged_at: float | None = None  # when the receiver answered 2xx, whether or not the sink heard it


class Fault(Struct, gc=False):
    at: float
    ended_at: float
    kind: str
    target: str


class History(Struct):
    runs: list[Run] = []
    replies: list[Reply] = []
    receipts: list[Receipt] = []
    deliveries: list[Delivery] = []  # in order of arrival
    streams: list[list[Message]] = []  # the messages of each ordering key, in the order of publishing
    faults: list[Fault] = []
    operations: int = 0
    # After the faults have ended:
    last_replies: list[Reply] = []  # to one more try of every request
    fresh_replies: list[Reply] = []  # to new requests
    unfinished: int = 0  # clients that were still retrying when time ran out
    sinks: dict[str, dict] = {}  # each one's status, empty if it gave none
