"""An HTTP/1.1 client that never resends, leaves header bytes alone, and says whether a failed request was written."""

from semel.urls import Origin, split_url
from semel_core.http.errors import HttpError, InvalidRequest, NotSent, OutcomeUnknown
from semel_core.http.headers import HOP_BY_HOP
from semel_core.http.pool import Pool
from semel_core.http.response import Response
from semel_core.http.splice import RawConnection, splice

__all__ = [
    "HOP_BY_HOP",
    "HttpError",
    "InvalidRequest",
    "NotSent",
    "Origin",
    "OutcomeUnknown",
    "Pool",
    "RawConnection",
    "Response",
    "splice",
    "split_url",
]
