"""The store's answer to `GET /v1/usage`."""

from pydantic import Field

from semel_core.api.answers.base import Answer


class PolicyUsage(Answer):
    name: str
    keys: int
    bytes: int
    margin_bytes: int = Field(description="Two standard errors of the sample; 0 if every key was weighed.")


class SinkUsage(Answer):
    name: str
    bytes: int
    backlog_messages: int
    backlog_bytes: int
    dead_letters: int
    dead_letter_bytes: int
    catalog_bytes: int


class ShardUsage(Answer):
    address: str
    error: str | None = Field(None, description="Why this shard could not be measured.")
    used_bytes: int = 0
    max_bytes: int | None = Field(None, description="Its `maxmemory`, if it has one.")
    refuses_messages: bool = Field(False, description="It is at `messageLimit`, so no shard takes new messages.")
    refuses_keys: bool = Field(False, description="It is at `keyLimit`, so no shard takes new keys.")
    keys: int = Field(0, description="Redis's, of any kind.")
    sampled_keys: int = 0
    policies: list[PolicyUsage] = Field([], description="The largest first, as with `sinks`.")
    sinks: list[SinkUsage] = Field([])
    redis_bytes: int = Field(0, description="Redis's own: what it starts with, its buffers and its scripts.")
    other_bytes: int = Field(0, description="The rest: other programs' data, and what the estimates missed.")
    other_keys: int = Field(0, description="Other programs' keys in the store's database.")


class Usage(Answer):
    """Sizes of resources are estimates. Deleted resources are listed for as long as they have data."""

    shards: list[ShardUsage]
    message_limit: float = Field(description="The share of `maxBytes` from which new messages are refused.")
    key_limit: float = Field(description="Likewise for new keys.")
    complete: bool = Field(description="False while Redis is being searched for sinks: ask again soon.")
