"""The bodies of the calls that redrive, skip and purge. No I/O."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from semel.limits import MAX_CALL_MESSAGES, MESSAGE_ID_PATTERN
from semel_core.api.problems import Problem

_NUMBER = "[0-9]{1,14}"  # At most 14 digits, so that it fits the store's counts.
_IN_TURNS = 'Give "" to have the call return after about a second, and then the bookmark of each answer that has one.'

MessageIds = Annotated[list[Annotated[str, Field(pattern=MESSAGE_ID_PATTERN)]], Field(max_length=MAX_CALL_MESSAGES)]


def parse_id(message_id: str) -> bytes:
    if not re.fullmatch(MESSAGE_ID_PATTERN, message_id):
        raise Problem(400, "request-invalid", "A message's id is the 32 hex digits of its `messageId`.")
    return bytes.fromhex(message_id)


class Stepwise(BaseModel):
    # A misspelt or null field must not turn into "all of them".
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    message_ids: MessageIds = Field(default_factory=list, description="Leave it out for every dead letter.")
    bookmark: Annotated[str, Field(pattern=f"^({_NUMBER})?$")] | None = Field(None, description=_IN_TURNS)

    @property
    def ids(self) -> list[bytes]:
        return list(dict.fromkeys(map(bytes.fromhex, self.message_ids)))

    @property
    def names_none(self) -> bool:
        """Whether `messageIds` is an empty list, which means no messages. Leaving it out means all of them."""
        return "message_ids" in self.model_fields_set and not self.message_ids


class RedriveBody(Stepwise):
    model_config = ConfigDict(title="Redrive")

    bookmark: Annotated[str, Field(pattern=f"^({_NUMBER}(-{_NUMBER})?)?$")] | None = Field(None, description=_IN_TURNS)

    @property
    def sequences(self) -> tuple[int, int]:
        """The last sequence to redrive, and the sequence to start after."""
        through, _, after = (self.bookmark or "").partition("-")
        return int(through or 0), int(after or 0)


class SkipBody(Stepwise):
    model_config = ConfigDict(title="Skip")

    message_ids: MessageIds
    bookmark: Annotated[str, Field(pattern=f"^({_NUMBER}-{_NUMBER})?$")] | None = Field(None, description=_IN_TURNS)

    @property
    def cursors(self) -> tuple[int, int]:
        first, second = (self.bookmark or "0-0").split("-")
        return int(first), int(second)


class PurgeBody(Stepwise):
    model_config = ConfigDict(title="Purge")

    scope: Literal["dead-letters", "everything"]
    dry_run: bool = Field(False, description="Only count. The answer's bookmark keeps a purge to what was counted.")

    @model_validator(mode="after")
    def _ids_are_of_dead_letters(self) -> Self:
        if self.scope == "everything" and "message_ids" in self.model_fields_set:
            raise ValueError("messageIds go with the scope dead-letters; skip a queued message first")
        return self
