"""Removes secrets from what a server says, since servers echo requests and settings in their errors. No I/O."""

import html
import re
from collections.abc import Iterable
from functools import partial
from urllib.parse import unquote, unquote_plus

REDACTED = "[redacted]"
MIN_REDACTED_BYTES = 4  # A shorter value would be found in almost any text, and is no real secret.
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_JSON_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
# The length is bounded because `html` raises on a number with thousands of digits.
_HTML_ESCAPE = re.compile(r"&#?\w{1,8};")


def _unescape_json(text: str) -> str:
    units = _JSON_ESCAPE.sub(
        lambda found: chr(int(found[1], 16)) if found[1] else _JSON_CONTROLS.get(found[2], found[2]), text
    )
    # JSON escapes are UTF-16: a pair is one character, and half a pair could not be stored or logged.
    return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


_DECODERS = (
    str,
    _unescape_json,
    unquote,
    unquote_plus,
    partial(_HTML_ESCAPE.sub, lambda found: html.unescape(found[0])),
)


def redact(text: str, secrets: Iterable[bytes]) -> str:
    """Replace each secret, or its last word, whether it is plain or escaped for JSON, a URL or HTML.

    Encoders differ in what they escape, so the text is unescaped before it is searched. The result is unescaped only if
    that revealed a secret.
    """
    parts = {part for secret in secrets for part in (secret, secret.rpartition(b" ")[2])}
    variants = {
        part.decode(encoding, "replace")
        for part in parts
        if len(part) >= MIN_REDACTED_BYTES
        for encoding in ("utf-8", "latin-1")
    }
    if not variants:
        return text
    decoded = [decode(text) for decode in _DECODERS]
    # The longest goes first, because redacting a part would keep the whole from matching.
    for variant in sorted(variants, key=len, reverse=True):
        for index in range(len(decoded)):
            if variant in decoded[index]:
                text = decoded[index].replace(variant, REDACTED)
                decoded = [decode(text) for decode in _DECODERS]
    return text
