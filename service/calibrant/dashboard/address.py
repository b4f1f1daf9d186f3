"""The dashboard's address, which holds everything that a page shows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from urllib.parse import urlencode

from calibrant.errors import refusal
from calibrant.schemas.dashboard import PageQuery, default_window
from calibrant.schemas.health import STATUSES

OF_ONE_MODEL = ("version", "segment", "class")

_WINDOWS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "365d": "1 year"}
_TIMES = ("since", "until", "as_of")
_QUERY = [field.alias or name for name, field in PageQuery.model_fields.items()]
_FILTERS = ("attention", *STATUSES)


@dataclass(frozen=True)
class Address:
    query: PageQuery
    search: str = ""  # the overview's, as is the status
    status: str = ""
    notes: tuple[str, ...] = ()  # on what was left out of the address as it was typed

    @property
    def fields(self) -> dict[str, str]:
        given = self.query.model_dump(mode="json", exclude_none=True)
        given |= {"q": self.search, "status": self.status}
        return {name: _spelt(name, value) for name, value in given.items() if value != ""}

    @property
    def windows(self) -> dict[str, str]:
        """Returns the windows to offer: the usual ones, and the one in the address."""
        window = self.query.window
        return _WINDOWS if window is None or window in _WINDOWS else _WINDOWS | {window: window}

    def link(self, **changes: str | int | datetime | None) -> str:
        """Returns this address with `changes`, where None drops a field. It is relative, to suit proxies."""
        fields: dict[str, object] = dict(self.fields)
        if fields.get("window") == default_window(self.query.model):
            del fields["window"]
        # Each of these takes the place of the fields that it cannot go with.
        if changes.keys() & {"window", "since"}:
            fields |= dict.fromkeys(("window", "last", "since", "until"))
        if changes.keys() & {"segment", "class"}:
            fields |= dict.fromkeys(("segment", "class"))
        if "model" in changes:
            fields |= dict.fromkeys(("q", "status"))
        kept = {name: _spelt(name, value) for name, value in (fields | changes).items() if value is not None}
        if kept.get("window") == default_window(kept.get("model")):
            del kept["window"]
        return f"?{urlencode(kept)}" if kept else "./"


def _spelt(name: str, value: object) -> str:
    text = value.astimezone(UTC).isoformat() if isinstance(value, datetime) else str(value)
    return text.replace("+00:00", "Z").removesuffix("T00:00:00Z") if name in _TIMES else text


def read_parameters(given: Mapping[str, str], now: datetime) -> tuple[dict[str, str], list[str]]:
    """Returns the parameters that a page takes, and notes for the reader.

    Mail and chat programs add parameters of their own, so an unknown one is refused only if it looks like a
    misspelling. A date picker offers days that have not come yet, and those mean now.
    """
    known, notes = [*_QUERY, "q", "status"], []
    for name in given.keys() - set(known):
        if meant := get_close_matches(name[:64].lower(), known, 1, cutoff=0.8):
            raise refusal(meant[0], f"The address has {name[:64]}, which no page takes. Write {meant[0]}.")
    kept = {name: value for name, value in given.items() if name in known and value}
    if kept.get("status", "ok") not in _FILTERS:
        raise refusal("status", f"status must be one of {', '.join(_FILTERS)}.")
    with suppress(ValueError):  # the query's own reader says what is wrong with any other time
        as_of = datetime.fromisoformat(kept.get("as_of", ""))
        if as_of.replace(tzinfo=as_of.tzinfo or UTC) > now:
            notes.append(f"{kept.pop('as_of')} is still to come in UTC, so the page is as of now.")
    return kept, notes
