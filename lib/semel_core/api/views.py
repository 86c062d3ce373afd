"""What the JSON answers of the store and the sink service have in common."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

LAST_SECOND = 253_402_300_799  # of the year 9999: a record can hold later times than a date can


class View(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


def moment(milliseconds: int) -> datetime:
    """A time on Redis's clock."""
    return datetime.fromtimestamp(min(milliseconds / 1000, LAST_SECOND), UTC)
