"""Random JSON texts, and a slow, plain statement of their canonical form that uses only the standard library."""

import json

CHARACTERS = 'ab::"\\\\/[]{}, \n\x00\x1f\x7f<é\u2028\uffff😀'
LOOKALIKES = ["\\u003a", "u003A"]  # These are plain text inside a string, and not escapes.
NUMBERS = ["0", "-0", "-0.0", "7", "1.0", "1.50", "1e2", "1E+02", "-0e0", "1e999", str(2**64), str(-(2**63) - 1)]
NAMES = ["a", "b", "ab", ":", "\uffff", "😀"]  # They are few, so that members repeat.
DAMAGE = [b"", b"\\", b'"', b":", b",", b"]", b"{", b"0", b"-", b".", b"e", b"\x00", b"\xff", b"\\ud800", b"NaN"]


def random_text(chance):
    """A text in any spelling. Some repeat a member, some are near the depth limit, and some are damaged."""
    spaces = chance.choice([[""], ["", "", " ", "\r\n\t"]])
    escape_rate = chance.choice([0, 0.3])

    def character(plain):
        if chance.random() >= escape_rate:
            return json.dumps(plain, ensure_ascii=False)[1:-1]
        digits = chance.choice([str.lower, str.upper])(plain.encode("utf-16-be").hex(" ", 2))
        return "".join("\\u" + unit for unit in digits.split())

    def string(plain=None):
        plain = plain or "".join(chance.choices([*CHARACTERS, *LOOKALIKES], k=chance.randrange(4)))
        return '"' + "".join(map(character, plain)) + '"'

    def value(levels):
        kind, items = chance.randrange(5 if levels else 2), range(chance.randrange(4))
        if kind == 0:
            text = chance.choice([*NUMBERS, "true", "false", "null"])
        elif kind == 1:
            text = string()
        elif kind == 2:
            text = "[" + ",".join(value(levels - 1) for _ in items) + "]"
        else:
            text = "{" + ",".join(f"{string(chance.choice([*NAMES, None]))}:{value(levels - 1)}" for _ in items) + "}"
        return chance.choice(spaces) + text + chance.choice(spaces)

    text = value(3)
    if chance.random() < 0.1:
        for _ in range(chance.randint(125, 129)):
            text = f"[{value(0)},{text}]" if chance.random() < 0.5 else f"{{{string()}:{text}}}"
    encoded = text.encode()
    if chance.random() < 0.2:
        at = chance.randrange(len(encoded))
        return encoded[:at] + chance.choice(DAMAGE) + encoded[at + chance.randrange(2) :]
    return encoded


def plain_canonical_json(text):
    try:
        value = json.loads(text.decode(), parse_float=str.encode, object_pairs_hook=tuple)
        return _write(value, levels=128).encode()
    except ValueError:
        return None


def _write(value, levels):
    """A number with a fraction or an exponent comes as its bytes, and an object as a tuple of its members."""
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    if not levels:
        raise ValueError("too deep")
    if isinstance(value, list):
        return "[" + ",".join(_write(item, levels - 1) for item in value) + "]"
    members = dict(value)
    if len(members) < len(value):
        raise ValueError("a repeated member")
    return "{" + ",".join(f"{_write(name, 0)}:{_write(members[name], levels - 1)}" for name in sorted(members)) + "}"
