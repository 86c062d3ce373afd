"""What every store operation has in common.

A batch is a MessagePack array of operations, and its answer an array with a result or a `Failure` for each.
Both are arrays themselves, so a new field goes at the end, with a default. Each is led by a tag that must never change,
which is its class name unless it gives another.
Every operation is safe to repeat. Times are milliseconds on Redis's clock.
"""

import re
from functools import cache
from typing import Annotated, Any, Generic, TypeVar, get_args

from msgspec import Meta, Struct

BATCH_PATH = "/internal/v1/batch"
MAX_BATCH_OPERATIONS = 512
MAX_BATCH_BYTES = 64 * 2**20  # one operation may be a whole publish batch, or the largest stored response
RESOURCE = re.compile(r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}")  # namespace/name

Digest = Annotated[bytes, Meta(min_length=16, max_length=16)]
Resource = Annotated[str, Meta(pattern=rf"^{RESOURCE.pattern}\Z")]
Count = Annotated[int, Meta(ge=0, lt=2**47)]  # Also for milliseconds. The sum of two fits in six stored bytes.


class Result(Struct, array_like=True, tag=True, gc=False):
    pass


R = TypeVar("R", bound=Result)


class Operation(Struct, Generic[R], array_like=True, tag=True, gc=False):
    pass


class Failure(Result):
    """This operation may or may not have taken effect; the rest of the batch is not affected."""

    detail: str
    interrupted: bool = False  # the connection to Redis broke, so the operation is worth sending again at once
    sent: bool = True  # False if the command that failed never left the store


class Deferred(Result):
    """The batch's answer had no room left for this result: send the operation again."""


@cache
def result_types(operation: type) -> tuple[Any, ...]:
    """What may answer an operation of this class, for `isinstance`."""
    declared = (base for cls in operation.__mro__ for base in vars(cls).get("__orig_bases__", ()))
    return next(result for base in declared for result in get_args(base)), Failure, Deferred
