"""The names of a policy's Redis keys. A key's first byte spreads the policy over 256 hash slots."""

SLOTS = range(256)


def record_key(policy: str, key: bytes) -> str:
    digest = key.hex()
    return f"semel:key:{{{policy}:{digest[:2]}}}:{digest}"


def slot_key(kind: str, policy: str, slot: int) -> str:
    return f"semel:{kind}:{{{policy}:{slot:02x}}}"


def ledger_key(policy: str, slot: int | None = None) -> str:
    return f"semel:usage:{{{policy}}}" if slot is None else slot_key("usage", policy, slot)
