"""What all JSON answers have in common."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict, WrapValidator
from pydantic.alias_generators import to_camel

LAST_SECOND = 253_402_300_799  # The end of the year 9999. A record can hold later times than a datetime can.

# Annotates a Literal to which a newer service may add values, so that an older reader accepts them.
EXTENSIBLE = WrapValidator(lambda value, validate: value if isinstance(value, str) else validate(value))


class Answer(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    def as_json(self) -> dict[str, object]:
        """The fields as the service sent them, without the defaults of those that it left out."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


def moment(milliseconds: int) -> datetime:
    """Convert a time on Redis's clock."""
    return datetime.fromtimestamp(min(milliseconds / 1000, LAST_SECOND), UTC)
