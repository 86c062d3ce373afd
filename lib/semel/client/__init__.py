"""The Python client. Import its names from `semel`."""

from semel.client.errors import DeadlineExceeded, Late, Refused
from semel.client.messages import Message, Receipt
from semel.client.sinks import AsyncSink, Sink
from semel_core.errors import SemelError

__all__ = ["AsyncSink", "DeadlineExceeded", "Late", "Message", "Receipt", "Refused", "SemelError", "Sink"]
