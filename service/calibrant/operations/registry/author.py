"""Who makes a change and why, for the audit trail."""

from dataclasses import dataclass

from calibrant.errors import InvalidInput
from calibrant.values.ids import refuse_control_characters


@dataclass(frozen=True)
class Author:
    actor: str
    reason: str | None = None

    def __post_init__(self) -> None:
        try:
            refuse_control_characters(self.reason or "")
        except ValueError as broken:
            raise InvalidInput(f"`reason` {broken}.") from None
