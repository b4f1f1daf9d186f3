"""What a user can say about a file that the file cannot. Loads no numerical library."""

from dataclasses import dataclass
from datetime import tzinfo

from calibrant.errors import InvalidInput
from calibrant.values.numbers import DecimalMark
from calibrant.values.times import DateOrder, read_zone


@dataclass(frozen=True)
class ReadOptions:
    """None leaves the matter to the file, which is refused if it does not settle it."""

    timezone: str | None = None  # of times that carry no offset; None is UTC
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    encoding: str | None = None
    sheet: str | None = None
    categories: tuple[str, ...] = ()  # columns that hold categories, however much they look like numbers

    def __post_init__(self) -> None:
        self.zone()
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidInput(
                "`encoding` must name a text encoding, such as utf-8 or cp1251.", value=self.encoding
            ) from None

    def zone(self) -> tzinfo:
        try:
            return read_zone(self.timezone)
        except ValueError as broken:
            raise InvalidInput(f"`timezone` {broken}.", value=self.timezone) from None
