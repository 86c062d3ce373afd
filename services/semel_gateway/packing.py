"""Makes a response small before it is sealed. Stored records depend on this format. No I/O.

A packed response is the MessagePack array [headers, body]. A header is an index into `HEADERS`, or [name, value],
where the name may be an index into `NAMES`. Where it pays, the whole array is compressed to one Zstandard frame.
"""

import re
import sys

import msgspec

from semel_core.api.asgi import Header
from semel_core.http.headers import cached_by_name
from semel_gateway.header_table import HEADERS, NAMES
from semel_gateway.replays import is_replayed

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MIN_COMPRESSED_BYTES = 512  # less would save too little to be worth the time
COMPRESSION_LEVEL = 1  # On JSON, level 3 takes up to twice as long and saves no more.
MAX_PACKED_BYTES = 17 * 2**20  # the highest maxResponseBytes, and room for a head

_HEADER_INDEX = {header: index for index, header in enumerate(HEADERS)}
_NAME_INDEX = {name: index for index, name in enumerate(NAMES)}

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[int | tuple[int | bytes, bytes]], bytes]).decode
_is_compressed_type = re.compile(rb"image/(png|jpeg|gif|webp|avif)|video/|application/(g?zip|zstd)", re.I).match


@cached_by_name
def _packed_name(name: bytes) -> int | bytes | Header | None:
    """What stands for the name. It is a whole header if the value is not kept, and None if nothing is."""
    if name.lower() == b"date":
        return name, b""
    return _NAME_INDEX.get(name, name) if is_replayed(name) else None


def pack(headers: list[Header], body: bytes) -> bytes:
    """Leaves out what a replay would drop or renew."""
    packed: list[object] = []
    for header in headers:
        if (index := _HEADER_INDEX.get(header)) is not None:
            packed.append(index)
        elif type(name := _packed_name(header[0])) is tuple:
            packed.append(_HEADER_INDEX.get(name, name))
        elif name is not None:
            packed.append((name, header[1]))
    return _encode((packed, body))


def unpack(packed: bytes) -> tuple[list[Header], bytes] | None:
    """None if it is damaged, or uses an index that a later release added."""
    headers = []
    try:
        fields, body = _decode(packed)
        for field in fields:
            if isinstance(field, int):
                headers.append(HEADERS[field])
            else:
                name, value = field
                headers.append((NAMES[name] if isinstance(name, int) else name, value))
    except (msgspec.DecodeError, IndexError):
        return None
    return headers, body


def compress(packed: bytes, headers: list[Header]) -> bytes | None:
    """None if the body is compressed already, or if this saves less than a tenth."""
    for name, value in headers:
        name = name.lower()
        if name == b"content-encoding" and value.lower() != b"identity":
            return None
        if name == b"content-type" and _is_compressed_type(value):
            return None
    frame = zstd.compress(packed, COMPRESSION_LEVEL)
    return frame if len(frame) <= 0.9 * len(packed) else None


def decompress(frame: bytes, size: int) -> bytes | None:
    """None unless the frame holds exactly `size` bytes. No more than that is ever made."""
    if size > MAX_PACKED_BYTES:
        return None
    try:
        packed = zstd.ZstdDecompressor().decompress(frame, size + 1)
    except zstd.ZstdError:
        return None
    return packed if len(packed) == size else None
